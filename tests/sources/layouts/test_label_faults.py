"""Labels that could be misread: each is read as its maker meant it, or the job stops."""

import io
import json
import stat
import tarfile
import wave
import zipfile

import numpy as np
import pyarrow as pa
import pytest

from tests.support.annotated import as_parquet
from tests.support.published import photo, png, voc_mask, voc_xml
from unischema.errors import DataError

PHOTOS = {f"images/{name}.jpg": photo(number) for number, name in enumerate("abc")}
IMAGE = {"dtype": "uint8", "shape": [None, None, 3], "codec": "jpeg"}
IDS = {"dtype": "int64", "shape": [None]}


def labelled(cells, header="file,label"):
    rows = (f'{name}.jpg,"{cell}"' for name, cell in zip("abc", cells, strict=True))
    return PHOTOS | {"labels.csv": "\n".join([header, *rows])}


def test_labels_with_commas_stay_whole(convert):
    done = convert(labelled(["crane, bird", "crane, machine", "crane, bird"]))
    assert list(done.named("out").values()) == ["crane, bird", "crane, machine", "crane, bird"]


@pytest.mark.parametrize("kind", ["classification", "images"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", 'file,width,label\na.jpg,32,"crane, bird"\nb.jpg,32,"crane, machine"\nc.jpg,32,"crane, bird"'),
        (
            "metadata.jsonl",
            "\n".join(
                json.dumps({"file_name": f"{n}.jpg", "label": f"crane, {k}"})
                for n, k in zip("abc", ["bird", "machine", "bird"], strict=True)
            ),
        ),
    ],
)
def test_every_source_finds_the_label(written, kind, name, content):
    rows = written(PHOTOS | {name: content}, {"type": kind, "labels": name}, label="str")
    assert [row["label"] for row in rows] == ["crane, bird", "crane, machine", "crane, bird"]


def test_one_column_whose_cells_hold_commas(convert):
    lines = ["Hello, world", "Good morning, all", "Yes, sir"]
    assert [row["text"] for row in convert({"t.csv": "\n".join(["text", *lines])}).splits["out"]] == lines


@pytest.mark.parametrize("text", ["full name\nSmith, Ann\nLee, Bo\n", "name\nSmith,Ann\nLee,Bo\n"])
def test_a_title_or_the_header_of_one_column(refusal, text):
    assert "`delimiter: tab`" in refusal({"t.csv": text})


@pytest.mark.parametrize("other", ["Hot dog", "hot-dog", "hot_dog", "hotdog", "hot dog."])
def test_classes_that_are_spelt_alike_stop_until_classes_settles_them(settle, written, other):
    files = labelled(["hot dog", other, "bun"])
    with pytest.raises(DataError, match="differ only in case, spacing or punctuation.*`classes`"):
        written(files, {"type": "images", "labels": "labels.csv"}, label="int64")
    questions, rows, classes = settle(files, classes={"hot dog": "hot dog", other: "hot dog", "bun": "bun"})
    assert "`classes`" in questions
    assert ([row["label"] for row in rows], classes) == ([0, 0, 1], {"label": {0: "hot dog", 1: "bun"}})
    both = written(
        files, {"type": "images", "labels": "labels.csv", "classes": ["bun", other, "hot dog"]}, label="int64"
    )
    assert [row["label"] for row in both] == [2, 1, 0]


@pytest.mark.parametrize("names", [["a", "A", "b"], ["C", "C++", "D"], ["+", "-", "."], ["v1.5", "v2", "v3"]])
def test_classes_that_are_not_alike(convert, names):
    assert list(convert(labelled(names)).named("out").values()) == names


@pytest.mark.parametrize(
    "files",
    [
        {"Cat/a.jpg": photo(0), "cat/b.jpg": photo(1)},
        {"1.jpg": photo(0), "1.xml": voc_xml([("Cat", (1, 1, 5, 5), 0), ("cat", (1, 1, 6, 6), 0)])},
        {"images/1.jpg": photo(0), "labels/1.txt": "0 .5 .5 1 1", "data.yaml": "train: images\nnames: [Cat, cat]"},
    ],
)
def test_alike_classes_in_any_layout(refusal, files):
    assert "'Cat' and 'cat' differ only in case" in refusal(files)


@pytest.mark.parametrize(
    ("column", "cells", "expected"),
    [
        ("label", ["16 0", "0 16", "7"], [["16", "0"], ["0", "16"], ["7"]]),
        ("Target", ["16 0", "3", "7"], [["16", "0"], ["3"], ["7"]]),
        ("label", ["['scab', 'rust']", "['rust']", "[]"], [["scab", "rust"], ["rust"], []]),
        ("labels", ["scab rust", "rust", "scab"], [["scab", "rust"], ["rust"], ["scab"]]),
        ("tags", ["sea lion|dog|", "sea lion", "dog | cat"], [["sea lion", "dog"], ["sea lion"], ["dog", "cat"]]),
        ("label", ["cat, dog", "dog, cat", "eel"], [["cat", "dog"], ["dog", "cat"], ["eel"]]),
    ],
)
def test_several_labels_in_a_cell(convert, column, cells, expected):
    done = convert(labelled(cells, f"file,{column}"))
    names = done.classes[field := column.lower()]
    assert [[names[each] for each in row[field].tolist()] for row in done.splits["out"]] == expected
    assert set(names.values()) == {name for held in expected for name in held}


@pytest.mark.parametrize(
    "cells", [["16 0", "0 16", "7"], ["['scab']", "['rust']", "[]"], ["Car 0 3 1 20 30", "Van", "Bus"]]
)
def test_a_field_of_one_class_refuses_lists_and_boxes(written, cells):
    with pytest.raises(DataError, match=r"several labels or a box.*shape \[null\]"):
        written(labelled(cells), {"type": "images", "labels": "labels.csv"}, label="int64")


@pytest.mark.parametrize(
    "beside",
    [
        {f"labels/{name}.txt": "0 20 12 8 6" for name in "abc"},
        {
            f"label_2/{name}.txt": "Car 0.00 0 -1.58 5.01 7.33 20.12 19.12 1.65 1.67 3.64 -0.65 1.71 46.70 -1.59"
            for name in "abc"
        },
        {f"gt/gt_{name}.txt": "1,2,8,2,8,9,1,9,word" for name in "abc"},
        {"ann/b.json": '{"shapes": []}'},
        {
            "annotations.xml": "<annotations>"
            + "".join(f'<image name="{n}.jpg"><box/></image>' for n in "abc")
            + "</annotations>"
        },
        {"via.json": json.dumps({f"{name}.jpg": {"regions": []} for name in "abc"})},
    ],
)
def test_labels_in_an_unknown_form_are_not_passed_over(settle, beside):
    questions, rows, _ = settle(PHOTOS | beside)
    assert min(beside) in questions and "PythonSource" in questions
    assert [sorted(row) for row in rows] == [["image", "path"]] * 3


def test_a_table_that_cannot_be_read_is_named_with_the_cause(refusal):
    message = refusal({"a.png": 1, "labels.csv": "id,label\na,café\n".encode("cp1252")})
    assert "labels.csv" in message and "cp1252" in message


@pytest.mark.parametrize("listed", ["a.jpg\nb.jpg\nc.jpg", "".join(f"{32 * 'e'}  {name}.jpg\n" for name in "abc")])
def test_a_list_of_names_or_checksums_holds_no_labels(convert, listed):
    assert "files.txt" in convert(PHOTOS | {"files.txt": listed}).text


def test_kittis_semantic_masks(convert):
    names = ["000000_10", "000001_10"]
    files = {f"training/image_2/{name}.png": photo(n, format="png") for n, name in enumerate(names)}
    for folder, value in (("instance", 1), ("semantic", 26), ("semantic_rgb", 3)):
        files |= {f"training/{folder}/{name}.png": png(voc_mask(value)) for name in names}
    done = convert(files)
    assert [np.array_equal(row["mask"], voc_mask(26)) for row in done.splits["training"]] == [True, True]
    assert "training/instance/" in done.text and "training/semantic_rgb/" in done.text


def shaded(seed, scale=1, noise=0):
    coarse = np.random.default_rng(seed).integers(30, 220, (4, 4, 3))
    pixels = np.kron(coarse, np.ones((8 * scale, 8 * scale, 1))) + np.random.default_rng(noise).integers(
        0, 30, (32 * scale, 32 * scale, 3)
    )
    return png(pixels.astype(np.uint8))


@pytest.mark.parametrize(
    ("first", "second", "other"),
    [
        ("scans/{}.png", "organs/{}.png", lambda n: png(np.pad(voc_mask(n + 1), ((4, 4), (0, 0))))),
        ("A/{}.png", "B/{}.png", lambda n: shaded(n, noise=1)),
        ("small/{}.png", "large/{}.png", lambda n: shaded(n, 2)),
        ("input/{}.png", "target/{}.png", lambda n: shaded(n + 9)),
        ("{}_rgb.png", "{}_depth.png", lambda n: png(np.full((32, 32), n, np.uint16))),
        ("x/{}.jpg", "x/{}.png", lambda n: png(np.full((32, 32), n, np.uint8))),
    ],
)
def test_pairs_are_not_taken_for_photos_in_class_folders(refusal, first, second, other):
    files = {first.format(n): shaded(n) for n in range(4)} | {second.format(n): other(n) for n in range(4)}
    assert "seem to belong together" in refusal(files)


def test_class_folders_may_hold_the_same_names(convert):
    done = convert(
        {f"{name}/{n}.png": shaded(10 * place + n) for place, name in enumerate(["left", "right"]) for n in range(4)}
    )
    assert done.classes == {"label": {0: "left", 1: "right"}}


@pytest.mark.parametrize(
    ("files", "source", "fields"),
    [
        (
            {"labels/a.txt": "0 .5 .5 1 1", "labels/new/b.txt": "0 .5 .5 1 1"},
            {"type": "yolo", "images": "images"},
            {"labels": IDS},
        ),
        (
            {"labels/a.txt": "0 .5 .5 1 1", "labels/B.jpg.txt": "0 .5 .5 1 1"},
            {"type": "yolo", "images": "images"},
            {"labels": IDS},
        ),
        (
            {"images/a.txt": "A cat", "texts/b.txt": "A dog"},
            {"type": "images", "class_level": 0},
            {"txt": {"dtype": "str", "nullable": True}},
        ),
        ({"xml/b.xml": "<a/>"}, {"type": "images", "class_level": 0}, {"label": {"dtype": "int64", "nullable": True}}),
        (
            {"masks/a.png": png(voc_mask(1)), "masks/new/b.png": png(voc_mask(1)), "all.txt": "a\nb\nc"},
            {"type": "paired", "masks": "masks", "listed": "all.txt"},
            {"mask": {"dtype": "uint8", "shape": [None, None], "codec": "png", "nullable": True}},
        ),
    ],
)
def test_a_run_leaves_no_image_unlabelled_beside_its_unread_file(written, files, source, fields):
    with pytest.raises(
        DataError, match=r"1 of the 3 samples(?s:.*)b\.jpg: it has no labels, but .*/[bB]\.\S+ has its name"
    ):
        written(PHOTOS | files, source, image=IMAGE, **fields)


def test_another_splits_label_file_of_that_name_is_not_misplaced(written):
    files = {f"{split}/images/{n}.jpg": photo(n) for split in ("train", "val") for n in (1, 2)}
    files |= {"train/labels/1.txt": "0 .5 .5 1 1", "val/labels/2.txt": "0 .5 .5 1 1"}
    rows = written(files, {"type": "yolo", "images": "train/images"}, labels=IDS)
    assert [row["labels"].tolist() for row in rows] == [[0], []]


def in_zip(contents, encoding):
    class Stored(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.encode(encoding), self.flag_bits

    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in contents.items():
            member = Stored(name)
            member.external_attr = (stat.S_IFLNK if isinstance(content, str) else stat.S_IFREG) << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return file.getvalue()


def in_tar(contents, encoding):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", encoding=encoding, format=tarfile.GNU_FORMAT) as archive:
        for name, content in contents.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


@pytest.mark.parametrize(("name", "pack"), [("pets.zip", in_zip), ("pets.tar", in_tar)])
def test_names_in_gbk(convert, written, name, pack):
    files = {name: pack({"猫/一.jpg": photo(1), "狗/二.jpg": photo(2)}, "gbk")}  # 猫's bytes are also UTF-8
    with pytest.raises(DataError, match="`encoding`"):
        written(files, {"type": "images", "url": name}, label="int64")
    done = convert(files, name, edit=lambda job: job["source"].update(encoding="gbk"))
    assert done.named("out") == {"猫/一.jpg": "猫", "狗/二.jpg": "狗"}


def test_a_zip_from_a_western_windows(convert):
    done = convert({"a.zip": in_zip({"café/1.jpg": photo(1), "Käse/2.jpg": photo(2)}, "cp437")}, "a.zip")
    assert sorted(done.classes["label"].values()) == ["Käse", "café"]


@pytest.mark.parametrize(("name", "pack"), [("pets.zip", in_zip), ("pets.tar", in_tar)])
def test_links_in_an_archive(convert, name, pack):
    links = {"dog/b.jpg": "../cat/a.jpg", "dog/c.jpg": "/etc/hostname"}
    done = convert({name: pack({"cat/a.jpg": photo(1), "dog/d.jpg": photo(2)} | links, "utf-8")}, name)
    first, linked, _ = done.splits["out"]
    assert linked["path"] == "dog/b.jpg" and np.array_equal(linked["image"], first["image"])
    assert "dog/c.jpg" in done.rejects and "link to no file" in done.rejects


def samples(seed):
    return (np.frombuffer(np.random.default_rng(seed).bytes(64), "<i2") / 32768).tolist()


def sound(seed):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, 8000, 0, "NONE", ""))
        writer.writeframes(np.random.default_rng(seed).bytes(64))
    return file.getvalue()


@pytest.mark.parametrize(
    ("table", "folder", "text", "target"),
    [
        ("t.csv", "", "path,sentence\na.wav,One\nb.wav,Two", ""),
        ("t.csv", "wavs/", "path,sentence\nwavs/a.wav,One\nwavs/b.wav,Two", "t.csv"),
        ("validated.tsv", "clips/", "path\tsentence\na.wav\tOne\nb.wav\tTwo", ""),
        ("meta/all.csv", "audio/", "path,sentence\na.wav,One\nb.wav,Two", ""),
        ("metadata.csv", "wavs/", "path|sentence\na|One\nb|Two", ""),
        (
            "metadata.jsonl",
            "",
            '{"file_name": "a.wav", "sentence": "One"}\n{"file_name": "b.wav", "sentence": "Two"}',
            "",
        ),
    ],
)
def test_a_table_that_names_sounds(convert, table, folder, text, target):
    done = convert({table: text, f"{folder}a.wav": sound(1), f"{folder}b.wav": sound(2)}, target)
    rows = [(row["audio"].tolist(), row["sentence"]) for row in done.splits["out"]]
    assert rows == [(samples(1), "One"), (samples(2), "Two")]


def test_a_table_that_names_photos_and_their_masks(convert):
    files = {"x/1.jpg": photo(1), "y/one.png": png(voc_mask(4)), "x/2.jpg": photo(2), "y/two.png": png(voc_mask(5))}
    done = convert(files | {"t.csv": "photo_path,mask_path,age\nx/1.jpg,y/one.png,7\nx/2.jpg,y/two.png,9"})
    assert [(row["mask"][5, 7], row["age"], row["photo_path"]) for row in done.splits["out"]] == [
        (4, 7, "x/1.jpg"),
        (5, 9, "x/2.jpg"),
    ]
    assert done.job["source"]["fields"]["mask"]["follows"] == "image"


def test_an_image_folder_with_metadata_in_parquet(convert):
    rows = pa.table(
        {"file_name": ["images/a.jpg", "images/b.jpg", "images/c.jpg"], "text": ["007", "B", "C"], "n": [1, 2, None]}
    )
    done = convert(PHOTOS | {"metadata.parquet": as_parquet(rows)})
    assert [(row["text"], row["n"]) for row in done.splits["out"]] == [("007", 1), ("B", 2), ("C", None)]


@pytest.mark.parametrize(
    "metadata",
    [
        {"metadata.jsonl": '{"before_file_name": "images/a.jpg", "after_file_name": "images/b.jpg"}'},
        {"metadata.csv": "before_file_name,after_file_name\nimages/a.jpg,images/b.jpg"},
    ],
)
def test_an_image_folder_whose_keys_all_end_in_file_name(convert, metadata):
    (row,) = convert(
        {"images/a.jpg": photo(1, format="png"), "images/b.jpg": photo(2, format="png")} | metadata
    ).splits["out"]
    assert sorted(row) == ["after", "before", "path"]
    assert [png(row["before"]), png(row["after"])] == [photo(1, format="png"), photo(2, format="png")]


def test_heic_photos(convert):
    heif = pytest.importorskip("pillow_heif")
    from PIL import Image

    shown, file, exif = np.zeros((64, 96, 3), np.uint8), io.BytesIO(), Image.Exif()
    shown[:32, :32], exif[0x0112] = (250, 10, 10), 6
    heif.from_pillow(Image.fromarray(np.rot90(shown))).save(file, quality=95, exif=exif.tobytes())
    done = convert({"cat/a.HEIC": file.getvalue(), "dog/b.heic": file.getvalue()})
    for row in done.splits["out"]:
        assert row["image"].shape == shown.shape and np.abs(row["image"].astype(int) - shown).mean() < 4


def test_a_licence_that_credits_each_photo_holds_no_labels(convert):
    files = {
        "daisy/a.jpg": photo(0),
        "rose/b.jpg": photo(1),
        "LICENSE.txt": "daisy/a.jpg CC-BY by A\nrose/b.jpg CC-BY by B",
    }
    assert convert(files).named("out") == {"daisy/a.jpg": "daisy", "rose/b.jpg": "rose"}


def test_words_that_recur_in_class_names_are_not_several_labels(convert):
    cells = ["apple", "pear", "ripe apple", "ripe pear"]
    files = {f"{n}.jpg": photo(n) for n in range(4)} | {
        "t.csv": "file,label\n" + "\n".join(f"{n}.jpg,{c}" for n, c in enumerate(cells))
    }
    assert list(convert(files).named("out").values()) == cells


def test_a_table_with_several_rows_for_each_image_loses_none(convert):
    rows = [(f"images/{name}.jpg", f"{name} {n}") for name in "abc" for n in range(2)]
    done = convert(PHOTOS | {"captions.csv": "\n".join(map(",".join, [("file", "caption"), *rows]))})
    assert [(row["file"], row["caption"]) for row in done.splits["out"]] == rows


def test_a_table_of_sounds_without_a_header(convert):
    done = convert({"metadata.csv": "a|One, two\nb|Three, four", "wavs/a.wav": sound(1), "wavs/b.wav": sound(2)})
    assert [(row["audio"].tolist(), row["column_2"]) for row in done.splits["out"]] == [
        (samples(1), "One, two"),
        (samples(2), "Three, four"),
    ]


def test_a_folder_for_each_pair(refusal):
    files = {
        f"{n}/{side}.png": shaded(n, noise=noise) for n in range(4) for noise, side in enumerate(["clean", "noisy"])
    }
    assert "seem to belong together" in refusal(files)


def test_pairs_are_found_among_more_images_than_are_compared(refusal, monkeypatch):
    monkeypatch.setattr("unischema.propose.plain_photos._MOST_IMAGES", 8)
    files = {f"{side}/{n}.png": shaded(n, noise=noise) for n in range(30) for noise, side in enumerate("AB")}
    assert "seem to belong together" in refusal(files)
