import numpy as np
import pandas as pd
import pytest
from scipy import special

from ctm_pipeline import parse_analysis

ROWS = 3_000
SMALL_FOREST = {"n_estimators": 12, "min_samples_leaf": 20, "center": True, "log": False}
BY_X = {"c": {"kind": "profile", "over": {"x": [2, 5, 8]}, "at": {"region": "east"}}}


def true_quantiles(x, probabilities=(0.1, 0.25, 0.5, 0.75, 0.9)):
    """Those of the `survey` in the east, where the PSUs add a spread of 0.58."""
    x = np.array(x)[:, None]
    return 20.9 + 2 * x + np.hypot(1 + x / 5, 0.58) * special.ndtri(probabilities)


@pytest.fixture(scope="session")
def survey():
    """Sorted by its strongest covariate, with a rare level, missing responses and a design."""
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 10, ROWS))
    region = rng.choice(["east", "north", "south"], ROWS).astype(object)
    region[[1_500, 2_900]] = "isle"
    stratum, psu = rng.integers(4, size=ROWS), rng.integers(12, size=ROWS)
    y = 20 + 2 * x + 3 * (region == "north") + psu / 6 + (1 + x / 5) * rng.normal(size=ROWS)
    y[rng.random(ROWS) < 0.02] = np.nan
    w = rng.uniform(1, 5, ROWS)
    frame = pd.DataFrame({"y": y, "x": x, "region": region, "w": w, "stratum": stratum, "psu": psu})
    frame["noise"], frame["sex"] = rng.normal(size=ROWS), rng.choice(["f", "m"], ROWS)
    frame["units"] = 2_000 * (1 + stratum)
    return frame.assign(**{f"rw{n}": w * np.where(psu == n, 0, 12 / 11) for n in range(12)})


@pytest.fixture(scope="session")
def parquet(survey, tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "survey.parquet"
    survey.to_parquet(path, row_group_size=700)
    return path


@pytest.fixture(scope="session")
def settings(parquet):
    def make(partition_rows=1_000, *, data=(), model=SMALL_FOREST, path=parquet, **sections):
        columns = {"response": "y", "covariates": ["x", "region", "noise"], "weights": "w"}
        given = {"path": str(path), **columns, "partition_rows": partition_rows, **dict(data)}
        seed = {"random_state": 1} if "kind" not in model else {}
        quick = {"importance": {"enabled": False}, "bootstrap": {"replicates": 0}}
        return parse_analysis({"data": given, "model": model | seed, **quick, **sections})

    return make
