"""A source is known by its content as well as its name, so moving it doubles no row."""

import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.shards import FIELDS, SCHEMA, assert_holds, read_rows, rows_of, write_shards
from unischema import materialize, open_dataset
from unischema.cli.main import main
from unischema.dataset.checksums import checksum
from unischema.errors import ConflictError
from unischema.maintain import history, vacuum
from unischema.sources import AnnotationsSource, DatasetSource, ImagesSource, TarSource
from unischema.storage import Storage
from unischema.write.plan import contents
from unischema.write.task import recording

PHOTOS = {"name": "Photos", "fields": {"image": {"dtype": "uint8", "shape": [2, 2], "codec": "png"}, "label": "int64"}}


def run(source, schema, url, mode="append", **options):
    return materialize(source, schema, url, mode=mode, engine="local", workers=1, **options).datasets[0]


def append(folder, url, storage_options=None, **options):
    return run(TarSource(f"{folder}/*.tar", fields=FIELDS, **options), SCHEMA, url, storage_options=storage_options)


def compact(url):
    assert main(["compact", str(url), "--engine", "local", "--workers", "1"]) == 0


def save(path, shade):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.full((2, 2), shade, np.uint8)).save(path, compress_level=0)


def photos_in(url):
    dataset = open_dataset(url)
    return sorted((dataset.classes["label"][int(row.label)], int(row.image[0, 0])) for row in dataset)


@pytest.fixture
def compared(monkeypatch):
    """The files that are read only to compare them."""
    names, real = [], contents.checksums_of
    monkeypatch.setattr(
        contents, "checksums_of", lambda s, wanted: names.extend(each.file.url for each in wanted) or real(s, wanted)
    )
    return names


@pytest.mark.parametrize("how", ["rename", "copy and delete", "link to the folder", "links to the files"])
def test_a_source_that_moved_is_not_taken_again(tmp_path, how, compared):
    old, new, url = tmp_path / "old", tmp_path / "new", tmp_path / "dataset"
    append(write_shards(old, [0, 1]), url)
    if how == "rename":
        old.rename(new)
    elif how == "copy and delete":
        shutil.copytree(old, new, copy_function=shutil.copy)
        shutil.rmtree(old)
    elif how == "link to the folder":
        new.symlink_to(old)
    else:
        shutil.copytree(old, new, copy_function=os.symlink)
    result = append(new, url)
    assert (result.status, result.moved) == ("unchanged", 2)
    assert len(compared) == len(set(compared))
    compared.clear()
    write_shards(new, [2])
    assert (append(new, url).written, compared) == (5, [])
    assert_holds(url, [0, 1, 2])


def test_a_new_photo_is_not_compared_with_one_that_is_still_in_its_place(tmp_path, compared):
    for day, (name, shade) in enumerate({"cat/a": 1, "dog/b": 2}.items()):
        save(tmp_path / f"{day}/{name}.png", shade)
        assert run(ImagesSource(tmp_path / str(day), classes=["cat", "dog"]), PHOTOS, tmp_path / "dataset").written == 1
    assert compared == []


def test_a_name_that_a_file_left_can_be_used_again(tmp_path):
    folder, url = Path(write_shards(tmp_path / "in", [0])), tmp_path / "dataset"
    append(folder, url)
    (folder / "000.tar").rename(folder / "older.tar")
    write_shards(folder, [1])
    (folder / "001.tar").rename(folder / "000.tar")
    append(folder, url)
    assert_holds(url, [0, 1])
    assert append(folder, url).status == "unchanged"


@pytest.mark.parametrize("shards", [[0, 1], [0, 1, 2]])
def test_a_file_that_changed_while_its_folder_moved_needs_the_option(tmp_path, shards):
    old, new, url = tmp_path / "old", tmp_path / "new", tmp_path / "dataset"
    append(write_shards(old, shards), url)
    write_shards(old.rename(new), shards[1:], ballast=20_000)
    with pytest.raises(ConflictError, match=rf"may have moved to {new}/001\.tar.*`moved: .'{old}': '{new}'.`"):
        append(new, url, on_changed="replace")
    with pytest.raises(ConflictError, match=r"new/001\.tar.* changed"):
        append(new, url, moved={str(old): str(new)})
    append(new, url, moved={str(old): str(new)}, on_changed="replace")
    assert_holds(url, shards)


@pytest.mark.parametrize("has_moved", [True, False])
def test_a_file_with_the_content_of_two_missing_ones_needs_the_option(tmp_path, has_moved):
    photos, url = tmp_path / "in", tmp_path / "dataset"
    for name, shade in {"cat/a": 1, "cat/b": 1, "cat/kept": 2}.items():
        save(photos / f"{name}.png", shade)
    run(ImagesSource(photos), PHOTOS, url)
    old, new = photos / "cat/b.png", (photos / "cat/b.png").rename(photos / "cat/c.png")
    (photos / "cat/a.png").unlink()
    with pytest.raises(ConflictError, match=r"a\.png, which may have moved.*b\.png had the same content"):
        run(ImagesSource(photos), PHOTOS, url)
    result = run(ImagesSource(photos, moved={str(old): str(new)} if has_moved else {str(photos): None}), PHOTOS, url)
    assert (result.moved, result.rows) == ((1, 3) if has_moved else (0, 4))


def test_equal_photos_that_were_both_replaced_have_changed(tmp_path):
    photos, url = tmp_path / "in", tmp_path / "dataset"
    for shades in ({"a": 1, "b": 1}, {"a": 2, "b": 3, "c": 1}):
        for name, shade in shades.items():
            save(photos / f"cat/{name}.png", shade)
        run(ImagesSource(photos, on_changed="replace"), PHOTOS, url)
    assert photos_in(url) == [("cat", 1), ("cat", 2), ("cat", 3)]


def test_equal_photos_and_lines_without_files_move_with_their_folder(tmp_path):
    for name, shade in {"a": 1, "b": 1, "c": 2}.items():
        save(tmp_path / f"old/{name}.png", shade)
    sources = ["a.png", "b.png", "c.png", "missing.png", "content://some text"]
    (tmp_path / "old/m.jsonl").write_text("".join(f'{{"source": "{each}"}}\n' for each in sources))
    schema, url = {"name": "Keys", "fields": {"key": "str"}}, tmp_path / "dataset"
    run(AnnotationsSource(tmp_path / "old/m.jsonl", fields={"key": "__key__"}), schema, url, max_rejects=1)
    (tmp_path / "old").rename(tmp_path / "new")
    result = run(AnnotationsSource(tmp_path / "new/m.jsonl", fields={"key": "__key__"}), schema, url)
    assert (result.status, result.moved, result.rows) == ("unchanged", 5, 4)


def test_a_reject_that_moved_is_not_rejected_again(tmp_path):
    for name, shade in {"cat/a": 1, "dog/b": 2}.items():
        save(tmp_path / f"old/{name}.png", shade)
    (tmp_path / "old/cat/bad.png").write_bytes(b"no image")
    run(ImagesSource(tmp_path / "old"), PHOTOS, tmp_path / "dataset", max_rejects=1)
    result = run(ImagesSource((tmp_path / "old").rename(tmp_path / "new")), PHOTOS, tmp_path / "dataset")
    assert (result.status, result.moved, result.rejected) == ("unchanged", 3, 0)


def test_an_image_in_another_class_folder_has_changed(tmp_path):
    url = tmp_path / "dataset"
    for name, shade in {"cat/a": 1, "cat/twin": 2, "dog/twin": 2, "dog/b": 3}.items():
        save(tmp_path / f"old/{name}.png", shade)
    run(ImagesSource(tmp_path / "old"), PHOTOS, url)
    images = (tmp_path / "old").rename(tmp_path / "new")
    (images / "cat/a.png").rename(images / "cat/renamed.png")
    assert run(ImagesSource(images), PHOTOS, url).moved == 4
    (images / "dog/b.png").rename(images / "cat/b.png")
    with pytest.raises(ConflictError, match=r"cat/b\.png changed .* as .*dog/b\.png"):
        run(ImagesSource(images), PHOTOS, url)
    run(ImagesSource(images, on_changed="skip", on_missing="delete"), PHOTOS, url)
    assert photos_in(url) == [("cat", 1), ("cat", 2), ("dog", 2), ("dog", 3)]
    run(ImagesSource(images, on_changed="replace"), PHOTOS, url)
    assert photos_in(url) == [("cat", 1), ("cat", 2), ("cat", 3), ("dog", 2)]


@pytest.mark.parametrize("has_moved", [True, False])
def test_a_record_without_a_checksum_needs_the_option(tmp_path, monkeypatch, has_moved):
    old, new, url = tmp_path / "old", tmp_path / "new", tmp_path / "dataset"
    with monkeypatch.context() as patch:  # as the first release recorded files on S3
        patch.setattr(contents.ChecksummingStorage, "checksum", lambda *_: None)
        patch.setattr(recording, "record_of", lambda *a, real=recording.record_of: real(*a)._replace(folder_class=None))
        append(write_shards(old, [0]), url)
    shutil.rmtree(old)
    write_shards(new, [0])
    with pytest.raises(ConflictError, match=f"no checksum.*`moved: .'{old}': '{new}'.`"):
        append(new, url)
    append(new, url, moved={str(old): str(new) if has_moved else None})
    assert_holds(url, [0] if has_moved else [0, 0])


def test_an_old_place_that_cannot_be_checked_needs_the_option(tmp_path, monkeypatch):
    url, stat = tmp_path / "dataset", os.stat
    append(write_shards(tmp_path / "old", [0]), url)
    write_shards(tmp_path / "new", [0])

    def refuse_the_old(path, *arguments, **options):
        if str(path).startswith(f"{tmp_path}/old/"):
            raise PermissionError(13, "Permission denied")
        return stat(path, *arguments, **options)

    monkeypatch.setattr(os, "stat", refuse_the_old)
    with pytest.raises(ConflictError, match=r"can't be checked.*moved"):
        append(tmp_path / "new", url)
    assert append(tmp_path / "new", url, moved={str(tmp_path / "old"): str(tmp_path / "new")}).moved == 1
    assert read_rows(url) == rows_of([0])


@pytest.mark.minio
def test_on_s3_a_bucket_can_be_renamed_and_an_etag_can_change(tmp_path, minio, compared):
    storage, url = Storage(minio.options), tmp_path / "dataset"
    old, new = minio.new_bucket(), minio.new_bucket()
    append(write_shards(old, [0, 1], minio.options, ballast=300_000), url, minio.options)
    for name in ("000.tar", "001.tar"):
        storage.write(f"{new}/{name}", storage.read(f"{old}/{name}"))
        storage.delete(f"{old}/{name}")
    assert (append(new, url, minio.options).moved, compared) == (2, [])

    backend, content = storage.backend(new), storage.read(f"{new}/000.tar")
    where, etag = {"Key": "000.tar"}, storage.stat(f"{new}/000.tar").etag
    where["UploadId"] = backend.call("create_multipart_upload", **where)["UploadId"]
    part = {"PartNumber": 1, "ETag": backend.call("upload_part", **where, PartNumber=1, Body=content)["ETag"]}
    backend.call("complete_multipart_upload", **where, MultipartUpload={"Parts": [part]})
    assert storage.stat(f"{new}/000.tar").etag != etag
    assert (append(new, url, minio.options).status, compared) == ("unchanged", [f"{new}/000.tar"])

    (tmp_path / "disk").mkdir()
    for name in ("000.tar", "001.tar"):
        (tmp_path / "disk" / name).write_bytes(storage.read(f"{new}/{name}"))
        storage.delete(f"{new}/{name}")
    assert append(tmp_path / "disk", url, minio.options).moved == 2
    assert_holds(url, [0, 1])


@pytest.mark.parametrize("pieces", [1, 3])
def test_checksums_are_taken_from_whatever_a_task_reads(pieces):
    storage, content, draw = Storage(), random.Random(0).randbytes(300_000), random.Random(pieces)
    storage.write("memory://checksummed/file", content)
    file = storage.stat("memory://checksummed/file")
    for piece in range(pieces):
        view = contents.ChecksummingStorage(storage, [(file, piece, pieces)])
        with view.open(file.url) as stream:
            for start in sorted(draw.sample(range(len(content)), 4)):
                stream.seek(start)
                assert stream.read(9000) == content[start : start + 9000]
        own = content[len(content) * piece // pieces : len(content) * (piece + 1) // pieces]
        assert view.checksum(file, piece, pieces) == checksum(own)


@pytest.mark.parametrize("on_changed", ["error", "skip"])
def test_a_copy_follows_its_original_through_a_compaction(tmp_path, on_changed):
    original, copy = tmp_path / "a", tmp_path / "b"
    for number in range(2):
        append(write_shards(tmp_path / "in", [number]), original)
    run(DatasetSource(original), None, copy, "create")
    append(write_shards(tmp_path / "in", [2]), original)
    compact(original)
    append(write_shards(tmp_path / "in", [3]), original)
    for status in ("committed", "unchanged"):
        assert run(DatasetSource(original, on_changed=on_changed), None, copy).status == status
    assert_holds(copy, range(4))
    assert append(tmp_path / "in", copy).status == "unchanged"


def test_two_subsets_of_one_dataset_can_be_merged(tmp_path):
    append(write_shards(tmp_path / "in", [0, 1]), tmp_path / "whole")
    for name, operator in {"low": "<", "high": ">="}.items():
        run(DatasetSource(tmp_path / "whole", filters=[("label", operator, 2)]), None, tmp_path / name)
        run(DatasetSource(tmp_path / name), None, tmp_path / "merged")
    assert_holds(tmp_path / "merged", [0, 1])


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 8))])
def test_any_sequence_of_moves_and_upkeep_keeps_each_row_once(tmp_path, seed):
    draw, folder, url, copy = random.Random(seed), tmp_path / "in", tmp_path / "dataset", tmp_path / "copy"
    on_disk, held, copied = [0], [0], []
    append(write_shards(folder, on_disk), url)
    for step in range(1, 25):
        action = draw.choice(
            ["add", "append", "append", "rename", "move", "link", "touch", "compact", "copy", "vacuum"]
        )
        file = draw.choice(sorted(folder.iterdir()))
        if action == "add":
            write_shards(folder, [step])
            on_disk.append(step)
        elif action == "append":
            append(folder, url)
            held = list(on_disk)
        elif action == "rename":
            file.rename(folder / f"renamed-{step}.tar")
        elif action == "move":
            folder = folder.resolve().rename(tmp_path / f"in-{step}")
        elif action == "link":
            (tmp_path / f"link-{step}").symlink_to(folder)
            folder = tmp_path / f"link-{step}"
        elif action == "touch":
            os.utime(file, (step, step))
        elif action == "compact":
            compact(url)
        elif action == "copy":
            run(DatasetSource(url), None, copy)
            copied = list(held)
        else:
            vacuum(url, retain_days=0)
        assert read_rows(url) == rows_of(held), (step, action)
        assert not copied or read_rows(copy) == rows_of(copied), (step, action)
    assert history(url)[-1].rows == 5 * len(held)
