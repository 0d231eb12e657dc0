"""The guides in docs/guides, run as they are written.

A guide's first `sh` block installs, and is only checked. Its other `sh` blocks run in order, in one shell. A `python`
block is saved under the name in its first line. A `text` block lists lines that the `sh` block before it must print,
in that order; `...` in such a line stands for any text.
"""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.support.notes import files_holding
from tests.support.services.airflow import TEST_SETTINGS, airflow_venv
from unischema import maintain, open_dataset

CHECKOUT = Path(__file__).resolve().parents[2]
GUIDES = CHECKOUT / "docs" / "guides"
END_OF_BLOCK = "-- end of block --"


def blocks_of(guide):
    return re.findall(r"^```(\w+)\n(.*?)^```", (GUIDES / guide).read_text(), re.DOTALL | re.MULTILINE)


def assert_printed(expected, output):
    lines = iter(output.splitlines())
    for wanted in expected.splitlines():
        pattern = ".*".join(map(re.escape, wanted.split("...")))
        assert any(re.fullmatch(pattern, line.strip()) for line in lines), f"No line {wanted!r} in:\n{output}"


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Follows a guide in a stand-in for a fresh clone, which is the working folder, and returns what it printed."""
    for folder in ("conf", "data", "examples"):
        shutil.copytree(CHECKOUT / folder, tmp_path / folder)
    (tmp_path / ".venv").symlink_to(sys.prefix)
    monkeypatch.chdir(tmp_path)

    def follow(guide, **variables):
        commands, expected = [], {}
        for language, code in blocks_of(guide)[1:]:
            if language == "sh":
                commands.append(f"{code}printf '\\n%s\\n' '{END_OF_BLOCK}'\n")
            elif language == "text":
                expected[len(commands) - 1] = code
            else:
                path = Path(re.match(r"# (\S+)\n", code)[1])
                commands.append(f"cat > {path} <<'END_OF_FILE'\n{code}END_OF_FILE\necho '{END_OF_BLOCK}'\n")
        environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "SPARK_CONF_DIR": str(tmp_path / "conf"),  # starts Spark sooner
            "CUDA_VISIBLE_DEVICES": "",
            **variables,
        }
        done = subprocess.run(["bash", "-ec", "".join(commands)], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
        outputs = done.stdout.split(END_OF_BLOCK)
        for number, lines in expected.items():
            assert_printed(lines, outputs[number])
        return done.stdout

    return follow


def numbers_in(output, pattern):
    return [float(each) for each in re.search(pattern, output).groups()]


@pytest.mark.parametrize("guide", sorted(path.name for path in GUIDES.glob("*.md")))
def test_a_guide_installs_extras_that_exist_and_has_a_test(guide):
    language, code = blocks_of(guide)[0]
    assert language == "sh" and "pip install -e" in code
    extras = {extra for listed in re.findall(r"\.\[(.*?)\]", code) for extra in listed.split(",")}
    assert extras <= set(tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["optional-dependencies"])
    assert f'follow("{guide}"' in Path(__file__).read_text()


@pytest.mark.slow
def test_a_first_dataset_and_model(follow):
    (accuracy,) = numbers_in(follow("first-dataset.md"), r"digits: (\S+)")
    assert accuracy > 0.85
    assert pq.read_table("output/mnist/train")["idx"].to_pylist() == list(range(5000))


@pytest.mark.torch
def test_your_own_images(follow):
    follow("your-own-images.md")
    sides = Counter((row.path.split("/")[0], row.split) for row in open_dataset("output/photos"))
    assert [(sides[name, "train"], sides[name, "val"]) for name in ("blue", "green", "red")] == [
        (96, 24),
        (48, 12),
        (16, 4),
    ]


def test_detection_and_segmentation(follow):
    matching, objects = numbers_in(follow("detection-and-segmentation.md"), r"centre of (\d+) of (\d+)")
    stored = sum(len(row.boxes) for row in open_dataset("output/shapes"))
    assert stored == sum(path.read_text().count("<object>") for path in Path("shapes/Annotations").iterdir())
    assert stored / 2 < matching == objects < stored


@pytest.mark.slow
def test_audio_video_and_text(follow):
    output = follow("audio-video-and-text.md")
    losses = [float(loss) for loss in re.findall(r"loss: (\S+)", output)]
    assert losses[-1] < losses[0] / 2
    assert numbers_in(output, r"Test accuracy: (\S+)")[0] > 0.9
    plain, bucketed = numbers_in(output, r"None: (\d+)% padding\s+bucket_by=audio: (\d+)%")
    assert 25 < plain < 42 and bucketed < 5


@pytest.mark.spark
def test_spark_dataframes(follow):
    follow("spark-dataframes.md")
    rows = sorted(open_dataset("output/clicks"), key=lambda row: row.id)
    assert [(row.id, row.user_age, list(row.recent_items), row.price) for row in rows] == [
        (n, 20 + n % 50, list(range(n % 5 + 1)), n / 100 if n >= 1000 else None) for n in range(2000)
    ]


@pytest.mark.torch
def test_several_gpus(follow):
    follow("several-gpus.md")
    first, second = ([int(row) for row in Path(f"rows-{rank}.txt").read_text().split()] for rank in range(2))
    assert len(first) == len(second)
    assert sorted(first + second) == list(range(5000))


@pytest.mark.airflow
def test_airflow(follow):
    Path(".venv-airflow").symlink_to(airflow_venv())
    follow("airflow.md", PYTHONPATH=str(CHECKOUT), **TEST_SETTINGS)
    assert [each.rows for each in maintain.history("output/digits")] == [200, 600]
    assert len({row.key for row in open_dataset("output/digits")}) == 600


@pytest.mark.slow
def test_fixing_and_removing_rows(follow):
    follow("fixing-and-removing-rows.md")
    dataset = open_dataset("output/photos")
    labels = {row.path: dataset.classes["label"][row.label] for row in dataset}
    assert labels["blue/stray.jpg"] == "red"
    assert Counter(labels.values()) == {"blue": 120, "green": 59, "red": 20}
    assert max(dataset, key=lambda row: row.loss).path == "blue/stray.jpg"
    assert files_holding("output/photos", Path("photos/green/7.jpg").read_bytes()) == []
    assert files_holding("output/photos", Path("photos/green/8.jpg").read_bytes()) != []


@pytest.mark.spark
def test_from_petastorm(follow):
    follow("from-petastorm.md")
    assert sorted((row.id, row.image.mean()) for row in open_dataset("output/new")) == [(n, n) for n in range(100)]
