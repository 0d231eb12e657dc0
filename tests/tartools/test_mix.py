import io
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.tars import numbered, read_by_others, read_by_webdataset, write_tar


@pytest.fixture
def mix(run):
    def mix(text, flags="", code=0):
        Path("mix.yaml").write_text(text)
        said = run(f"mix mix.yaml -o out.tar {flags}", code=code).stderr
        return said if code else read_by_webdataset("out.tar")

    return mix


def test_weights_and_probability(mix):
    for name in "abc":
        write_tar(f"{name}.tar", numbered(400, prefix=name))
    text = "sources: [{shards: a.tar, weight: 3}, {shards: b.tar}, {shards: c.tar, weight: 2, probability: 0.5}]"
    samples = mix(text)
    shares = Counter(key[0] for key, _ in samples)
    assert [sample for sample in samples if sample[0][0] == "a"] == numbered(400, prefix="a")
    assert 100 < shares["b"] < 170 and 100 < shares["c"] < 170
    assert mix(text, "--skip 5 -c 20") == samples[5:20] != mix(text, "--skip 5 -c 20 --seed 1")


def test_drain_nstreams_and_shuffle_lose_nothing(mix):
    for number in range(3):
        write_tar(f"s{number}.tar", numbered(7, start=10 + 7 * number))
    text = """
        shuffle: 5
        sources:
          - shards: in.tar
            weight: 50
          - shards: "s{0..3}.tar"
            allow_missing: yes
            nstreams: 2
            shuffle: 3
    """
    assert len(mix(text)) < 31
    assert sorted(mix(text, "--drain")) == sorted(read_by_others("out.tar")) == numbered(31)
    assert mix(text, "--drain --shuffle 0") != mix(text, "--drain")
    interleaved = mix("sources: [{shards: 's{0..1}.tar', nstreams: 2}]")
    assert interleaved != sorted(interleaved) == numbered(14, start=10)


def test_nrepeats(mix):
    assert mix("sources: [{shards: in.tar, nrepeats: 3}]") == numbered(10) * 3


@pytest.mark.parametrize("rename", ["{txt: caption, cls: ''}", "[{from: TXT, to: caption}, {from: cls, to: ''}]"])
def test_rename(mix, rename):
    assert mix(f"sources: [{{shards: in.tar, rename: {rename}}}]", "-c 1") == [("0000", {"caption": b"text 0"})]


def test_a_rename_that_matches_nothing_is_reported(run):
    Path("mix.yaml").write_text("sources: [{shards: in.tar, rename: {text: caption, cls: label}}]")
    said = run("mix mix.yaml -o out.tar").stderr
    assert "has a field 'text' to convert or rename" in said and "cls" not in said


def test_convert(mix):
    pixels = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    page, clear = io.BytesIO(), io.BytesIO()
    Image.fromarray(pixels).save(page, "bmp")
    Image.new("RGBA", (8, 8)).save(clear, "png")
    write_tar("x.tar", [("a", {"page.bmp": page.getvalue(), "logo.png": clear.getvalue()}), ("b", {"txt": b"1"})])
    converted, other = mix("sources: [{shards: x.tar, convert: [{from: page.bmp, to: png}, {logo.png: logo.jpg}]}]")
    images = {name: Image.open(io.BytesIO(data)) for name, data in converted[1].items()}
    assert {name: image.format for name, image in images.items()} == {"png": "PNG", "logo.jpg": "JPEG"}
    np.testing.assert_array_equal(images["png"], pixels)
    assert np.all(np.asarray(images["logo.jpg"]) == 255)
    assert other == ("b", {"txt": b"1"})


@pytest.mark.parametrize(
    ("source", "code", "said"),
    [
        ("shards: in.tar, wieght: 1", 2, "Did you mean 'weight'"),
        ("weight: 1", 2, "`shards` must be"),
        ("shards: in.tar, weight: 0", 2, "every weight is 0"),
        ("shards: in.tar, probability: 1.5", 2, "from 0 to 1"),
        ("shards: in.tar, nrepeats: many", 2, "nrepeats must be"),
        ("shards: in.tar, convert: {txt: wav}", 2, "can't convert to 'wav'"),
        ("shards: in.tar, rename: {txt: }", 2, '"" to delete'),
        ("shards: gone.tar", 2, "gone.tar"),
        ("shards: in.tar, convert: {txt: png}", 3, "sample '0000': its 'txt' can't be converted"),
        ("shards: in.tar, rename: {txt: cls}", 3, "two fields 'cls'"),
    ],
)
def test_faults(mix, source, code, said):
    assert said in mix(f"sources: [{{{source}}}]", code=code)
    assert not Path("out.tar").exists()
