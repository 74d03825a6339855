import pytest
from pydantic import ValidationError

from ctm_pipeline.analysis.cluster import ClusterSpec

TLS = {"ca": "/ca.pem", "cert": "/cert.pem", "key": "/key.pem"}


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ({"worker": 2}, "Did you mean 'workers'"),
        ({"workers": 0}, "greater than or equal to 1"),
        ({"workers": True}, "integer"),
        ({"workers": 10**9}, "less than or equal"),
        ({"workers": 4, "max_workers": 2}, "max_workers is less than workers"),
        ({"memory": "8"}, "too little"),
        ({"memory": "8 gallons"}, "gallons"),
        ({"address": "scheduler"}, "not an address"),
        ({"address": "http://scheduler:8787"}, "not an address"),
        ({"address": "tcp://scheduler:99999"}, "not a port"),
        ({"address": "tcp://me:secret@scheduler:8786"}, "no user name or password"),
        ({"address": "scheduler:8786", "kind": "slurm"}, "kind is for a new cluster"),
        ({"address": "tcp://scheduler:8786", "tls": TLS}, "tls://"),
        ({"tls": TLS}, "give its address"),
    ],
)
def test_bad_settings_are_refused(table, complaint):
    with pytest.raises(ValidationError, match=complaint):
        ClusterSpec(**table)


def test_options_are_never_recorded():
    spec = ClusterSpec(kind="slurm", options={"job_script_prologue": ["export TOKEN=secret"]})
    assert "secret" not in spec.model_dump_json() + repr(spec)


def test_a_recorded_address_can_be_read_again():
    spec = ClusterSpec(address="tls://scheduler:8786", tls=TLS)
    assert ClusterSpec(**spec.model_dump(mode="json")) == spec


def test_the_command_line_wins_over_the_file():
    queue = ClusterSpec(kind="slurm", workers=1, max_workers=3, options={"queue": "short"})
    assert queue.overridden() == queue
    assert queue.overridden(workers=8) == ClusterSpec(
        kind="slurm", workers=8, options={"queue": "short"}
    )
    assert queue.overridden(address="tcp://a:1") == ClusterSpec(address="tcp://a:1")

    secured = ClusterSpec(address="tls://a:1", tls=TLS)
    assert secured.overridden(address="tls://b:1").tls == secured.tls
    assert secured.overridden(workers=2) == ClusterSpec(workers=2)
