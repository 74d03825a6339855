"""A partitioned run in S3, on hosts that share nothing but a network."""

import pandas as pd
import pytest
from distributed import Client

from ctm_pipeline import load_analysis
from ctm_pipeline.jobs.repeat import compare
from tests.hosts import Hosts, may_make_hosts
from tests.pipeline.runs import results_of

DATA = """
[data]
response = "y"
covariates = ["x", "region", "noise", "sex"]
weights = "w"
partition_rows = 500
"""
CUBES = """
[bootstrap]
replicates = 2

[cubes.regions]
kind = "domain"
estimator = "model"
over = { region = "levels" }
"""
FOREST = """
[model]
n_estimators = 24
min_samples_leaf = 20
center = true
log = false
random_state = 1
"""
DIRECT = """
[cubes.direct]
kind = "domain"
estimator = "direct"
over = { sex = "levels" }
"""
ASSISTED = DIRECT.replace("direct", "assisted") + 'population = "survey.parquet"\n'
CSV, PARQUET = 'path = "survey.csv"\n', 'path = "survey.parquet"\n'
PSUS = 'strata = "stratum"\npsu = "psu"\n'
BOOSTING = '[model]\nkind = "boosting"\ncv = 2\nmax_iter = 50\nrandom_state = 1\n'


def slow(*case):
    return pytest.param(case[1:], id=case[0], marks=pytest.mark.operations)


# The rest of an analysis, and the stage in which a host is lost.
CASES = [
    pytest.param((CSV + FOREST, "trees"), id="forest"),
    slow("effects", PARQUET + FOREST + 'shift = "sex"\n', "trees"),
    slow("tree", PARQUET + PSUS + '[model]\nkind = "tree"\n', "plan"),
    slow("boosting", PARQUET + PSUS + BOOSTING, "folds"),
    slow("linear", CSV + PSUS + '[model]\nkind = "linear"\n', "fit"),
    slow("calibrated", CSV + PSUS + 'calibrated_on = ["sex"]\n' + FOREST + DIRECT, "cubes"),
    slow("assisted", PARQUET + PSUS + FOREST + ASSISTED, "cubes"),
    slow("imputed", 'path = "stacked.csv"\nimputation = "imp"\n' + FOREST + DIRECT, "partitions"),
]


@pytest.fixture(params=CASES)
def case(request):
    return request.param


@pytest.fixture
def folder(survey, case, tmp_path):
    (folder := tmp_path / "analysis").mkdir()
    survey.to_parquet(folder / "survey.parquet", row_group_size=700)
    survey.to_csv(folder / "survey.csv", index=False)
    second = survey.assign(imp=2, y=survey["y"] + survey["noise"])
    pd.concat([survey.assign(imp=1), second]).to_csv(folder / "stacked.csv", index=False)
    (folder / "analysis.toml").write_text(DATA + case[0] + CUBES)
    return folder


def test_one_worker_and_two_give_the_same_bits(folder, client, tmp_path):
    analysis = load_analysis(folder / "analysis.toml")
    results_of(analysis, tmp_path / "two", client)
    alone = {"n_workers": 1, "threads_per_worker": 1, "processes": False, "memory_limit": None}
    with Client(**alone, dashboard_address="127.0.0.1:0", set_as_default=False) as one:
        results_of(analysis, tmp_path / "one", one)
    assert compare(tmp_path / "one", tmp_path / "two").differences == []


@pytest.mark.processes
@pytest.mark.operations
def test_three_hosts_of_which_one_is_lost_give_the_same_bits(folder, case, client, tmp_path):
    if not may_make_hosts():
        pytest.skip("making network namespaces needs Linux, iproute2 and root")
    with Hosts(tmp_path, workers=3) as hosts:
        driver = hosts.on_hub("tests.hub_driver", folder)
        driver.until(lambda: f"{case[1]} 1 " in driver.stdout, "the stage's first block")
        hosts.workers[2].process.kill()
        assert driver.finish() == 0, driver.stderr
    results_of(load_analysis(folder / "analysis.toml"), tmp_path / "local", client)
    assert compare(tmp_path / "local", folder / "run").differences == []
