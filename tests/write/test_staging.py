"""What failed jobs leave, what reuses it, and what upkeep may and may not delete."""

import json
import os
import resource
import shutil
from pathlib import Path
from unittest import mock

import pytest

from tests.support.datasets import RowsSource, stored_columns, write_dataset
from tests.support.launch import UNISCHEMA, launch
from tests.support.shards import read_rows, rows_of, run_job, write_shards
from unischema import Unischema, UnischemaField, make_reader, materialize, open_dataset
from unischema.cli.main import main
from unischema.dataset.checksums import checksum
from unischema.errors import CorruptDatasetError, DataError
from unischema.maintain import history, tag, vacuum, verify
from unischema.sources import DatasetSource
from unischema.write import compact
from unischema.write.stage import Staged
from unischema.write.task.tasks import WriteTask

NUMBERS = Unischema("Numbers", [UnischemaField("x", int)])


def append(url, groups):
    return materialize(RowsSource(groups), NUMBERS, url, mode="append", engine="local", workers=1)


def staged_parts(url):
    return list(Path(url).glob("_staging/*/*.part"))


def test_appends_that_one_bad_sample_blocks_stage_each_input_once(tmp_path, monkeypatch):
    written, write = [], WriteTask.__call__
    monkeypatch.setattr(WriteTask, "__call__", lambda s, work: written.append(work[1].inputs[0].id) or write(s, work))
    groups = {"first": [{"x": 0}]}
    append(tmp_path, groups)
    groups["bad"] = [{"x": 1}, {"x": "one"}]
    for night in range(2, 8):
        groups[f"night {night}"] = [{"x": night}]
        with pytest.raises(DataError, match="nothing was committed"):
            append(tmp_path, groups)
        assert vacuum(tmp_path, retain_days=0).files == []
        assert len(staged_parts(tmp_path)) == night
    append(tmp_path, groups | {"bad": [{"x": 1}]})
    assert open_dataset(tmp_path)[:].x.tolist() == list(range(8))
    assert [name for name in written if name != "bad"] == [name for name in groups if name != "bad"]
    assert len(staged_parts(tmp_path)) == 1
    vacuum(tmp_path)
    assert not (tmp_path / "_staging").exists()


def test_vacuum_spares_a_running_job_that_others_have_overtaken(tmp_path, monkeypatch):
    append(tmp_path, {"first": [{"x": 0}]})
    write = WriteTask.__call__

    def write_and_be_overtaken(task, work):
        receipt = write(task, work)
        if work[1].inputs[0].id == "slow":
            append(tmp_path, {"quick": [{"x": 1}]})
            vacuum(tmp_path, retain_days=0)
        return receipt

    monkeypatch.setattr(WriteTask, "__call__", write_and_be_overtaken)
    append(tmp_path, {"slow": [{"x": 2}]})
    assert open_dataset(tmp_path)[:].x.tolist() == [0, 1, 2]
    assert verify(tmp_path).ok


def test_a_job_runs_in_a_folder_that_holds_only_what_a_failed_one_left(tmp_path):
    with pytest.raises(DataError):
        append(tmp_path / "out", {"a": [{"x": 1}, {"x": "one"}]})
    assert staged_parts(tmp_path / "out")
    source = write_dataset(tmp_path / "in", NUMBERS, {"x": [5]})
    materialize(DatasetSource(source), None, tmp_path / "out", engine="local", workers=1)
    assert stored_columns(tmp_path / "out") == {"x": [5]}


def test_splits_are_written_below_a_folder_in_which_a_job_failed(tmp_path):
    with pytest.raises(DataError):
        append(tmp_path / "out", {"a": [{"x": 1}, {"x": "one"}]})
    write_dataset(tmp_path / "in/a", NUMBERS, {"x": [5]})
    source = DatasetSource(tmp_path / "in", splits={"train": "a"})
    materialize(source, None, tmp_path / "out", engine="local", workers=1)
    assert stored_columns(tmp_path / "out/train") == {"x": [5]}


def test_compact_merges_only_neighbouring_small_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(compact, "_SMALL_BYTES", 2000)
    sizes, first = [1, 1, 3000, 1, 3000, 1, 1, 1], 0
    for size in sizes:
        append(tmp_path, {str(first): [{"x": x} for x in range(first, first + size)]})
        first += size
    before = {file.name for file in tmp_path.glob("*.parquet")}
    for _ in range(2):
        assert main(["compact", str(tmp_path), "--engine", "local", "--workers", "1"]) == 0
    assert (history(tmp_path)[-1].version, history(tmp_path)[-1].parts, history(tmp_path)[-1].written) == (9, 5, 5)
    assert len(before & {file.name for file in tmp_path.glob("*.parquet")}) == 3
    assert open_dataset(tmp_path)[:].x.tolist() == list(range(sum(sizes)))


def test_vacuum_keeps_the_users_own_files_and_says_what_tags_hold(tmp_path, capsys):

    write_dataset(tmp_path, NUMBERS, {"x": [1]})
    tag(tmp_path, "paper")
    write_dataset(tmp_path, NUMBERS, {"x": [2]}, mode="overwrite")
    notes = [tmp_path / folder / "notes.txt" for folder in ("_rejects", "_staging", "_manifests", "_index")]
    for note in notes:
        note.parent.mkdir(exist_ok=True)
        note.write_text("mine")
        os.utime(note, (0, 0))
    (retired,) = (tmp_path / "_retired").iterdir()
    assert main(["vacuum", str(tmp_path), "--retain-days", "0"]) == 0
    assert f"Kept {retired.stat().st_size} B of old parts for the tag paper" in capsys.readouterr().out
    assert vacuum(tmp_path).kept_as_recent == retired.stat().st_size
    assert all(note.exists() for note in notes)


def forge(url, change):
    """Change the manifest, and give it a good checksum."""
    path = Path(url, "_manifests/00000001.json")
    stored = json.loads(path.read_text())
    del stored["checksum"]
    change(stored)
    body = json.dumps(stored, separators=(",", ":")).encode()[:-1]
    path.write_bytes(body + b',"checksum":"%s"}\n' % checksum(body).encode())


ABSURD = {
    "rows": [[10**15], [2**31 - 1], [10**8], [-3], [0], [2], [4], [1.5], ["3"], [], [3, 3], [True]],
    "bytes": [[10**15], [-1], [None]],
    "size": [10**30, 10**12, -1, 0],
    "footer_size": [10**12, -1, 0, "8"],
}


@pytest.mark.parametrize(("key", "value"), [(key, value) for key, values in ABSURD.items() for value in values])
def test_absurd_counts_under_a_good_checksum_are_damage(tmp_path, key, value):
    url = write_dataset(tmp_path, NUMBERS, {"x": [1, 2, 3]})
    forge(url, lambda stored: stored["parts"][0].update({key: value}))
    with pytest.raises(CorruptDatasetError):
        list(make_reader(url))


@pytest.mark.parametrize(
    "change", [{"parts": []}, {"version": 7}, {"ledger": [{"file": "a", "offset": 0, "size": 10**13, "checksum": ""}]}]
)
def test_other_absurd_manifests(tmp_path, change):
    forge(write_dataset(tmp_path, NUMBERS, {"x": [1]}), lambda stored: stored.update(change))
    with pytest.raises(CorruptDatasetError, match=r"00000001\.json"):
        make_reader(tmp_path)


@pytest.mark.parametrize("call", [make_reader, history, verify, vacuum])
def test_a_stray_manifest_is_named(tmp_path, call):
    write_dataset(tmp_path, NUMBERS, {"x": [1]})
    shutil.copy(tmp_path / "_manifests/00000001.json", tmp_path / "_manifests/99999999.json")
    with pytest.raises(CorruptDatasetError, match=r"99999999\.json.*move it away"):
        call(tmp_path)


@pytest.mark.slow
def test_an_absurd_count_is_refused_within_a_cap_on_memory_and_time(tmp_path):

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    forge(write_dataset(tmp_path, NUMBERS, {"x": [1]}), lambda stored: stored["parts"][0].update(rows=[2**31 - 1]))
    with launch(UNISCHEMA, "bench", tmp_path, preexec_fn=cap) as process:
        assert process.wait(120) == CorruptDatasetError.exit_code


@pytest.mark.parametrize("first", [[], [9]], ids=["new", "existing"])
@pytest.mark.parametrize("shuffle_seed", [None, 1])
def test_an_append_survives_the_commit_of_a_job_whose_tasks_it_reused(tmp_path, monkeypatch, first, shuffle_seed):
    shards = write_shards(tmp_path, range(10))
    url, finish_parts = str(tmp_path / "dataset"), Staged.finish_parts

    def append(numbers):
        return run_job(shards, numbers, url, "append", shuffle_seed=shuffle_seed).status

    def after_the_other_job(staged, engine):
        monkeypatch.undo()
        assert append([0, 1, 2]) == "committed"
        finish_parts(staged, engine)

    if first:
        append(first)
    with mock.patch.object(Staged, "finish_parts", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        append([0, 1, 2])
    monkeypatch.setattr(Staged, "finish_parts", after_the_other_job)
    assert append([1, 2, 3]) == "committed"
    assert read_rows(url) == rows_of([0, 1, 2, 3, *first])
