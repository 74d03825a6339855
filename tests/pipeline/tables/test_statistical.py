import tomllib
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pyreadstat
import pytest

from ctm_flows.cli import execute
from ctmcore import InputError


def library(version, is_joined=False, **members):
    """A transport file of several data sets. Joined files repeat the library's three records."""
    content = b""
    for name, columns in members.items():
        options = {"table_name": name, "file_format_version": version}
        pyreadstat.write_xport(pd.DataFrame(columns), "t.xpt", **options)
        content += Path("t.xpt").read_bytes()[240 if content and not is_joined else 0 :]
    Path("t.xpt").write_bytes(content)
    return "t.xpt"


@pytest.mark.parametrize("version", [5, 8])
@pytest.mark.parametrize("is_joined", [False, True])
def test_the_data_set_that_has_the_columns_is_read_alone(read, version, is_joined):
    other = {"a": [7.0, 8.0]}
    path = library(version, is_joined, LAB=other, DEMO={"x": [1.0, 2.0, 3.0]}, EXAM=other)
    assert read(path) == ([1, 2, 3], "Of the 3 data sets in t.xpt, DEMO was read.")


def test_two_likely_data_sets_need_a_choice(read):
    path = library(5, OLD={"x": [1.0]}, NEW={"x": [2.0]})
    with pytest.raises(InputError, match=r"several data sets .* 'OLD', 'NEW'. Set `sheet`"):
        read(path)
    assert read(path, sheet="NEW")[0] == [2]


@pytest.fixture
def catalog(monkeypatch):
    """No open library writes a catalog, so this is what pyreadstat would find in one."""
    formats = SimpleNamespace(value_labels={"Q1SEX.": {1.0: "male", 2.0: "female"}})
    monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda *_, **__: (None, formats))
    Path("formats.sas7bcat").touch()
    return "formats.sas7bcat"


def coded(shown_as):
    frame = pd.DataFrame({"y": [row**2 / 8 for row in range(20)], "x": [1.0, 2.0] * 10})
    pyreadstat.write_xport(frame, "t.xpt", variable_format={"x": shown_as})
    return "t.xpt"


@pytest.mark.parametrize("shown_as", ["Q1SEX.", "Q1SEX6.", "q1sex12.2"])
def test_a_format_finds_its_labels_whatever_its_width(read, catalog, shown_as):
    assert read(coded(shown_as), catalog=catalog)[0][:2] == ["male", "female"]


def test_init_takes_a_catalog_and_writes_its_path_relative_to_the_file(catalog):
    arguments = ["--response", "y", "--catalog", catalog, "--out", "study/a.toml"]
    assert execute(["init", coded("Q1SEX6."), *arguments]) == 0
    analysis = tomllib.loads(Path("study/a.toml").read_text())
    assert analysis["data"]["catalog"] == "../formats.sas7bcat"
    assert {"x": "levels"} in [cube.get("over") for cube in analysis["cubes"].values()]


@pytest.mark.parametrize("encoding", [None, "latin-1", "latin_1", "ISO 8859-15", "windows_1252"])
def test_an_old_stata_file_is_windows_1252_or_any_encoding_that_python_names(read, encoding):
    pd.DataFrame({"x": ["Genève"]}).to_stata("t.dta", version=114)
    assert read("t.dta", encoding=encoding)[0] == ["Genève"]
