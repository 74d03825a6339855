"""What an operator sees of deliveries, with a real Prefect server and a webhook."""

import json
import time

import pytest

from ctm_flows.flows import refresh_analysis
from ctm_flows.notifications import without_cells
from tests.flows.servers import webhook
from tests.pipeline.deliveries.samples import FAULTS, deliver, households, write_analysis

pytestmark = pytest.mark.usefixtures("plain_report")


@pytest.fixture
def inbox(reporting):
    with webhook("operator") as messages:
        yield messages


@pytest.fixture
def fire(client, reporting, tmp_path):
    def once(table=None):
        if table is not None:
            deliver(tmp_path, table)
        places = str(tmp_path / "income.toml"), str(tmp_path / "series")
        return refresh_analysis(*places, address=client.scheduler.address, return_state=True).name

    return once


def test_five_bad_deliveries_leave_latest_alone_and_reach_the_operator(fire, inbox, call, tmp_path):
    write_analysis(tmp_path, schedule='notify = "custom-webhook/operator"')
    assert [fire(households(1)), fire(households(2)), fire()] == ["Completed"] * 2 + ["Unchanged"]
    latest = (tmp_path / "series/latest").resolve()
    assert call("status", "series", "--check")[0] == 0
    assert inbox == []

    bad = [(households(1), "delivered before")]
    bad += [(fault(households(3)), reason) for fault, reason in FAULTS.values()]
    for number, (table, reason) in enumerate(bad, start=1):
        assert fire(table) == "Held"
        assert (tmp_path / "series/latest").resolve() == latest
        assert len(inbox) == number
        assert reason in inbox[-1]["body"]
    assert fire() == "Held"
    assert len(inbox) == 5, "the same news was sent again"

    status, output = call("status", "series", "--check", "--json")
    found = json.loads(output)
    assert (status, found["state"], found["latest"]) == (1, "held", latest.name)
    held = f"series/{found['last_firing']['run']}"
    assert f"ctm accept {tmp_path / held}" in call("status", "series")[1]
    assert json.loads(call("status", held, "--json")[1])["state"] == "held"
    difference = call("diff", "series/latest", held)[1]
    for expected in ("tenure has gained 'renter'", "by_region: mean (region = ", "standard errors"):
        assert expected in difference
    assert call("accept", held)[0] == 0
    assert (tmp_path / "series/latest").resolve() == tmp_path / held
    assert call("status", "series", "--check")[0] == 0


@pytest.mark.operations
def test_failures_and_overdue_deliveries_reach_the_operator(fire, inbox, call_flow, tmp_path):
    analysis = write_analysis(tmp_path, schedule='notify = "operator"')
    table = households(1).astype({"weight": object})
    table.loc[7, "weight"] = "Anna Meier"
    inbox.status = 500
    assert fire(table) == "Failed"
    inbox.status = 200
    assert call_flow("schedule", analysis, "--once", "--out", "series")[0] == 2
    (message,) = inbox
    assert message["subject"] == "ctmflow: series has failed"
    assert "'weight'" in message["body"]
    assert "Meier" not in message["body"]

    analysis.write_text("[data")
    assert fire() == "Failed"
    assert "not valid TOML" in inbox[-1]["body"]

    write_analysis(tmp_path, schedule='notify = "operator"\nexpect_every = "1 hour"')
    assert (fire(households(1)), len(inbox)) == ("Completed", 2)
    write_analysis(tmp_path, schedule='notify = "operator"\nexpect_every = 0.2')
    time.sleep(0.2)
    assert fire() == "Unchanged"
    assert inbox[-1]["subject"] == "ctmflow: series is overdue"
    assert call_flow("schedule", analysis, "--once", "--out", "series")[0] == 0


def test_only_the_names_of_columns_are_quoted():
    message = """Column 'age' isn't a number: row 7 is "O'Neil", and row 9 is '4 5'."""
    assert without_cells(message, ["age"]) == (
        "Column 'age' isn't a number: row 7 is '…', and row 9 is '…'."
    )
