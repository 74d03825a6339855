"""Runs on S3, by way of moto. tests/operations does the same on a real server."""

import pytest

from ctm_pipeline import open_results, parse_analysis, run, status
from ctm_pipeline.store.path import StorePath


def assert_folder_objects_do_no_harm(store, original, settings, client):
    from tests.s3 import copy_with_folder_objects

    copy_with_folder_objects(store, original, "copied")
    copy = StorePath.at("s3://survey/copied")
    assert status(copy.url).problems == []
    (chunk, *_) = (name for name in copy.sizes() if "/value/c/" in name)
    (copy / chunk).remove()
    assert status(copy.url).problems == [f"{chunk} is missing"]

    repaired = run(settings, copy.url, client)
    assert status(copy.url).state == "complete"
    assert all(cube.equals(repaired.cubes[n]) for n, cube in open_results(original).cubes.items())
    (copy / "results.zarr").remove()
    assert "survey/copied/results.zarr/cubes/" not in store.find("survey/copied/results.zarr")
    assert (copy / "results.zarr").sizes() == {}


@pytest.mark.usefixtures("plain_report")
@pytest.mark.operations
def test_folder_objects_do_no_harm(people_csv, client, tmp_path):
    moto = pytest.importorskip("moto.server")
    from tests.s3 import bucket

    cubes = {"all": {"kind": "domain", "estimator": "direct", "quantiles": [0.5]}}
    settings = parse_analysis(
        {
            "data": {"path": str(people_csv), "response": "y"},
            "cubes": cubes,
        }
    )
    run(settings, tmp_path / "run", client)
    server = moto.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        with bucket("http://{}:{}".format(*server.get_host_and_port())) as store:
            assert_folder_objects_do_no_harm(store, tmp_path / "run", settings, client)
    finally:
        server.stop()
