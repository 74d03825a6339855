"""Which files of a folder make up its table, on a disk and in a bucket."""

import gzip
import json
import sys
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from ctm_pipeline.partitions.in_place import open_large
from ctm_pipeline.partitions.row_ranges import SharedTable
from ctm_pipeline.tables import checksum
from ctmcore import InputError
from tests.pipeline.tables.forms import read_table


def put(path, content=""):
    """A list is saved as column x of a Parquet file."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, list):
        pd.DataFrame({"x": content}).to_parquet(path)
    else:
        Path(path).write_text(content)


@pytest.fixture(params=["disk", "bucket"])
def at(request, tmp_path):
    """The location of a folder, once its files have been written."""

    def location(path):
        if request.param == "disk":
            return path
        for file in filter(Path.is_file, Path().rglob("*")):
            fsspec.filesystem("memory").pipe(f"/{tmp_path.name}/{file}", file.read_bytes())
        return f"memory://{tmp_path.name}/{path}"

    return location


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_a_link_is_followed_unless_it_is_broken_or_repeats_rows(read, tmp_path, scheme):
    put("t/k=1/a.parquet", [1])
    put("elsewhere/a.parquet", [2])
    link, location = Path("t/k=2"), f"{scheme}{tmp_path}/t"
    link.symlink_to(tmp_path / "elsewhere")
    assert read(location)[0] == [1, 2]
    for target, message in {"k=1": "count twice", ".": "count twice", "gone": "broken"}.items():
        link.unlink()
        link.symlink_to(target)
        with pytest.raises(InputError, match=message):
            read(location)


def test_markers_are_no_data(read, at):
    put("t/k=1/000000_0", [1])
    for marker in ("_SUCCESS", "k=1_$folder$", "k=2", "README.md", "k=1/.000000_0.crc"):
        put(f"t/{marker}")
    assert read(at("t"))[0] == [1]


def test_the_objects_that_stand_for_folders_are_not_downloaded(read, tmp_path, monkeypatch):
    put("a.parquet", [1])
    memory, folder = fsspec.filesystem("memory"), f"/{tmp_path.name}"
    memory.pipe(f"{folder}/k=1/a.parquet", Path("a.parquet").read_bytes())
    names = [f"{folder}/{name}" for name in ("", "k=1", "k=1/", "k=1/a.parquet", "k=2/")]
    monkeypatch.setattr(type(memory), "find", lambda _, path, **__: names * (path == folder))
    assert read(f"memory:/{folder}")[0] == [1]


def test_only_what_databricks_committed_and_kept_is_read(read, at):
    names = {n: f"part-0-tid-{job}-{n}.parquet" for n, job in {1: 7, 2: 8, 3: 8, 4: 9}.items()}
    for number, name in names.items():
        put(f"t/k=1/{name}", [number])
    for job in (7, 8, 9):
        put(f"t/k=1/_started_{job}")
    put("t/k=1/_committed_7", json.dumps({"added": [names[1]], "removed": []}))
    put("t/k=1/_committed_8", json.dumps({"added": [names[2]], "removed": [names[1]]}))
    assert read(at("t"))[0] == [2]


@pytest.mark.parametrize("path", ["lake", "lake/t", "lake/t/data", "lake/t/data/k=1"])
@pytest.mark.parametrize(
    ("log", "name"),
    [
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
        ("_spark_metadata/0", "Spark streaming"),
        ("snapshot/snapshot-1", "Paimon"),
    ],
)
def test_other_tables_with_a_log_are_refused_by_name(read, at, path, log, name):
    put("lake/t/data/k=1/a.parquet", [1])
    put(f"lake/t/{log}")
    with pytest.raises(InputError, match=name):
        read(at(path))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["a.orc"], r"\.orc files cannot be read"),
        (["delta_0000001_0000001/a.parquet"], "Hive ACID"),
        (["a.csv", "b.parquet"], "a.csv and b.parquet. It must be all"),
        (["_SUCCESS"], "holds no Parquet or CSV file"),
    ],
)
def test_a_folder_that_is_no_table_is_refused(read, files, message):
    for name in files:
        put(f"t/{name}", "x")
    with pytest.raises(InputError, match=message):
        read("t")


def test_a_delta_table_is_its_latest_version_with_its_latest_columns(read, at):
    def write(mode, **columns):
        write_deltalake("t", pa.table(columns), mode=mode, partition_by="town", schema_mode="merge")

    write("append", x=[0], town=["gone"])
    write("overwrite", x=[1], town=["St Gall/a%"])
    before = checksum("t")
    DeltaTable("t").create_checkpoint()
    write("append", x=[2], town=["Zug"], later=["new"])
    put("t/town=Zug/never-committed.parquet", [3])
    frame = read_table(at("t")).astype(object).fillna("-")
    assert frame[["x", "town", "later"]].values.tolist() == [
        [1, "St Gall/a%", "-"],
        [2, "Zug", "new"],
    ]
    assert checksum(at("t")) == checksum("t") != before
    with pytest.raises(InputError, match=r"Delta format.*table's own folder"):
        read(at("t/town=Zug"))


def _added(path, **more):
    about = {"size": 1, "modificationTime": 0, "dataChange": True, "partitionValues": {}}
    return {"add": {"path": path, **about, **more}}


def _needs(feature):
    features = {"readerFeatures": [feature], "writerFeatures": [feature]}
    return {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}}


DELETED = {"storageType": "u", "pathOrInlineDv": "0" * 20, "sizeInBytes": 1, "cardinality": 1}


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ([_needs("deletionVectors"), _added("a", deletionVector=DELETED)], "deletion vectors"),
        ([_needs("notYetInvented")], "notYetInvented"),
        ([_added("../other.parquet")], "outside its folder"),
        ([_added("lost.parquet")], "lost.parquet, which is gone"),
    ],
)
def test_a_delta_table_that_its_files_do_not_show_is_refused(read, actions, message):
    write_deltalake("t", pa.table({"x": [1]}))
    put("other.parquet", [2])
    put(f"t/_delta_log/{1:020}.json", "\n".join(map(json.dumps, actions)))
    with pytest.raises(InputError, match=message):
        read("t")


def test_delta_lake_needs_its_extra_and_plain_column_names(read, monkeypatch):
    write_deltalake("t", pa.table({"x": [1]}), configuration={"delta.columnMapping.mode": "name"})
    with pytest.raises(InputError, match="column mapping"):
        read("t")
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(InputError, match=r"ctmflow\[delta\]"):
        read("t")


def test_each_csv_file_of_a_folder_is_read_as_it_would_be_alone(read, at):
    put("t/year=2020/a.csv", "A title\nx,y\n1,5\n2,6\n")
    put("t/year=2021/part-0.csv")
    Path("t/year=2021/b.csv.gz").write_bytes(gzip.compress(b"Y,X\n7,1.0\n8,\n"))
    frame = read_table(at("t"), ["x", "y", "year"])
    np.testing.assert_array_equal(
        frame.T, [[1, 2, 1, np.nan], [5, 6, 7, 8], [2020] * 2 + [2021] * 2]
    )
    assert read(at("t"), {"type": "categorical"}, levels=True)[0] == ["1", "2"]


def test_an_error_in_a_folder_names_the_file_and_its_row(read):
    put("t/a.csv", "x,y\n1,2\n3,4\n")
    for text, message in {
        "x,y\n5,6\noops,7\n": "Row 6 is row 3 of t/b.csv",
        "z,y\n5,6\n": "t/b.csv has no column 'x'",
        "x;y\n1.234;6\n": "different delimiters",
    }.items():
        put("t/b.csv", text)
        with pytest.raises(InputError, match=message):
            read("t")


def test_each_file_of_a_folder_is_checked_for_a_total_row(load):
    put("t/a.csv", "\n".join(map(str, ["y", *range(1, 12), 66])))
    put("t/b.csv", "y\n1\n2")
    with pytest.raises(InputError, match=r"this is the total.*row 13 of t/a\.csv"):
        load("t")


def test_a_column_of_two_types_cannot_be_copied_to_parquet(copy):
    Path("t").mkdir()
    for name, own in {"a": 1, "b": "one"}.items():
        pd.DataFrame({"y": [1], "own": own}).to_parquet(f"t/{name}.parquet")
    copy("t", "out.csv")
    assert pd.read_csv("out.csv").own.tolist() == ["1", "one"]
    with pytest.raises(InputError, match="changes its type"):
        copy("t", "out.parquet")


def test_row_ranges_of_a_folder_hold_each_row_once(at, monkeypatch):
    monkeypatch.setattr("ctm_pipeline.partitions.in_place._MOST_COPIED", 0)
    for name, values in {"a": [1, 2, 3], "b": [], "c": [4], "d": [5, 6, 7]}.items():
        put(f"t/k={name}/part.parquet", values)
    with open_large(at("t")) as table:
        row_ranges = SharedTable(table, 2, None).row_ranges().tables
    blocks = [list(each.blocks(["x"])) for each in row_ranges]
    rows = [[row for _, rows in each for row in rows] for each in blocks]
    assert rows == [[1, 2], [3, 4], [5, 6], [7]]
    assert [[x for cells, _ in each for x in cells["x"].to_pylist()] for each in blocks] == rows


@pytest.mark.parametrize("other", [[0, 1], [0.0, 1.0], ["FALSE", "True"]])
def test_yes_and_no_are_two_levels_however_each_file_stores_them(read, other):
    put("t/a.parquet", [False, True])
    put("t/b.parquet", other)
    assert read("t")[0] == ["false", "true"] * 2
    put("t/0.parquet", [0, 1])
    assert read("t", {"type": "categorical"})[0] == ["false", "true"] * 3
