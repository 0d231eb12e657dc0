from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unischema.errors import NotFoundError, UsageError
from unischema.storage import Storage, urls
from unischema.storage.patterns import expand_braces, find_files


@pytest.mark.parametrize(
    ("given_url", "normal"),
    [
        ("S3A://bucket//a/./b/", "s3://bucket/a/b"),
        ("s3://bucket/", "s3://bucket"),
        ("s3://bucket/a%20b?c#d", "s3://bucket/a%20b?c#d"),
        ("hdfs:///a/../b", "hdfs:///b"),
        ("file:///a%20b", "/a b"),
        ("file:/a", "/a"),
        ("file://localhost/a", "/a"),
        ("HTTP://host/a/../b/?q=1", "http://host/a/../b/?q=1"),
        (Path("/a/b/.."), "/a"),
        ("../c", "s3://bucket/c"),
    ],
)
def test_a_place_has_one_spelling(given_url, normal):
    assert urls.normalize(given_url, base="s3://bucket/jobs") == urls.normalize(normal) == normal


@pytest.mark.parametrize("wrong", ["", None, 5, "a\0b"])
def test_what_is_no_url_is_refused(wrong):
    with pytest.raises(UsageError, match="Expected a path or URL"):
        urls.normalize(wrong)


@given(
    st.sampled_from(["/", "/a", "s3://bucket", "hdfs://host:1/a", "https://host/a?token=1"]),
    st.text("ab %?#é*.", min_size=1),
)
def test_parent_and_basename_undo_join(folder, name):
    joined = urls.join(folder, name)
    assert (urls.parent(joined), urls.basename(joined)) == (folder, name)


def test_passwords_and_signatures_are_hidden():
    text = "from https://ann:hidden@host/a?signature=hidden to s3://bucket/why?"
    assert urls.redact(text) == "from https://ann@host/a to s3://bucket/why?"


def test_braces_expand_as_in_a_shell_within_a_limit():
    assert expand_braces("{a,b}-{08..10}") == ["a-08", "a-09", "a-10", "b-08", "b-09", "b-10"]
    assert expand_braces("a{b") == ["a{b"]
    for pattern in ("{0..99999999999}", "{0..9}{0..9}"):
        with pytest.raises(UsageError, match="more than 50 names"):
            expand_braces(pattern, 50)


@pytest.mark.parametrize("store", ["local", "moto"])
def test_globs_find_what_pathlib_does(store, tmp_path, moto):
    for name in ("a.tar", "b.tar", "b.txt", "[b].tar", "x/c.tar", "x/y/d.tar", "z/e.tar"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    root = str(tmp_path)
    if store == "moto":
        root = moto.new_bucket()
        moto.upload(tmp_path, root)
    storage = Storage(moto.options)

    def names(*patterns):
        found = find_files([f"{root}/{pattern}" for pattern in patterns], storage)
        return [urls.relative(info.url, root) for info in found]

    for pattern in ("*.tar", "**/*.tar", "?/*.tar", "[ab].t*", "x/**/d.tar"):
        assert names(pattern) == sorted(str(path.relative_to(tmp_path)) for path in tmp_path.glob(pattern))
    assert names("{b,a}.tar", "[b].tar") == ["b.tar", "a.tar", "[b].tar"]
    with pytest.raises(NotFoundError, match="c.tar"):
        names("{a..c}.tar")
    with pytest.raises(NotFoundError, match="No file matches"):
        names("*.zip")
