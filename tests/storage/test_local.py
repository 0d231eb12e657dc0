import errno
import os

import pytest

from unischema.errors import NotFoundError, StorageError
from unischema.storage import Storage


def test_links_are_followed_once_and_broken_ones_stay_listed(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "file").write_bytes(b"x")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    (tmp_path / "b").symlink_to(tmp_path / "a")
    (tmp_path / "broken").symlink_to(tmp_path / "nothing")
    assert [info.url for info in Storage().walk(str(tmp_path))] == [
        str(tmp_path / name) for name in ("a/file", "b/file", "broken")
    ]


def _failing(code):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    return fail


def test_a_full_disk_says_so_and_keeps_the_old_file(tmp_path, monkeypatch):
    (tmp_path / "file").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", _failing(errno.ENOSPC))
    with pytest.raises(StorageError, match="No space left.*Free some space"):
        Storage().write(str(tmp_path / "file"), b"new")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"file": b"old"}


def test_a_mount_without_hard_links_serves_a_single_writer(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "link", _failing(errno.ENOTSUP))
    storage, url = Storage(), str(tmp_path / "new" / "file")
    assert not storage.has_exclusive_create(str(tmp_path / "new"))
    assert list(tmp_path.iterdir()) == []
    assert [storage.create_if_absent(url, data) for data in (b"1", b"2")] == [True, False]
    assert storage.read(url) == b"1"


def test_a_file_in_the_way_is_not_taken_for_a_lost_race(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(NotFoundError, match="file/below"):
        Storage().create_if_absent(str(tmp_path / "file" / "below"), b"")
