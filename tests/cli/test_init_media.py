"""`init` on the usual layouts of speech and video. Each proposed job is run, and must store every file as it is."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.media import sound_file, tone, video_file
from unischema import open_dataset
from unischema.tar import TarWriter

SOUNDS = [sound_file(tone(0.3, 200 + 50 * n), ("flac", "wav")[n % 2]) for n in range(4)]
FILMS = [video_file(range(0, 200 + 40 * n, 40)) for n in range(4)]


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def tars(folder):
    with TarWriter(folder / "shard-000.tar") as writer:
        for n, sound in enumerate(SOUNDS):
            writer.write({"__key__": f"k{n}", ("flac", "wav")[n % 2]: sound, "txt": f"words {n}"})
    return "audio", SOUNDS, "txt", [f"words {n}" for n in range(4)]


def class_folders(folder):
    put(folder, {f"{('no', 'yes')[n // 2]}/{n}.{('flac', 'wav')[n % 2]}": each for n, each in enumerate(SOUNDS)})
    return "audio", SOUNDS, "label", [0, 0, 1, 1]


def video_folders(folder):
    put(folder, {f"{('jump', 'run')[n // 2]}/{n}.mp4": each for n, each in enumerate(FILMS)})
    return "video", FILMS, "label", [0, 0, 1, 1]


def common_voice(folder):
    sounds = [sound_file(tone(0.3, 200 + 50 * n), "mp3") for n in range(4)]
    lines = "".join(f"c{n}\tcv_{n}.mp3\tSay {n}.\n" for n in range(4))
    put(
        folder,
        {f"clips/cv_{n}.mp3": each for n, each in enumerate(sounds)}
        | {"train.tsv": f"client_id\tpath\tsentence\n{lines}"},
    )
    return "audio", sounds, "sentence", [f"Say {n}." for n in range(4)]


def librispeech(folder):
    sounds, texts = (
        [sound_file(tone(0.3, 200 + 50 * n)) for n in range(4)],
        ["IT'S ONE", "TWO", "AND THREE MORE", "FOUR"],
    )
    for chapter in range(2):
        own = {f"19-{chapter}-000{n}": n for n in (2 * chapter, 2 * chapter + 1)}
        files = {f"{name}.flac": sounds[n] for name, n in own.items()}
        files[f"19-{chapter}.trans.txt"] = "".join(f"{name} {texts[n]}\n" for name, n in own.items())
        put(folder / "LibriSpeech" / "dev-clean" / "19" / str(chapter), files)
    return "audio", sounds, "text", texts


def kinetics(folder):
    lines = "".join(f"{('jump', 'run')[n // 2]},yt{n},{n},{n + 10},train\n" for n in range(4))
    files = {f"train/yt{n}_{n:06d}_{n + 10:06d}.mp4": each for n, each in enumerate(FILMS)}
    put(folder, files | {"annotations/train.csv": f"label,youtube_id,time_start,time_end,split\n{lines}"})
    return "video", FILMS, "label", [0, 0, 1, 1]


def hugging_face(folder):
    features = {"audio": {"_type": "Audio", "sampling_rate": 8000}, "n": {"_type": "Value", "dtype": "int64"}}
    table = pa.table({"audio": [{"bytes": each, "path": None} for each in SOUNDS], "n": range(4)})
    described = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(described), folder / "data-00000-of-00001.parquet")
    return "audio", SOUNDS, "n", [0, 1, 2, 3]


@pytest.mark.parametrize(
    "layout", [tars, class_folders, video_folders, common_voice, librispeech, kinetics, hugging_face]
)
def test_the_proposed_job_stores_sound_and_video_as_such(tmp_path, run, layout):
    (tmp_path / "in").mkdir()
    name, files, other, values = layout(tmp_path / "in")
    (tmp_path / "job.yaml").write_text(run("init", tmp_path / "in"))
    result = run(
        "materialize",
        tmp_path / "job.yaml",
        "--output",
        tmp_path / "out",
        "--engine",
        "local",
        "--workers",
        1,
        "--json",
    )
    url = result["datasets"][0]["url"]
    assert open_dataset(url).schema.fields[name].stored_codec.file_format == name
    stored = open_dataset(url, decode=False)
    assert {row[name]: row[other] for row in stored} == dict(zip(files, values, strict=True))
    assert len(stored) == 4


def test_videos_that_are_all_cut_short_are_proposed_as_bytes_with_the_reason(tmp_path, run):
    put(tmp_path, {f"jump/{n}.mp4": film[: len(film) // 2] for n, film in enumerate(FILMS)})
    assert "not video, as no file that was tried can be decoded: it can't be read as video" in run("init", tmp_path)
