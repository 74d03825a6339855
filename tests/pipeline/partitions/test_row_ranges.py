"""Text and remote tables that are read in ranges give what one process reads from the start."""

import gzip
import hashlib

import numpy as np
import pytest
from deltalake import write_deltalake

from ctm_pipeline import prepare
from ctm_pipeline.partitions import in_place, text_pieces
from ctm_pipeline.partitions.in_place import open_large
from ctm_pipeline.partitions.row_ranges import SharedTable, can_read
from ctm_pipeline.tables import checksum, open_table
from ctm_pipeline.tables.reading import Reading
from ctmcore import InputError

LINES = [f'{n},"a, ""{n % 7}""",é{n % 3}' for n in range(60)]


def text(lines=LINES, end="\n", **replaced):
    own = [replaced.get(f"row{number}", line) for number, line in enumerate(lines)]
    return end.join(["x,y,z", *own]) + end


def contents(tables):
    blocks = [block for table in tables for block in table.blocks(["x", "y", "z"])]
    rows = [
        row
        for cells, numbers in blocks
        for row in zip(numbers, *(each.to_pylist() for each in cells.values()), strict=True)
    ]
    return rows, list(dict.fromkeys(note for table in tables for note in table.notes))


def in_ranges(location, reading=None):
    with open_large(location, reading, ["x"]) as table:
        row_ranges = SharedTable(table, 25, None).row_ranges()
        return row_ranges.shareable, contents(row_ranges.tables)


def from_the_start(location, reading=None):
    with open_table(location, reading, ["x"]) as table:
        return contents([table])


@pytest.fixture(params=[17, 150])
def _small_pieces(monkeypatch, request):
    monkeypatch.setattr(text_pieces, "_PIECE_BYTES", request.param)
    monkeypatch.setattr(text_pieces, "_PIECES_OF_A_TASK", 3)


@pytest.mark.usefixtures("_small_pieces")
@pytest.mark.parametrize(
    ("content", "encoding", "is_shared"),
    [
        (text(), "utf-8", True),
        (text()[:-1], "cp1252", True),
        ("\ufeff" + text(end="\r\n"), "utf-8", True),
        ("A title\n\n" + text(row9="", row30="  ", row31='7,5" disk,a'), "utf-8", True),
        (text(row20="1,2,3\r4,5,6") + "Source: a census\n \n\x1a", "utf-8", True),
        (text(), "utf-16", False),
        (text(row40='1,"two\nlines",a'), "utf-8", False),
        (text(row40='1,a,"stray', row41="1,a,b", row42='1,a,b"'), "utf-8", False),
        (text(row59='1,a,"open'), "utf-8", False),
    ],
)
def test_ranges_of_a_text_hold_its_rows(tmp_path, content, encoding, is_shared):
    (path := tmp_path / "t.csv").write_bytes(content.encode(encoding))
    shared, found = in_ranges(path, reading := Reading(encoding=encoding))
    assert found == from_the_start(path, reading)
    assert shared == is_shared


@pytest.mark.usefixtures("_small_pieces")
@pytest.mark.parametrize("line", [b"1,2", b"a remark", b"1,2,\xe9"])
def test_a_fault_gets_the_same_message(tmp_path, line):
    (path := tmp_path / "t.csv").write_bytes(text(row23="?").encode().replace(b"?", line))
    with pytest.raises(InputError) as whole:
        from_the_start(path)
    with pytest.raises(InputError) as shared:
        in_ranges(path)
    assert str(shared.value) == str(whole.value)


@pytest.mark.usefixtures("_small_pieces")
def test_a_folder_of_texts_is_numbered_through(tmp_path):
    for name, content in enumerate([text() + "The end\n", text([]), text(LINES[:9]), text()]):
        (tmp_path / f"{name}.csv").write_text(content, "utf-8")
    assert in_ranges(tmp_path) == (True, from_the_start(tmp_path))


def test_a_text_that_has_changed_is_not_read(tmp_path):
    (path := tmp_path / "t.csv").write_text(text(), "utf-8")
    with open_large(path) as table:
        row_ranges = SharedTable(table, 25, None).row_ranges().tables
    assert can_read(row_ranges)
    path.write_text(text(row50="0,0,0"), "utf-8")
    assert not can_read(row_ranges)


def test_workers_check_a_text_as_one_process_does(settings, survey, client, tmp_path, monkeypatch):
    monkeypatch.setattr(text_pieces, "_PIECE_BYTES", 20_000)
    # Only the first rows show that 1,234 is a decimal.
    frame = survey[["y", "x", "region", "noise", "w"]].round(3)
    frame.loc[900:, ["y", "x", "noise", "w"]] = 1.234
    content = frame.to_csv(index=False, sep="\t", decimal=",", na_rep="NULL").encode()
    (tmp_path / "t.csv").write_bytes(content)
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(content))
    shared, streamed = (
        prepare(settings(path=tmp_path / name), None, lambda: client).dataset
        for name in ("t.csv", "t.csv.gz")
    )
    assert (len(shared.whole.row_ranges), len(streamed.whole.row_ranges)) == (4, 0)
    assert shared.checksum == hashlib.sha256(content).hexdigest()
    for name in ("rows_read", "left_out", "notes", "columns", "ranges", "level_counts"):
        assert getattr(shared.summary, name) == getattr(streamed.summary, name), name
    np.testing.assert_array_equal(shared.rows, streamed.rows)
    np.testing.assert_array_equal(shared.weights, streamed.weights)


def test_a_large_table_in_a_bucket_is_read_in_place(settings, survey, tmp_path, monkeypatch):
    moto = pytest.importorskip("moto.server")
    from tests.s3 import bucket, copy_with_folder_objects

    monkeypatch.setattr(in_place, "_MOST_COPIED", 10_000)
    survey = survey[["y", "x", "region", "noise", "w"]]
    survey.to_csv(tmp_path / "t.csv", index=False)
    write_deltalake(tmp_path / "delta", survey[:5], partition_by=["region"])
    write_deltalake(tmp_path / "delta", survey, mode="overwrite", partition_by=["region"])
    server = moto.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        with bucket("http://{}:{}".format(*server.get_host_and_port())) as store:
            copy_with_folder_objects(store, tmp_path, "in")
            for name in ("t.csv", "delta"):
                with open_large(url := f"s3://survey/in/{name}") as table:
                    copies = table.file.folder or [table.file.path]
                    assert all(each.stat().st_size == 1 for each in copies)
                remote, local = (
                    prepare(settings(path=at)).dataset for at in (url, tmp_path / name)
                )
                assert remote.fingerprint == local.fingerprint
                assert remote.checksum == checksum(tmp_path / name)
            with (
                pytest.raises(InputError, match="changed while"),
                open_large("s3://survey/in/t.csv"),
            ):
                store.pipe("survey/in/t.csv", text().encode())
    finally:
        server.stop()
