import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.notes import nightly


@pytest.fixture(autouse=True)
def no_syncing(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture
def notes(tmp_path):
    """Three days' shards of four rows, in three versions and parts."""
    folder, url = tmp_path / "in", tmp_path / "dataset"
    rows = nightly(folder, url, range(3))
    return SimpleNamespace(folder=folder, url=url, rows=rows, sources=[f"{folder}/0{n // 4}.tar" for n in range(12)])


@pytest.fixture
def format_1(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "dataset" / "frozen" / "format-1", tmp_path / "format-1")
