"""An append never guesses: copies of its inputs, and files that replace others, are taken once or stop the job."""

import bz2
import contextlib
import functools
import gzip
import http.server
import lzma
import os
import shutil
import threading
from pathlib import Path
from urllib.parse import parse_qs

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.archives import zipped
from tests.support.notes import files_holding
from tests.support.shards import FIELDS, SCHEMA, assert_holds, write_shards
from tests.support.sources import PICTURE, picture, rows_at, schema_of, write_files
from unischema import materialize
from unischema.errors import ConflictError, NotFoundError
from unischema.sources import AnnotationsSource, DatasetSource, ImagesSource, TableSource, TarSource, tar
from unischema.sources.dataset import in_format_2
from unischema.storage import urls
from unischema.write.plan import contents
from unischema.write.plan.contents import ContentHashes
from unischema.write.task import recording

LOCAL = {"engine": "local", "workers": 1}
PHOTOS = schema_of(image=PICTURE, label="int64")
PETS = {"cat/a.png": 1, "cat/b.png": 2, "dog/c.png": 3}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(out):
    def run(source, schema, mode="append", **options):
        return materialize(source, schema, out, mode=mode, **LOCAL, **options).datasets[0]

    return run


@pytest.fixture
def folder(tmp_path):
    return Path(write_shards(tmp_path / "in", [0, 1]))


@pytest.fixture
def append(run, folder):
    return lambda url=folder, mode="append", **options: run(TarSource(url, fields=FIELDS, **options), SCHEMA, mode)


def recode(path, name, change, keep=False):
    path.with_name(name).write_bytes(change(path.read_bytes()))
    if not keep:
        path.unlink()


@pytest.mark.parametrize("pieces", [1, 3])
@pytest.mark.parametrize("name", ["000.tar.gz", "000.tgz", "renamed.tar.gz"])
def test_a_tar_that_was_compressed_has_moved(folder, append, out, monkeypatch, name, pieces):
    if pieces > 1:
        monkeypatch.setattr(tar, "_CUT_FROM_BYTES", 0)
        monkeypatch.setattr(tar, "_PART_SAMPLES", 2)
    append()
    recode(folder / "000.tar", name, gzip.compress)
    assert (append().moved, append(on_missing="delete").status) == (1, "unchanged")
    (folder / name).touch()
    assert append().status == "unchanged"
    assert_holds(out, [0, 1])
    (folder / name).unlink()
    append(on_missing="delete")
    assert_holds(out, [1])


@pytest.mark.parametrize(("name", "change"), [("000.tar", bytes), ("000.tar.xz", lzma.compress)])
def test_a_compressed_tar_that_was_recoded_stops_the_append(folder, append, out, name, change):
    recode(folder / "000.tar", "000.tar.gz", gzip.compress)
    append()
    recode(folder / "000.tar.gz", name, lambda packed: change(gzip.decompress(packed)))
    with pytest.raises(ConflictError, match="on_missing: delete"):
        append()
    with pytest.raises(ConflictError, match=r"seems to be a copy.*on_repeated"):
        append(on_missing="keep")
    append(on_missing="delete")
    assert_holds(out, [0, 1])


@pytest.mark.parametrize("first", ["both", "000.tar", "000.tar.gz"])
def test_a_tar_beside_its_compressed_copies_is_taken_once(folder, append, out, first):
    recode(folder / "000.tar", "000.tar.gz", gzip.compress, keep=True)
    recode(folder / "000.tar", "000.tar.bz2", bz2.compress, keep=True)
    append(folder if first == "both" else folder / first, "create")
    assert [str(each).partition(" (")[0] for each in append().ignored_kinds] == ["copies of other inputs: 2"]
    assert append(mode="create").status == "unchanged"
    assert append(transform=dict, on_changed="replace").removed == 10
    assert_holds(out, [0, 1])


@pytest.mark.parametrize("change", [bytes, gzip.compress])
@pytest.mark.parametrize("when", ["at once", "later", "elsewhere"])
def test_a_copy_of_a_tar_under_another_name_stops_the_job(tmp_path, folder, append, out, change, when):
    if when != "at once":
        append()
    url = tmp_path / "copy" if when == "elsewhere" else folder
    write_files(url, {"copy of 0.tar": change((folder / "000.tar").read_bytes())})
    with pytest.raises(ConflictError, match=r"copy of 0\.tar is a copy of \S+000\.tar.*on_repeated"):
        append(url)
    append(url, on_repeated="skip")
    assert_holds(out, [0, 1])
    append(url, on_repeated="take")
    assert append(url).status == "unchanged"
    assert_holds(out, [0, 0, 1])


def test_shards_that_only_begin_alike_are_both_taken(tmp_path, run, out):
    start = "word,n\n" + "same,0\n" * 10_000
    for name, content in {"a.csv": "a,1", "b.csv": "b,1", "c.csv.gz": "c,1", "d.csv.gz": "d,1"}.items():
        data = (start + content).encode()
        write_files(tmp_path, {name: gzip.compress(data) if name.endswith("gz") else data})
        assert run(TableSource(tmp_path / name), schema_of(word="str")).written == 10_001


def test_new_shards_are_not_read_twice(folder, append, monkeypatch):
    monkeypatch.setattr(contents, "checksums_of", lambda storage, wanted: pytest.fail(f"read {wanted}"))
    append()
    write_shards(folder, [2])
    assert append().written == 5


def test_tables_without_rows_may_be_equal(tmp_path, run):
    source, schema = TableSource(tmp_path / "*.csv"), schema_of(word="str")
    for day in range(2):
        write_files(tmp_path, {f"{day}.csv": f"word,n\na,{day}\n"} | {f"{day}-{x}.csv": "word,n\n" for x in "ab"})
        assert run(source, schema).written == 1
    write_files(tmp_path, {"2.csv": "word,n\n", "3.csv": "word,n\n"})
    for _ in range(2):
        result = run(source, schema)
        assert (result.status, result.rows) == ("unchanged", 2)


def test_parquet_files_without_rows_may_be_equal(tmp_path, run):
    for day, rows in enumerate(([1], [], [2])):
        table = parquet_folder(
            tmp_path / "in", {f"{day}-a.parquet": rows, f"{day}-b.parquet": [], f"{day}-c.parquet": []}
        )
        assert run(DatasetSource(table), None).written == len(rows)


def test_empty_tars_may_be_equal(folder, append):
    write_files(folder, {"a.tar": bytes(10240), "b.tar": bytes(10240)})
    assert append().written == 10


@pytest.mark.parametrize(("rows", "end"), [(1, ""), (3, "\r\n"), (9000, "\n")])
@pytest.mark.parametrize("name", ["2.csv", "2.csv.gz"])
def test_a_table_that_begins_with_all_of_another_stops_the_job(tmp_path, run, out, rows, end, name):
    lines, schema = ["word,n", *(f"word{n},{n}" for n in range(rows + 1))], schema_of(n="int64")
    longer = (end or "\n").join(lines).encode()
    write_files(tmp_path, {"1.csv": (end or "\n").join(lines[:-1]) + end})
    write_files(tmp_path, {name: gzip.compress(longer) if name.endswith("gz") else longer})
    old, new = tmp_path / "1.csv", tmp_path / name
    with pytest.raises(ConflictError, match=r"2\.csv\S* begins with all of \S+1\.csv"):
        run(TableSource([new, old]), schema, "create")
    run(TableSource(old), schema)
    with pytest.raises(ConflictError, match=r"begins with all of.*moved"):
        run(TableSource(new, on_repeated="skip"), schema)
    result = run(TableSource(new, moved={str(old): str(new)}, on_changed="replace"), schema)
    assert (result.removed, result.rows) == (rows, rows + 1)


@pytest.mark.parametrize("kind", ["texts", "photos"])
def test_lines_that_repeat_an_earlier_export_stop_the_append(tmp_path, run, out, kind):
    def export(name, shades, **options):
        if kind == "texts":
            write_files(tmp_path, {f"{name}.jsonl": "".join(f'{{"source": "content://{n}"}}\n' for n in shades)})
            return run(AnnotationsSource(tmp_path / "*.jsonl", **options), schema_of(text="int64"))
        lines = "".join(f"{n}.png,0\n" for n in shades)
        write_files(tmp_path, {f"{name}.csv": f"@image,label\n{lines}"} | {f"{n}.png": n for n in shades})
        return run(TableSource(tmp_path / "*.csv", **options), schema_of(image=PICTURE))

    export("a", [1, 2])
    with pytest.raises(ConflictError, match="on_repeated"):
        export("b", range(1, 8))
    export("b", range(1, 8), on_repeated="skip")
    assert rows_at(out) == [(n,) for n in range(1, 8)]


def parquet_folder(folder, files):
    for name, numbers in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"n": pa.array(numbers, pa.int64())}), folder / name)
    return folder


def copied_source(kind, folder):
    """A function from a folder to a source, and the schema, for files that this writes to `folder`."""
    if kind == "parquet":
        parquet_folder(folder, {"day=1/a.parquet": [1, 2], "day=2/a.parquet": [1, 2]})
        return DatasetSource, None
    lines = "".join(f'{{"source": "content://{word}"}}\n' for word in "abc")
    write_files(folder, PETS | {"t.csv": "@image,label\ncat/a.png,0\ncat/b.png,0\ndog/c.png,1\n", "m.jsonl": lines})
    return {
        "images": (ImagesSource, PHOTOS),
        "table": (lambda url, **options: TableSource(url / "t.csv", **options), PHOTOS),
        "texts": (lambda url, **options: AnnotationsSource(url / "m.jsonl", **options), schema_of(text="str")),
    }[kind]


@pytest.mark.parametrize("kind", ["images", "table", "texts", "parquet"])
def test_a_copy_of_the_source_s_folder_stops_the_append(tmp_path, run, out, kind):
    source, schema = copied_source(kind, tmp_path / "in")
    rows = run(source(tmp_path / "in"), schema).rows
    copy = shutil.copytree(tmp_path / "in", tmp_path / "copy")
    with pytest.raises(ConflictError, match=r"is a copy of.*on_repeated"):
        run(source(copy), schema)
    assert run(source(copy, on_repeated="skip"), schema).status == "unchanged"
    assert run(source(copy, on_repeated="take"), schema).rows == 2 * rows


@pytest.mark.parametrize("first", ["tars", "original"])
def test_a_dataset_with_rows_that_the_output_holds_stops_the_append(tmp_path, folder, append, run, out, first):
    original, copy = tmp_path / "original", tmp_path / "copy"
    source = TarSource(folder, fields=FIELDS)
    materialize(source, SCHEMA, original, **LOCAL)
    append() if first == "tars" else run(DatasetSource(original), None)
    materialize(DatasetSource(original), None, copy, **LOCAL)
    write_shards(folder, [2])
    materialize(source, SCHEMA, copy, mode="append", **LOCAL)
    for _ in range(2):
        with pytest.raises(ConflictError, match=r"has rows of \S+000\.tar.*on_repeated"):
            run(DatasetSource(copy), None)
        run(DatasetSource(copy, on_repeated="skip"), None)
        assert_holds(out, [0, 1, 2])


def test_a_folder_of_parquet_files_may_move(tmp_path, run):
    run(DatasetSource(parquet_folder(tmp_path / "old", {"a.parquet": [1], "b.parquet": [2]})), None)
    result = run(DatasetSource((tmp_path / "old").rename(tmp_path / "new")), None)
    assert (result.moved, result.rows) == (2, 2)


@pytest.mark.parametrize("where", ["inside", "beside", "zip"])
def test_a_copy_of_photos_in_one_listing_stops_the_job(tmp_path, run, out, where):
    photos = write_files(tmp_path / "in", PETS)
    if where == "zip":
        copy = write_files(tmp_path, {"in.zip": zipped({n: picture(s) for n, s in PETS.items()})}) / "in.zip"
    else:
        copy = write_files(photos / "old" if where == "inside" else tmp_path / "old", PETS)
    url = photos if where == "inside" else [photos, copy]
    with pytest.raises(ConflictError, match="on_repeated"):
        run(ImagesSource(url), PHOTOS, "create")
    write_files(photos, {"dog/d.png": 4})
    run(ImagesSource(url, on_repeated="skip"), schema_of(image=PICTURE), "create")
    assert sorted(rows_at(out)) == [(1,), (2,), (3,), (4,)]


@pytest.mark.parametrize("name", ["copy/{folder}/{number}.png", "in/{folder}/copy {number}.png"])
def test_photos_that_were_copied_and_all_renamed_stop_the_append(tmp_path, run, name):
    run(ImagesSource(write_files(tmp_path / "in", PETS)), PHOTOS)
    write_files(tmp_path, {name.format(folder=old[:3], number=shade): shade for old, shade in PETS.items()})
    url = tmp_path / name.partition("/")[0]
    with pytest.raises(ConflictError, match=r"is a copy of \S+cat/a\.png.*on_repeated"):
        run(ImagesSource(url), PHOTOS)
    assert run(ImagesSource(url, on_repeated="skip"), PHOTOS).rows == 3


def test_many_blank_photos_are_separate_rows(tmp_path, run):
    for day in range(3):
        photos = write_files(tmp_path / "in", {f"{pet}/{day}-{n}.png": 0 for pet in ("cat", "dog") for n in range(3)})
        assert run(ImagesSource(photos), PHOTOS).written == 6


def test_a_copy_of_a_table_that_names_files_stops_the_append(tmp_path, run):
    source, schema = copied_source("table", tmp_path / "in")
    run(source(tmp_path / "in"), schema)
    shutil.copy(tmp_path / "in/t.csv", tmp_path / "in/u.csv")
    with pytest.raises(ConflictError, match="on_repeated"):
        run(TableSource(tmp_path / "in/*.csv"), schema)


def test_a_few_equal_photos_are_separate_rows(tmp_path, run):
    days = {
        "mon": PETS | {"cat/twin.png": 1, "dog/a.png": 1},
        "tue": {"cat/a.png": 1, "cat/b.png": 7, "cat/x.png": 8, "dog/c.png": 3, "dog/y.png": 9, "dog/z.png": 9},
    }
    for day, photos in days.items():
        write_files(tmp_path / "in" / day, photos)
        assert run(ImagesSource(tmp_path / "in", class_level=2), PHOTOS).written == len(photos)


def test_a_partition_that_was_written_anew_stops_the_append(tmp_path, run, out):
    table = parquet_folder(tmp_path / "in", {"day=1/part-0-a.parquet": [1], "day=2/part-0-a.parquet": [2, 3]})
    run(DatasetSource(table), None)
    shutil.rmtree(table / "day=2")
    parquet_folder(table, {"day=2/part-0-b.parquet": [2, 4], "day=3/part-0-b.parquet": [5]})
    with pytest.raises(ConflictError, match=r"day=2/part-0-a\.parquet is gone.*on_missing: delete"):
        run(DatasetSource(table), None)
    run(DatasetSource(table, on_missing="delete"), None)
    assert sorted(row[0] for row in rows_at(out)) == [1, 2, 4, 5]


@pytest.mark.parametrize(
    ("before", "after", "stops"),
    [
        ("run=a/p", "run=b/p", True),
        ("x/run=a/p y/p", "x/run=b/deep/p y/p", True),
        ("run=a/p run=b/p", "run=a/p run=c/p", True),
        ("day=8/p day=9/p", "day=9/p day=10/p", False),
        ("01/30/p 01/31/p", "01/31/p 02/01/p", False),
        ("01/31/p 02/01/p", "02/01/p 02/02/p", False),
        ("log8 log9", "log9 log10", False),
        ("eu-1 eu-2 us-1 us-2", "eu-2 eu-3 us-2 us-3", False),
        ("eu-1 eu-2 us-1 us-2", "eu-1 eu-3 us-2 us-3", True),
    ],
)
def test_a_folder_that_replaces_another_stops_the_append_but_a_rolling_window_does_not(
    tmp_path, run, out, before, after, stops
):
    before, after, table = before.split(), after.split(), tmp_path / "in"
    numbers = {name: number for number, name in enumerate(dict.fromkeys(before + after))}
    source = functools.partial(TableSource, table / "**/*.csv")
    write_files(table, {f"{name}.csv": f"n,x\n{numbers[name]},0\n" for name in before})
    run(source(), schema_of(n="int64"))
    for name in set(before) - set(after):
        (table / f"{name}.csv").unlink()
    write_files(table, {f"{name}.csv": f"n,x\n{numbers[name]},0\n" for name in after if name not in before})
    if stops:
        with pytest.raises(ConflictError, match="on_missing: delete"):
            run(source(), schema_of(n="int64"))
    run(source(on_missing="delete" if stops else None), schema_of(n="int64"))
    assert sorted(rows_at(out)) == sorted((numbers[name],) for name in (after if stops else numbers))


@pytest.mark.spark
def test_a_partition_that_spark_overwrites_stops_the_append(spark, tmp_path, run, out):
    def write(rows):
        frame = spark.createDataFrame(rows, "n long, day int").coalesce(1)
        writer = frame.write.partitionBy("day").option("partitionOverwriteMode", "dynamic")
        writer.parquet(f"file://{tmp_path}/in", mode="overwrite")

    write([(1, 1), (2, 2)])
    run(DatasetSource(tmp_path / "in"), None)
    write([(3, 2)])
    with pytest.raises(ConflictError, match="on_missing"):
        run(DatasetSource(tmp_path / "in"), None)
    run(DatasetSource(tmp_path / "in", on_missing="delete"), None)
    assert rows_at(out) == [(1, 1), (3, 2)]


@pytest.mark.parametrize(("gone", "stops"), [([0], False), ([1], True), ([0, 1], True)])
def test_a_folder_may_keep_only_its_latest_shards(folder, append, out, gone, stops):
    append()
    for number in gone:
        (folder / f"00{number}.tar").unlink()
    write_shards(folder, [2])
    if stops:
        with pytest.raises(ConflictError, match="on_missing: keep"):
            append()
    append(**{"on_missing": "keep"} if stops else {})
    assert_holds(out, [0, 1, 2])


def test_a_folder_may_keep_only_its_latest_days_of_photos(tmp_path, run):
    for day in range(1, 4):
        shutil.rmtree(tmp_path / f"in/2026.01.0{day - 2}", ignore_errors=True)
        photos = write_files(tmp_path / "in", {f"2026.01.0{day}/a.png": day})
        assert run(ImagesSource(photos), schema_of(image=PICTURE)).rows == day


def test_photos_may_come_and_go_but_one_that_was_converted_stops_the_append(tmp_path, run):
    photos = write_files(tmp_path / "in", PETS | {"cat/z.png": 4})
    run(ImagesSource(photos), PHOTOS)
    (photos / "cat/b.png").unlink()
    assert run(ImagesSource(write_files(photos, {"cat/new.png": 5})), PHOTOS).written == 1
    with pytest.raises(ConflictError, match=r"b\.png is gone.*b\.bmp is new"):
        run(ImagesSource(write_files(photos, {"cat/b.bmp": picture(2, "bmp")})), PHOTOS)


@pytest.mark.parametrize("link", ["below the mount point", "to the mount point", "to a file"])
def test_rows_behind_a_link_to_an_unmounted_disk_are_not_deleted(tmp_path, run, out, link):
    photos, disk = write_files(tmp_path / "in", {"cat/a.png": 1}), write_files(tmp_path / "disk", {"dog/b.png": 2})
    path = photos / ("cat/b.png" if link == "to a file" else "dog")
    path.symlink_to(disk / {"below the mount point": "dog", "to the mount point": "", "to a file": "dog/b.png"}[link])
    source = ImagesSource(photos, on_missing="delete", on_changed="replace")
    run(source, PHOTOS)
    shutil.rmtree(disk / "dog")
    with pytest.raises(NotFoundError, match=r"is a link to.*Mount"):
        run(source, PHOTOS, max_rejects=1)
    assert len(rows_at(out)) == 2
    path.unlink()
    assert run(source, PHOTOS).removed == 1


@pytest.mark.parametrize("lost", [1, 2])
def test_rows_below_an_empty_mount_point_are_not_deleted(tmp_path, run, out, lost):
    photos = write_files(tmp_path / "in", {"cat/a.png": 1} | {f"dog/{n}.png": n + 2 for n in range(lost)})
    source = ImagesSource(photos, on_missing="delete")
    run(source, PHOTOS)
    (photos / "dog").rename(tmp_path / "disk")
    (photos / "dog").mkdir()
    if lost == 1:  # the mount point was made long ago, so no file was deleted from it
        os.utime(photos / "dog", (0, 0))
    with pytest.raises(NotFoundError, match=r"dog is empty.*Mount"):
        run(source, PHOTOS)
    (photos / "dog").rmdir()
    assert run(source, PHOTOS).removed == lost


@pytest.fixture
def downloads(folder):
    """The address of a server that gives the shard whose number is `id`."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def translate_path(self, path):
            return str(folder / f"00{parse_qs(path.partition('?')[2]).get('id', ['x'])[0]}.tar")

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/download"
        server.shutdown()


@pytest.mark.parametrize("secret", ["X-Amz-Signature", "sig", "access_token"])
def test_urls_that_differ_in_their_query_are_two_sources_but_a_signature_is_no_difference(
    downloads, folder, append, out, secret
):
    for number in (0, 1):
        append(f"{downloads}?id={number}&{secret}=hunter{number}", on_changed="replace", on_missing="delete")
    assert append(f"{downloads}?{secret}=hunter2&id=0").status == "unchanged"
    assert_holds(out, [0, 1])
    write_shards(folder, [0], ballast=20_000)
    with pytest.raises(ConflictError, match="changed") as raised:
        append(f"{downloads}?id=0&{secret}=hunter3")
    assert files_holding(out, b"hunter", b"?id=") == []
    assert files_holding(out, downloads.encode())
    assert "hunter" not in str(raised.value)


def test_an_unknown_kind_of_token_doubles_no_row(downloads, append, out):
    for ticket in ("a", "b"):
        append(f"{downloads}?id=0&ticket={ticket}")
    assert_holds(out, [0])


@contextlib.contextmanager
def format_2_ledger():
    """Jobs record their inputs as format 2 did: with no options, stamps, heads or queries."""

    def record_of(each, number, rows, options, real=recording.record_of):
        record = real(in_format_2(each), number, rows, None)
        return record._replace(files=[file._replace(stamp=None) for file in record.files])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recording, "record_of", record_of)
        patch.setattr(ContentHashes, "head", lambda contents, file: None)
        patch.setattr(urls, "identity", urls.redact)
        yield


def test_copies_of_shards_that_format_2_took_are_found(folder, append, out):
    with format_2_ledger():
        append()
    recode(folder / "000.tar", "000.tar.gz", gzip.compress)
    assert append().moved == 1
    recode(folder / "001.tar", "again.tar", bytes, keep=True)
    with pytest.raises(ConflictError, match="on_repeated"):
        append()
    assert_holds(out, [0, 1])


@pytest.mark.parametrize("how", [shutil.copytree, shutil.move])
def test_copies_of_parquet_files_that_format_2_took_are_found(tmp_path, run, how):
    table = parquet_folder(tmp_path / "in", {"day=1/a.parquet": [1]})
    with format_2_ledger(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(recording, "zip", lambda *each, strict: zip(*each, strict=False), raising=False)
        run(DatasetSource(table), None)
    assert run(DatasetSource(parquet_folder(tmp_path / "later", {"day=2/a.parquet": [1]})), None).written == 1
    assert run(DatasetSource(parquet_folder(tmp_path / "other", {"day=1/a.parquet": [2]})), None).written == 1
    copy = how(table, tmp_path / "copy")
    with pytest.raises(ConflictError, match=r"a\.parquet seems to be a copy.*on_repeated"):
        run(DatasetSource(copy), None)
    assert run(DatasetSource(copy, on_repeated="skip"), None).rows == 3


@pytest.mark.parametrize("number", [0, 1])
def test_a_url_that_format_2_recorded_without_its_query_is_known_by_its_content(downloads, append, out, number):
    with format_2_ledger():
        append(f"{downloads}?id=0")
    if number:
        with pytest.raises(ConflictError, match=r"without its query.*moved"):
            append(f"{downloads}?id=1", on_changed="replace")
        append(f"{downloads}?id=1", moved={downloads: None})
    assert append(f"{downloads}?id=0").status == "unchanged"
    append(f"{downloads}?id=1")
    assert_holds(out, [0, 1])
