from datetime import date, datetime, time, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

from ctmcore import InputError

WRITERS = {"dta": pyreadstat.write_dta, "sav": pyreadstat.write_sav, "xpt": pyreadstat.write_xport}
DAYS = (date(2000, 1, 1) - date(1960, 1, 1)).days
SPSS_SECONDS = (date(2000, 1, 1) - date(1582, 10, 14)).days * 86_400


def counts(ending, shown_as, *values):
    frame = pd.DataFrame({"y": np.arange(len(values)) + 0.5, "x": np.array(values, float)})
    WRITERS[ending](frame, f"t.{ending}", variable_format={"x": shown_as})
    return f"t.{ending}"


@pytest.mark.parametrize(
    ("ending", "formats", "count"),
    [
        ("dta", "%td %-td %d %dD_m_Y %tdMon_dd,_CCYY", DAYS),
        ("dta", "%tc %tC %tcCCYY.NN.DD_HH:MM %tcDDmonCCYY", DAYS * 86_400_000),
        ("dta", "%tw", 40 * 52),
        ("dta", "%tm %tmCCYY-NN", 40 * 12),
        ("dta", "%tq", 40 * 4),
        ("dta", "%th", 40 * 2),
        ("dta", "%ty %9.0g", 2000),
        ("sav", "DATE11 ADATE10 QYR8 MOYR8 WKYR10 DATETIME23.2 YMDHMS20", SPSS_SECONDS),
        ("xpt", "DATE9. YYQ6. YEAR4. WORDDATE18. YYMMDDD10. NLDATE20. DEUDFDE9. MMYYS7.", DAYS),
        ("xpt", "DATETIME20. DTDATE9. DTMONYY7. E8601DZ20. E8601DN10. NLDATM30.", DAYS * 86_400),
    ],
)
def test_a_date_is_read_whatever_its_display_format(read, ending, formats, count):
    for shown_as in formats.split():
        values, _ = read(counts(ending, shown_as, count, np.nan))
        np.testing.assert_array_equal(values, [2000, np.nan], shown_as)


@pytest.mark.parametrize("unit", ["tw", "tm", "tq", "th"])
def test_stata_periods_start_on_the_day_that_pandas_gives(read, unit):
    path = counts("dta", f"%{unit}", -53, -1, 0, 51, 101)
    expected = pd.read_stata(path).x.dt.strftime("%Y-%m-%d").tolist()
    assert read(path, {"type": "categorical"})[0] == expected


@pytest.mark.parametrize(("ending", "shown_as"), [("sav", "WKDAY9"), ("xpt", "DOLLAR8.")])
def test_other_formats_hold_plain_numbers(read, ending, shown_as):
    assert read(counts(ending, shown_as, 1, 7)) == ([1, 7], "")


def test_counts_are_given_on_request_or_for_a_business_calendar(read):
    values, notes = read(counts("dta", "%tm", 700, 701), {"type": "numeric"})
    assert values == [700, 701]
    assert "months from 1960" in notes
    assert "business calendar (%tbtrade)" in read(counts("dta", "%tbtrade", 5, 6))[1]


def test_a_far_date_is_pointed_out_can_be_declared_missing_and_is_copied(read, copy):
    never = (date(9999, 12, 31) - date(1960, 1, 1)).days
    path = counts("dta", "%td", DAYS, never, 4e6)
    assert "a date in the year 9999" in read(path)[1]
    values, _ = read(path, {"missing": ["9999-12-31", 4e6]}, missing=[DAYS])
    np.testing.assert_array_equal(values, [2000, np.nan, np.nan])
    copy(path, "out.xlsx")
    assert openpyxl.load_workbook("out.xlsx").active["B2"].value == "2000-01-01"
    with pytest.raises(InputError, match=r"column 'x', row 2: 1000000000000000 is too large"):
        read(counts("dta", "%td", DAYS, 1e15))


def test_int96_timestamps_keep_their_year(read):
    table = pa.table({"x": [datetime(1500, 1, 1), datetime(2400, 1, 1)]})
    pq.write_table(table, "t.parquet", use_deprecated_int96_timestamps=True)
    assert read("t.parquet")[0] == [1500, 2400]


@pytest.mark.parametrize(
    ("ending", "shown_as", "per_hour"),
    [
        ("dta", "%tcHH:MM", 3_600_000),
        ("dta", "%tchh:MM:SS.sss_am", 3_600_000),
        ("sav", "TIME8", 3600),
        ("xpt", "TOD8.", 3600),
    ],
)
def test_a_time_of_day_is_hours(read, copy, ending, shown_as, per_hour):
    path = counts(ending, shown_as, 9.5 * per_hour, 23 * per_hour)
    values, notes = read(path)
    assert values == [9.5, 23]
    assert "used as hours" in notes
    copy(path, "out.csv")
    assert pd.read_csv("out.csv").x[0].startswith("09:30:00")


def test_times_and_durations_are_hours_in_every_format(read):
    assert read(counts("sav", "DTIME12", 30 * 3600))[0] == [30]
    for value, hours in [(time(9, 30), 9.5), (timedelta(hours=30, minutes=15), 30.25)]:
        pq.write_table(pa.table({"x": [value]}), "t.parquet")
        book = openpyxl.Workbook()
        book.active.append(["x"])
        book.active.append([value])
        book.save("t.xlsx")
        assert read("t.parquet")[0] == read("t.xlsx", {"type": "numeric"})[0] == [hours]


def text(*cells):
    pd.DataFrame({"id": range(len(cells)), "x": cells}).to_csv("t.csv", index=False)
    return "t.csv"


def test_times_in_text_must_share_one_form(read):
    numeric = {"type": "numeric"}
    assert read(text("12:30 AM", "12:30 PM", "2:15 pm"), numeric)[0] == [0.5, 12.5, 14.25]
    for cells in [("59:30", "1:02:10"), ("9:30", "10"), ("10", "9:30")]:
        with pytest.raises(InputError, match="row 3"):
            read(text(*cells), numeric)


@pytest.mark.parametrize(
    "spans", [["2009-10", "2011-12"], ["2009/10"], ["2005-06", "2005-08", "2013-14"]]
)
def test_spans_of_years_are_levels(read, spans):
    assert read(text(*spans), levels=True) == (spans, "")


def test_months_in_text_ask_for_their_format(read):
    with pytest.raises(InputError, match='date_format = "%Y-%m"'):
        read(text("2009-10", "2009-11"))
    assert 'date_format = "%Y-%m"' in read(text("2009-01", "2010-01"))[1]
    assert read(text("2009-01", "2010-01"), {"date_format": "%Y-%m"})[0] == [2009, 2010]
