"""Listings that tasks take in sections give what the driver's own listing gives, through any series of changes."""

import contextlib
import io
import os
import random
import shutil
import threading

import numpy as np
import pytest
from PIL import Image

from tests.support.notes import files_holding
from unischema import maintain, materialize, open_dataset
from unischema.dataset.folder import DatasetFolder
from unischema.dataset.ledger import pieces, reading
from unischema.errors import DataError, UnischemaError
from unischema.sources import ImagesSource, large_folders
from unischema.sources.scratch import Scratch, Workspace
from unischema.storage import FileInfo, Storage
from unischema.storage.backends.base import Backend
from unischema.write import stage
from unischema.write.plan import narrowing

LOCAL = {"engine": "local", "workers": 1}
FIELDS = {"image": {"dtype": "uint8", "shape": [8, 8], "codec": "png"}, "label": "int64", "path": "str"}
CAPTIONED = FIELDS | {"txt": {"dtype": "str", "nullable": True}}


@contextlib.contextmanager
def in_sections():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(large_folders, "MOST_ON_DRIVER", 0)
        patch.setattr(large_folders, "SECTION_FILES", 16)
        patch.setattr(narrowing, "MOST_READ_WHOLE", 0)
        for module in (pieces, reading, stage):
            patch.setattr(module, "PIECE_RECORDS", 20)
        yield


def save(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (8, 8), np.uint8)).save(file := io.BytesIO(), "png")
    path.write_bytes(file.getvalue())


def photos(folder, count=60):
    for n in range(count):
        save(folder / ("cat", "dog", "é/deep")[n % 3] / f"{n}.png", n)
        if n % 2:
            (folder / ("cat", "dog", "é/deep")[n % 3] / f"{n}.txt").write_text(f"caption {n}")
    (folder / "notes.md").write_text("ignored")
    return folder


def outcome(source, url, fields=CAPTIONED, **options):
    """What a job did, or the kind of its error; and what the dataset then holds."""
    try:
        results = materialize(source, {"fields": fields}, url, **(LOCAL | options)).datasets
    except UnischemaError as error:
        return type(error)
    opened = [open_dataset(each.url, schema_fields=[*fields, "__source__"], decode=False) for each in results]
    counts = [(each.status, each.written, each.rejected, each.removed, each.moved, each.ignored) for each in results]
    return counts, [each.classes for each in opened], [list(map(tuple, each)) for each in opened]


def same_both_ways(source, tmp_path, **options):
    expected = outcome(source, tmp_path / "by-driver", **options)
    with in_sections():
        assert outcome(source, tmp_path / "by-tasks", **options) == expected
    assert not list(tmp_path.glob("by-tasks/**/*.list"))
    return expected


@pytest.mark.parametrize("seed", range(4))
def test_any_series_of_changes_gives_what_the_driver_gives(tmp_path, seed):
    draw, folder = random.Random(seed), photos(tmp_path / "in")

    def some_photo():
        return draw.choice(sorted(folder.rglob("*.png")))

    changes = [
        lambda n: None,
        lambda n: save(folder / draw.choice(["cat", "ant", "zebra"]) / f"new{n}.png", 100 + n),
        lambda n: save(some_photo(), 200 + n),
        lambda n: some_photo().unlink(),
        lambda n: os.utime(some_photo(), (n, n)),
        lambda n: (photo := some_photo()).rename(photo.with_name(f"renamed{n}.png")),
        lambda n: shutil.copytree(folder / "dog", folder / "dog" / f"copy{n}" / "dog", ignore=lambda *_: [f"copy{n}"]),
    ]
    assert same_both_ways(ImagesSource(folder), tmp_path, mode="append")[0][0][:2] == ("committed", 60)
    for number, change in enumerate(draw.sample(changes, len(changes))):
        change(number)
        same_both_ways(ImagesSource(folder), tmp_path, mode="append")
        lenient = ImagesSource(folder, on_changed="replace", on_missing="delete", on_repeated="skip")
        assert isinstance(same_both_ways(lenient, tmp_path, mode="append"), tuple)
    assert maintain.verify(tmp_path / "by-tasks").ok


@pytest.mark.parametrize("extension", ["", ".png"])
def test_a_label_table_is_joined_in_tasks(tmp_path, extension):
    folder, table = photos(tmp_path / "in"), tmp_path / "labels.csv"
    lines = [f"{n}{extension},{'abc'[n % 7 % 3]},{('train', 'val')[n % 4 == 0]}" for n in (*range(1, 62), 5)]
    table.write_text("\n".join(["file,label,part", *random.Random(0).sample(lines, len(lines))]))
    source = ImagesSource(folder, labels=table, split_column="part", splits=["train", "val"])
    assert same_both_ways(source, tmp_path) is DataError
    counts, classes, _ = same_both_ways(source, tmp_path, max_rejects=3)
    assert [each[1:3] for each in counts] == [(45, 3), (14, 0)]
    assert classes[0] == {"label": {0: "a", 1: "b", 2: "c"}}
    assert [each[0] for each in same_both_ways(source, tmp_path, max_rejects=3)[0]] == ["unchanged"] * 2


def test_the_rows_do_not_depend_on_the_workers(tmp_path):
    source = ImagesSource(photos(tmp_path / "in"))
    with in_sections():
        assert outcome(source, tmp_path / "a", shuffle_seed=1, workers=2) == outcome(
            source, tmp_path / "b", shuffle_seed=1
        )


@pytest.mark.spark
def test_the_same_tasks_run_on_spark(tmp_path, spark):
    source = ImagesSource(photos(tmp_path / "in"))
    with in_sections():
        on_spark = outcome(source, tmp_path / "a", engine="spark", spark=spark, workers=None)
    assert on_spark == outcome(source, tmp_path / "b")


def test_linked_folders_are_followed_and_taken_once(tmp_path):
    folder = photos(tmp_path / "in", 9)
    save(tmp_path / "elsewhere" / "x.png", 99)
    (folder / "linked").symlink_to(tmp_path / "elsewhere")
    assert same_both_ways(ImagesSource(folder), tmp_path, mode="append")[0][0][1] == 10
    (folder / "cat" / "loop").symlink_to(folder)
    (folder / "latest").symlink_to(folder / "dog")
    assert same_both_ways(ImagesSource(folder), tmp_path, mode="overwrite")[0][0][1] == 10


def test_a_purged_photo_stays_out_and_leaves_no_name(tmp_path):
    folder, url = photos(tmp_path / "in"), tmp_path / "dataset"
    save(folder / "cat" / "secret.png", 77)
    with in_sections():
        outcome(ImagesSource(folder), url)
        assert files_holding(url, b"secret")
        assert maintain.delete(url, source=folder / "cat" / "secret.png", purge=True, **LOCAL).removed == 1
        for mode in ("append", "overwrite"):
            assert len(outcome(ImagesSource(folder), url, mode=mode)[2][0]) == 60
    assert files_holding(url, b"secret") == []


def test_an_append_reads_only_the_pieces_that_it_could_overlap(tmp_path, monkeypatch):
    url, read, real = tmp_path / "dataset", set(), reading.Ledger.table
    save(tmp_path / "day2" / "cat" / "a.png", 500)
    with in_sections():
        outcome(ImagesSource(photos(tmp_path / "day1")), url, mode="append")
        folder = DatasetFolder(str(url), Storage())
        assert len(reading.Ledger.of(folder, folder.resolve()).pieces) > 2
        monkeypatch.setattr(reading.Ledger, "table", lambda ledger, piece: (read.add(piece), real(ledger, piece))[1])
        materialize(ImagesSource(tmp_path / "day2"), {"fields": CAPTIONED}, url, mode="append", **LOCAL)
    assert read == set()
    assert len(open_dataset(url)) == 61


class Keys(Backend):
    """An object store that holds nothing but names."""

    lists_key_ranges = True

    def __init__(self, names):
        self.urls = [f"keys://bucket/{name}" for name in names]

    stat = read = None

    def walk_after(self, url, after):
        return (FileInfo(each, 1) for each in self.urls if each > after)

    def children(self, url):
        return list(self.walk_after(url, ""))


class Recording:
    def __init__(self):
        self.rounds = 0

    def map(self, task, items, label):
        self.rounds += 1
        return list(map(task, items))


@pytest.mark.parametrize("order", [sorted, list])
@pytest.mark.parametrize("name", ["img_{:06d}.jpg".format, lambda n: f"{random.Random(n).getrandbits(64):016x}.jpg"])
def test_a_flat_prefix_is_listed_in_ranges(tmp_path, monkeypatch, name, order):
    names = list(map(name, random.Random(0).sample(range(3000), 3000)))
    storage, keys, engine = Storage(), Keys(order(names)), Recording()
    monkeypatch.setattr(storage, "backend", lambda url, real=storage.backend: real(url) if url[0] == "/" else keys)
    with in_sections(), Workspace(engine, storage, str(tmp_path)) as workspace:
        listed = large_folders.list_in_tasks(["keys://bucket"], storage, workspace, lambda top, urls: [])
        ranges = listed.ranges(["keys://bucket"], workspace.scratch)
        assert [file.url for each in ranges for _, files in each.by_top() for file in files] == sorted(keys.urls)
    assert engine.rounds < 8  # one request after another would take 94


def test_a_temporary_file_of_another_run_is_never_unpickled(tmp_path):
    (stored,) = Scratch(Storage(), str(tmp_path)).write({0: [1, 2]}).values()
    with pytest.raises(UnischemaError, match="is damaged"):
        Scratch(Storage(), str(tmp_path)).read([stored])


@pytest.mark.minio
def test_requests_to_list_one_flat_prefix_overlap(tmp_path, minio, minio_proxy):
    bucket, waiting, has_overlapped = minio.new_bucket(), [], threading.Event()
    names = sorted(f"{random.Random(number).getrandbits(32):08x}.png" for number in range(100))
    for number, name in enumerate(names):
        save(tmp_path / "in" / name, number)
    minio.upload(tmp_path / "in", f"{bucket}/flat")

    def delay_listing(_, path):
        if "start-after=flat" in path:
            waiting.append(path)
            has_overlapped.set() if len(waiting) > 1 else has_overlapped.wait(1)
            waiting.remove(path)

    minio_proxy.lose_reply = delay_listing
    fields = {"image": FIELDS["image"], "path": "str"}
    with in_sections():
        options = {"engine": "local", "workers": 2, "storage_options": minio_proxy.options}
        materialize(ImagesSource(f"{bucket}/flat"), {"fields": fields}, tmp_path / "dataset", **options)
    assert has_overlapped.is_set()
    assert [row.path for row in open_dataset(tmp_path / "dataset")] == names
