"""Sound and video fields, against decoding each whole file with the library and slicing it."""

import struct
import tracemalloc

import numpy as np
import pytest

from tests.support.images import saved
from tests.support.media import AUDIO, VIDEO, all_frames, all_samples, sound_file, tone, video_file
from unischema import Clip, RandomResizedCrop, Resize, maintain, make_dataset, make_reader, materialize, open_dataset
from unischema.dataset.version_table import VersionTable
from unischema.errors import DataError, UsageError

LOCAL = {"engine": "local", "workers": 1}
EVEN = np.arange(40) * 40
UNEVEN = np.cumsum([0, *np.random.default_rng(0).integers(10, 120, 39)])


def write(url, name, files, field=None, **options):
    fields = {"id": "int64", name: field or {"audio": AUDIO, "video": VIDEO}[name]}
    materialize([{"id": n, name: file} for n, file in enumerate(files)], {"fields": fields}, url, **LOCAL, **options)
    return url


def place_of(piece, whole):
    """Where a piece lies in the whole, bit for bit."""
    starts = np.flatnonzero((whole == piece[0]).reshape(len(whole), -1).all(axis=1))
    return next(at for at in starts.tolist() if np.array_equal(whole[at : at + len(piece)], piece))


@pytest.mark.parametrize(
    ("extension", "rate", "channels"),
    [
        ("wav", 44100, 2),
        ("flac", 16000, 1),
        ("flac", 8000, 1),
        ("mp3", 22050, 1),
        ("ogg", 48000, 2),
        ("opus", 48000, 1),
        ("m4a", 44100, 1),
    ],
)
def test_a_clip_is_a_slice_of_the_whole_sound(tmp_path, extension, rate, channels):
    content = sound_file(tone(3, rate=rate, channels=channels), extension, rate)
    url, whole = write(tmp_path, "audio", [content] * 4), all_samples(content)
    assert open_dataset(url, decode=False)[0].audio == content
    np.testing.assert_array_equal(open_dataset(url)[0].audio, whole)
    for start, place in (("first", 0), ("middle", (len(whole) - 8000) // 2)):
        np.testing.assert_array_equal(open_dataset(url, clip=Clip(0.5, start=start))[0].audio, whole[place:][:8000])
    with make_reader(url, clip=Clip(seconds=0.5), seed=0, num_epochs=2, batch_size=4) as reader:
        assert len({place_of(clip, whole) for batch in reader for clip in batch.audio}) == 8


def test_real_recordings(tmp_path, shared_data):
    files = [
        path.read_bytes()
        for path in sorted(shared_data.glob("formats/**/*"))
        if path.suffix in (".wav", ".flac", ".ogg")
    ]
    film = next(shared_data.glob("formats/**/small.mp4")).read_bytes()
    assert len(files) > 3
    for row, content in zip(open_dataset(write(tmp_path / "a", "audio", files)), files, strict=True):
        np.testing.assert_array_equal(row.audio, all_samples(content))
    clip = open_dataset(write(tmp_path / "v", "video", [film]), clip=Clip(frames=4, start="middle"))[0].video
    frames = all_frames(film)
    np.testing.assert_array_equal(clip, frames[(len(frames) - 4) // 2 :][:4])


def test_channels_nulls_and_short_rows(tmp_path):
    stereo, mono = tone(0.5, channels=2), tone(0.25)
    url = write(
        tmp_path, "audio", [stereo, sound_file(mono, "wav"), None], AUDIO | {"shape": [None, 2], "nullable": True}
    )
    batch = open_dataset(url, clip={"audio": Clip(0.5)})[:]
    assert (batch.audio.shape, batch.audio_length.tolist()) == ((3, 8000, 2), [8000, 4000, 0])
    np.testing.assert_array_equal(batch.audio[0], stereo)
    np.testing.assert_allclose(batch.audio[1], np.pad(mono.repeat(2, axis=1), [(0, 4000), (0, 0)]), atol=1e-4)
    assert batch.audio.mask[2].all()
    assert open_dataset(url, clip=Clip(1)).take([1], ["audio_length"]) == ([4000],)


@pytest.mark.parametrize(("extension", "times"), [("mp4", EVEN), ("mp4", UNEVEN), ("webm", UNEVEN), ("mkv", EVEN)])
def test_a_clip_has_the_frames_that_are_shown_at_its_instants(tmp_path, extension, times):
    content = video_file(times, extension)
    url, whole = write(tmp_path, "video", [content] * 6), all_frames(content)
    np.testing.assert_array_equal(open_dataset(url)[0].video, whole)
    starts = set()
    for clip in next(make_reader(url, clip=Clip(frames=5, fps=8), seed=0, batch_size=6)).video:
        starts.add(first := place_of(clip[:1], whole))
        shown = np.searchsorted(times, times[first] + 125 * np.arange(5), "right") - 1
        np.testing.assert_array_equal(clip, whole[shown])
    assert len(starts) > 2
    padded = open_dataset(url, clip=Clip(frames=45))[0]
    np.testing.assert_array_equal(padded.video, np.concatenate([whole, np.zeros_like(whole[:5])]))
    assert padded.video_length == 40
    np.testing.assert_array_equal(open_dataset(url, clip=Clip(0.5, start="first"))[0].video, whole[times < 500])


def test_frames_are_upright_and_share_one_window(tmp_path):
    content = video_file(EVEN[:4], size=(32, 8), rotation=90)
    url, upright = write(tmp_path / "turned", "video", [content]), np.rot90(all_frames(content), axes=(1, 2))
    np.testing.assert_array_equal(open_dataset(url)[0].video, upright)
    image = {"dtype": "uint8", "shape": [None, None, 3], "codec": "png"}
    rows = [{"video": content, "first": upright[0], "last": upright[3]}] * 8
    materialize(rows, {"fields": {"video": VIDEO, "first": image, "last": image}}, tmp_path / "both", **LOCAL)
    batch = next(
        make_reader(tmp_path / "both", clip=Clip(frames=4), image_size=RandomResizedCrop(16, flip=True), seed=0)
    )
    np.testing.assert_array_equal(batch.video[:, 0], batch.first)
    np.testing.assert_array_equal(batch.video[:, 3], batch.last)
    assert len({each.tobytes() for each in batch.video}) > 2


FLAC, WAV = sound_file(tone(1)), sound_file(tone(1), "wav")
WEBM, MP4 = video_file(EVEN, "webm"), video_file(EVEN)
BAD_FILES = [
    ("audio", b"<!DOCTYPE html><title>404</title>", "HTML"),
    ("audio", b"", "it is empty"),
    ("audio", saved(np.zeros((4, 4), np.uint8), "png"), "PNG image"),
    ("audio", FLAC[:-2000], "can't be read as sound"),
    ("audio", WAV[:-2000], "cut short"),
    ("audio", sound_file(tone(2), "ogg")[:-100], "can't be read as sound"),
    ("audio", sound_file(tone(2), "mp3")[:-2000], "ends at sample"),
    ("audio", FLAC[:21] + bytes([FLAC[21] | 15]) + b"\xff" * 4 + FLAC[26:], "over 24 hours"),
    ("audio", WAV[:24] + struct.pack("<I", 1) + WAV[28:], "at 1 Hz"),
    ("audio", MP4, "no sound track"),
    ("video", FLAC, "its format is FLAC"),
    ("video", MP4[: len(MP4) // 2], "can't be read as video"),
    ("video", WEBM[:-300], "cut short"),
    (
        "video",
        WEBM.replace(b"\xb0\x81\x30\xba\x81\x20", b"\xb0\x84\x7f\xff\xff\xff"),
        "can't be read as video|no video stream",
    ),
]


@pytest.mark.parametrize(("name", "content", "message"), BAD_FILES, ids=range(len(BAD_FILES)))
def test_a_false_or_cut_file_is_a_reject_that_says_what_it_is(tmp_path, name, content, message):
    tracemalloc.start()
    with pytest.raises(DataError, match=message):
        write(tmp_path, name, [content])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 64 << 20


def test_a_clip_of_a_long_file_fetches_and_checks_only_its_blocks(tmp_path, monkeypatch):
    content = sound_file(tone(150), "wav")
    url, fetched, real = write(tmp_path, "audio", [content]), [], VersionTable.read_bytes
    monkeypatch.setattr(VersionTable, "read_bytes", lambda *call: fetched.append(call[3] - call[2]) or real(*call))
    with make_reader(url, schema_fields=["audio"], clip=Clip(1, start="middle")) as reader:
        np.testing.assert_array_equal(next(reader).audio[0], all_samples(content)[1192000:][:16000])
    assert 0 < sum(fetched) < len(content) / 8
    (part,) = url.glob("*.parquet")
    damaged = bytearray(part.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    part.write_bytes(damaged)
    assert open_dataset(url, clip=Clip(1, start="first"))[0].audio_length == 16000
    with pytest.raises(DataError, match="checksum"):
        open_dataset(url, clip=Clip(1, start="middle"))[0]


@pytest.mark.parametrize("pool", ["dummy", "thread", "process"])
def test_clips_resume_exactly_in_every_pool(tmp_path, pool):
    rows = [{"audio": sound_file(tone(1, 200 + 50 * n)), "video": video_file(EVEN[: 10 + n])} for n in range(6)]
    materialize(rows, {"fields": {"audio": AUDIO, "video": VIDEO}}, tmp_path, **LOCAL)
    options = {"clip": Clip(frames=2, fps=10), "image_size": 16, "batch_size": 2, "num_epochs": 2}
    with make_reader(tmp_path, seed=3, **options) as reader:
        next(reader)
        state, rest = reader.state_dict(), [next(reader) for _ in range(5)]
    with make_reader(tmp_path, state=state, reader_pool_type=pool, workers_count=1, **options) as resumed:
        np.testing.assert_equal(list(map(tuple, resumed)), list(map(tuple, rest)))


@pytest.mark.parametrize("framework", ["tensorflow", pytest.param("torch", marks=pytest.mark.torch)])
def test_clips_and_truncated_rows_reach_the_frameworks(tmp_path, framework):
    from unischema import make_data_loader

    rows = [{"audio": tone(n / 10)[:, 0], "video": MP4, "tokens": list(range(n))} for n in (2, 5)]
    materialize(
        rows,
        {"fields": {"audio": AUDIO, "video": VIDEO, "tokens": {"dtype": "int64", "shape": [None]}}},
        tmp_path,
        **LOCAL,
    )
    adapter = make_dataset if framework == "tensorflow" else make_data_loader
    with make_reader(tmp_path, clip={"video": Clip(frames=3)}, image_size=16, batch_size=2, shuffle=False) as reader:
        (batch,) = adapter(reader, variable_shapes="padded", pad_to={"audio": 4000, "tokens": 3}, truncate=True)
    batch = batch if isinstance(batch, dict) else batch._asdict()
    assert (tuple(batch["video"].shape), np.asarray(batch["tokens"]).tolist()) == (
        (2, 3, 16, 16, 3),
        [[0, 1, 0], [0, 1, 2]],
    )
    np.testing.assert_array_equal(batch["audio"], [np.pad(rows[0]["audio"], (0, 800)), rows[1]["audio"][:4000]])


def test_info_preview_export_and_edits(tmp_path, run):
    url = write(tmp_path / "set", "audio", [sound_file(tone(9), "wav"), sound_file(tone(9), "flac"), FLAC])
    maintain.delete(url, where="id = 2", **LOCAL)
    assert run("info", url, "--json")["hours"] == {"audio": 0.005}
    assert maintain.verify(url, deep=True).ok
    assert (np.array(open_dataset(url).preview(1)) == (110, 190, 255)).all(axis=2).mean() > 0.2
    assert (np.array(open_dataset(write(tmp_path / "film", "video", [MP4])).preview(1)) > 240).all(axis=2).any()
    run("export", url, "-o", tmp_path / "out.tar", "--job-file", tmp_path / "job.yaml")
    assert b"000000001.audio.flac" in (tmp_path / "out.tar").read_bytes()
    run("materialize", tmp_path / "job.yaml", "--engine", "local", "--workers", 1)
    assert list(map(tuple, open_dataset(tmp_path / "from-shards", decode=False))) == list(
        map(tuple, open_dataset(url, decode=False))
    )


def test_options_that_apply_to_nothing_are_refused(tmp_path):
    url = write(tmp_path, "audio", [FLAC])
    for options in (
        {"clip": Clip(frames=2)},
        {"clip": 2},
        {"clip": {"id": Clip(1)}},
        {"clip": Clip(1), "decode": False},
        {"image_size": 8},
        {"bucket_by": "audio"},
    ):
        with pytest.raises(UsageError):
            make_reader(url, **options)


def test_sounds_of_similar_length_share_a_batch(tmp_path, monkeypatch):
    url = write(tmp_path, "audio", [tone(n / 100)[:, 0] for n in np.random.default_rng(0).integers(5, 75, 160)])
    monkeypatch.setattr("soundfile.SoundFile", None)  # the lengths must come from the index
    with make_reader(url, schema_fields=["id"], batch_size=8, bucket_by="audio", seed=0) as reader:
        batches = [batch.id for batch in reader]
    lengths = np.random.default_rng(0).integers(5, 75, 160)[np.array(batches)]
    assert lengths.sum() / (8 * lengths.max(axis=1).sum()) > 0.9


def test_several_views_are_each_what_one_view_would_be(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)
    image = {"dtype": "uint8", "shape": [None, None, 3], "codec": "jpeg"}
    url = write(tmp_path, "image", [saved(pixels, "jpeg")] * 4, image)
    crop = RandomResizedCrop(16)
    views = next(make_reader(url, image_size={"image": [crop, crop, Resize(8)]}, seed=1))
    assert views._fields == ("id", "image_0", "image_1", "image_2")
    np.testing.assert_array_equal(views.image_0, next(make_reader(url, image_size=crop, seed=1)).image)
    np.testing.assert_array_equal(views.image_2, next(make_reader(url, image_size=8, seed=1)).image)
    assert len({each.tobytes() for each in (*views.image_0, *views.image_1)}) == 8
    assert open_dataset(url, image_size=[crop, Resize(8)]).take([0], ["image_1"]).image_1.shape == (1, 8, 8, 3)


def test_a_video_whose_tags_are_not_utf_8_is_read(tmp_path):
    content = video_file(EVEN).replace(b"VideoHandler", "Vidéo à Noël".encode("cp1252"))
    assert b"No\xebl" in content
    frames = open_dataset(write(tmp_path, "video", [content]))[0].video
    np.testing.assert_array_equal(frames, all_frames(video_file(EVEN)))
