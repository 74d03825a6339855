"""Texts that are alike: which are one level, and which are two."""

from dataclasses import replace

import pandas as pd
import pyreadstat
import pytest

from ctm_pipeline.partitions.excerpts import excerpts
from ctm_pipeline.tables import ColumnInfo, ColumnRequest, delimited, open_table
from ctmcore import InputError

LONG = [f"31000200040005000{last}" for last in range(3)]
SECTIONS = [f"{chapter}.{section}" for chapter in (1, 2, 3) for section in range(1, 12)]
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "parquet": pd.DataFrame.to_parquet,
    "dta": pyreadstat.write_dta,
    "sav": pyreadstat.write_sav,
}


def saved(cells, ending="csv"):
    WRITERS[ending](pd.DataFrame({"x": cells, "y": 1}), f"t.{ending}")
    return f"t.{ending}"


def as_fitted(cells, **known):
    with open_table(saved(cells)) as table:
        request = replace(ColumnRequest(), known=ColumnInfo(label="x", **known))
        return list(table.read({"x": request})[0]["x"].data)


@pytest.mark.parametrize("ending", WRITERS)
def test_codes_too_long_for_a_float_are_levels(read, ending):
    assert read(saved(LONG * 2, ending))[0] == LONG * 2


def test_long_whole_numbers_are_codes_unless_they_are_all_far_apart(read):
    assert read(saved([int(code) for code in LONG], "parquet"))[0] == LONG
    nanoseconds = [10**18 + day * 10**14 for day in range(5)]
    assert read(saved(nanoseconds, "parquet"))[0] == nanoseconds


@pytest.mark.parametrize("codes", [["1.1", "1.10", "2"], SECTIONS, ["01", "1", "2"]])
def test_codes_of_one_number_stay_apart_or_are_refused(read, codes):
    for ending in ("parquet", "dta"):
        assert read(saved(codes * 2, ending))[0] == codes * 2
    with pytest.raises(InputError, match="one number but could be two codes"):
        read(saved(codes * 2))
    assert read("t.csv", {"type": "categorical"})[0] == codes * 2
    assert read("t.csv", {"type": "numeric"})[0] == [float(code) for code in codes * 2]


def test_measurements_may_be_typed_with_more_zeros(read):
    cells = [f"{tenths / 10:g}" for tenths in range(200, 260)] * 2 + ["20.50", "21.0"]
    assert read(saved(cells))[0] == [float(cell) for cell in cells]


def test_a_code_far_down_a_large_table_is_seen(monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 256)
    with (
        open_table(saved(["1.1", "1.2"] * 200 + ["1.10"])) as table,
        pytest.raises(InputError, match=r"'1\.1' and '1\.10'"),
    ):
        excerpts(table, {"x": ColumnRequest()}, 100, lambda f, *given: [f(*given, table)])


def test_a_new_code_does_not_pass_for_a_fitted_one():
    levels = {"kind": "categorical", "levels": ("1.1", "2", "03")}
    assert as_fitted(["1.10", "2.0", "3"], **levels) == ["1.10", "2", "03"]
    assert as_fitted(["3", "03"], **levels) == ["3", "03"]
    assert as_fitted([1, 0], kind="categorical", levels=("false", "true")) == ["true", "false"]
    with pytest.raises(InputError, match="could be two codes"):
        as_fitted(["1.1", "1.10"] * 2, kind="numeric")


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_words_in_several_letter_cases_take_the_commonest(read, ending):
    values, notes = read(
        saved(["MALE", "Male", "Male", "male", "ｍａｌｅ", "no", "no", "No"], ending)
    )
    assert values == ["Male"] * 5 + ["no"] * 3
    assert "'male' as 'Male'" in notes


@pytest.mark.parametrize("codes", [["a", "A"], ["Aa", "AA"], ["x1", "X1"], ["kqzB", "kqzb"]])
def test_codes_in_two_letter_cases_are_refused_by_name(read, codes):
    with pytest.raises(InputError, match=f'"{codes[0]}".*two codes'):
        read(saved(codes))
    assert read("t.csv", {"labels": {codes[0]: codes[1]}})[0] == [codes[1]] * 2


@pytest.mark.parametrize("cells", [["Male", "male"], ["a", "A"]])
def test_levels_or_labels_keep_letter_cases_apart(read, cells):
    for spec in ({"levels": cells}, {"labels": dict(zip(cells, cells, strict=True))}):
        assert read(saved(cells), spec) == (cells, "")


def test_a_fit_is_given_its_own_letter_cases():
    assert as_fitted(["MALE"], kind="categorical", levels=("male",)) == ["male"]
    # Earlier releases made two levels of these.
    cells = ["male", "Male"]
    assert as_fitted(cells, kind="categorical", levels=("Male", "male")) == cells
    assert ColumnInfo(kind="categorical", label="x", levels=("Male",)).level("male") == "Male"
