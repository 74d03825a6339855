import struct
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

from ctm_pipeline.analysis.data import as_recorded
from ctm_pipeline.tables.precision import Storage


def stata(y):
    pd.DataFrame({"y": np.float32(y)}).to_stata("t.dta", write_index=False)
    return "t.dta"


def parquet(y, kind=None):
    pq.write_table(pa.table({"y": pa.array(y, kind or pa.float32())}), "t.parquet")
    return "t.parquet"


def short_transport(y, size=4):
    """As after `length y 4;`: the column's length is changed, and each number is cut to it."""
    pyreadstat.write_xport(pd.DataFrame({"y": y}), "t.xpt", file_format_version=5)
    content = bytearray(Path("t.xpt").read_bytes())
    struct.pack_into(">h", content, content.index(b"NAMESTR") - 20 + 80 + 4, size)
    start = content.index(b"OBS     HEADER") - 20 + 80
    rows = b"".join(content[start + 8 * row :][:size] for row in range(len(y)))
    Path("t.xpt").write_bytes(content[:start] + rows + b" " * (-len(rows) % 80))
    return "t.xpt"


def decimal(y):
    return parquet([Decimal(str(value)) for value in y], pa.decimal128(20, 12))


@pytest.mark.parametrize("write", [stata, parquet, short_transport, decimal])
def test_short_decimals_come_back_as_they_were_typed(load, write):
    typed = [0.1, 0.3, -2.7, 999.9, 0.00047, 12345.0, 0.0]
    assert load(write(typed)).response.values.tolist() == typed


@pytest.mark.parametrize("write", [stata, parquet, short_transport, decimal])
@pytest.mark.parametrize("number", [0.1, 0.7, 0.0707106781, -2.302585093])
def test_a_typed_number_meets_its_rows_however_many_digits_it_has(load, write, number):
    path = write([number, number, 5.0, 6.0, 9.0])
    censored = load(path, response={"kind": "left_censored", "value": "y", "limit": number})
    assert censored.summary.censored == 2
    assert len(load(path, subpopulation={"y": [number, 5]})) == 3
    assert len(load(path, subpopulation={"y": {"min": number, "max": number}})) == 2
    assert len(load(path, missing=[number])) == 3


@pytest.mark.parametrize(
    ("kind", "size", "digits"),
    [("float", 2, 2), ("float", 4, 6), ("sas", 3, 3), ("sas", 5, 8), ("ibm", 4, 5), ("ibm", 7, 12)],
)
def test_no_number_moves_to_one_that_is_stored_differently(kind, size, digits):
    storage, rng = Storage(kind=kind, size=size), np.random.default_rng(0)
    values = rng.normal(size=2000) * 10.0 ** rng.integers(-2, 1, 2000)
    stored = storage.shortened(values)
    np.testing.assert_array_equal(storage.shortened(storage.as_typed(stored)), stored)
    typed = np.array([float(f"{value:.{digits}g}") for value in values if abs(value) > 1e-3])
    np.testing.assert_array_equal(storage.as_typed(storage.shortened(typed)), typed)


def test_sas_cuts_the_last_bytes_off_a_double():
    values = np.random.default_rng(0).normal(size=100)
    cut = (values.view(np.uint64) >> np.uint64(32) << np.uint64(32)).view(np.float64)
    np.testing.assert_array_equal(Storage(kind="sas", size=4).shortened(values), cut)


def test_levels_and_copied_columns_show_the_typed_number(load, copy):
    path = stata([0.1, 0.3])
    assert load(path, response={"kind": "ordinal", "value": "y"}).response.levels == ("0.1", "0.3")
    copy(path, "out.csv")
    assert Path("out.csv").read_text().split() == ['"y"', "0.1", "0.3"]


def test_the_record_of_a_first_release_reads_its_table_as_that_release_did(load):
    frame = pd.DataFrame({"y": np.float32([0.1, 0.3]), "x": [700.0, 701.0]})
    frame.to_stata("t.dta", write_index=False)
    months = Path("t.dta").read_bytes().replace(b"%10.0g", b"%tm\0\0\0")
    Path("t.dta").write_bytes(months)
    assert load("t.dta", covariates=["x"]).columns["x"].kind == "date"
    columns = {"y": {"kind": "numeric"}, "x": {"kind": "numeric"}}
    dataset = load("t.dta", **as_recorded({"covariates": ["x"]}, columns))
    assert dataset.response.values.tolist() == frame.y.astype(float).tolist()
    assert dataset.X.x.tolist() == [700, 701]
