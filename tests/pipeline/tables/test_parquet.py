import json
from pathlib import Path

import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ctm_pipeline.tables import checksum
from ctmcore import InputError

GRADES = ["poor", "fair", "good"]


def save(path, x, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"x": x, "y": range(len(x))}), path, **options)
    return path


def ordered(values, levels):
    return pa.array(pd.Categorical(values, levels, ordered=True))


@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary(), pa.binary(4)])
def test_plain_bytes_are_text(read, copy, kind):
    cells = pa.array([b"east", b"west"], kind)
    assert read(save("t.parquet", cells))[0] == ["east", "west"]
    copy("t.parquet", "out.csv")
    assert pd.read_csv("out.csv").x.tolist() == ["east", "west"]
    assert read(save("t.parquet", cells.dictionary_encode()))[0] == ["east", "west"]


def test_bytes_in_another_encoding_need_it_named(read):
    save("t.parquet", ["Köln".encode("cp1252")])
    with pytest.raises(InputError, match="column 'x': holds bytes that are not UTF-8"):
        read("t.parquet")
    assert read("t.parquet", encoding="cp1252")[0] == ["Köln"]


def test_an_order_that_the_file_lacks_must_be_given(read):
    save("t.parquet", ordered(GRADES[::-1], GRADES), use_dictionary=False)
    with pytest.raises(InputError, match="its order is not known"):
        read("t.parquet")
    assert read("t.parquet", {"type": "ordered", "levels": GRADES}, levels=True)[0] == GRADES


def test_the_orders_of_several_files_are_joined_if_they_agree(read):
    save("t/0.parquet", ordered(GRADES[1:], GRADES[1:]))
    save("t/1.parquet", ordered(GRADES[:2], GRADES[:2]))
    assert read("t", levels=True)[0] == GRADES
    for levels in (["good", "poor", "fair"], ["poor", "good"]):
        save("t/1.parquet", ordered(levels, levels))
        with pytest.raises(InputError, match="its order is not known"):
            read("t")


def test_an_order_lost_in_saving_is_pointed_out(read):
    pd.DataFrame({"x": pd.Categorical([1, 9], [9, 1], ordered=True)}).to_parquet("t.parquet")
    frame = pd.DataFrame({"x": pd.Categorical(GRADES, GRADES, ordered=True), "y": 1})
    frame.to_parquet("t", partition_cols=["x"])
    for path in ("t.parquet", "t"):
        assert "does not keep their order" in read(path)[1]


START = [{"protocol": {"minReaderVersion": 1}}, {"metaData": {"id": "t"}}]


def commit(version, *actions):
    Path("t/_delta_log").mkdir(parents=True, exist_ok=True)
    Path(f"t/_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


@pytest.fixture
def delta():
    """A Delta table in which 1 was replaced by 2, and 3 was written but never committed."""
    for number in (1, 2, 3):
        save(f"t/town=St Gall/{number}.parquet", [number])
    commit(0, *START, {"add": {"path": "town=St%20Gall/1.parquet"}})
    commit(
        1,
        {"remove": {"path": "town=St%20Gall/1.parquet"}},
        {"add": {"path": "town=St%20Gall/2.parquet"}},
    )


@pytest.mark.usefixtures("delta")
def test_a_delta_table_is_the_files_that_its_log_lists(read, tmp_path):
    url = f"memory://{tmp_path.name}/t"
    fsspec.filesystem("memory").put("t", url, recursive=True)
    assert read("t")[0] == read("t/town=St Gall")[0] == read(url)[0] == [2]
    with pytest.raises(InputError, match="one partition of a table"):
        read(f"{url}/town=St Gall")
    before = checksum("t")
    commit(2, {"add": {"path": "town=St%20Gall/3.parquet"}})
    assert read("t")[0] == [2, 3]
    assert checksum("t") != before


@pytest.mark.usefixtures("delta")
def test_a_delta_checkpoint_stands_for_the_commits_before_it(read):
    Path(f"t/_delta_log/{0:020}.json").unlink()
    with pytest.raises(InputError, match="version 0 is missing"):
        read("t")
    actions = pa.array([*START, {"add": {"path": "town=St%20Gall/1.parquet"}}])
    pq.write_table(pa.Table.from_struct_array(actions), f"t/_delta_log/{0:020}.checkpoint.parquet")
    assert read("t")[0] == [2]


@pytest.mark.usefixtures("delta")
@pytest.mark.parametrize(
    ("action", "message"),
    [
        ({"add": {"path": "a", "deletionVector": {"cardinality": 1}}}, "deletion vectors"),
        ({"metaData": {"configuration": {"delta.columnMapping.mode": "id"}}}, "column mapping"),
        ({"protocol": {"readerFeatures": ["v2Checkpoint"]}}, "v2Checkpoint"),
        ({"add": {"path": "../other.parquet"}}, "outside its folder"),
        ({"add": {"path": "gone.parquet"}}, "which is gone"),
    ],
)
def test_a_delta_table_that_its_files_do_not_show_is_refused(read, action, message):
    commit(2, action)
    with pytest.raises(InputError, match=message):
        read("t")


@pytest.mark.parametrize(
    ("marker", "path", "message"),
    [
        (".hoodie/hoodie.properties", "t", "Hudi"),
        ("metadata/v1.metadata.json", "t/data", "Iceberg"),
        ("data/_delta_log/0.json", "t", "Delta table inside"),
    ],
)
def test_other_tables_with_a_log_are_refused(read, marker, path, message):
    save("t/data/0.parquet", [1])
    Path("t", marker).parent.mkdir()
    Path("t", marker).touch()
    with pytest.raises(InputError, match=message):
        read(path)
