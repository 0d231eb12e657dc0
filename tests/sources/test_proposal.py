"""The stages of `init`: one survey, recognisers, guesses, and a proposal that is a value."""

import collections
import dataclasses

import numpy as np
import pytest

from tests.support.proposing import column, init_and_run
from tests.support.sources import write_files
from unischema.errors import DataError
from unischema.propose import job
from unischema.propose.dialect import TableDialect
from unischema.propose.proposal import with_guesses
from unischema.propose.recognisers import RECOGNISERS
from unischema.propose.recognisers.paired import file_for_each_image
from unischema.propose.survey import Survey
from unischema.sources.labelling.annotating import Inputs
from unischema.sources.labelling.matcher import without_extension
from unischema.sources.layouts.base import ImageLayout, path_option
from unischema.storage import Storage
from unischema.storage.backends.local import LocalBackend

IMAGES = {"a.png": 1, "b.png": 2, "c.png": 3}


@dataclasses.dataclass(frozen=True)
class BoxFiles(ImageLayout):
    """A format that `init` doesn't know: for each image, a file with a line such as `cat 0 0 1 2` for each object."""

    followers = ("boxes", "labels")
    class_entry = "labels"

    images: str = path_option(".")
    objects: str = path_option(".")

    def list_split(self, root, name):
        images, inputs = root.tree(self.images, "images"), Inputs(root, name)
        objects = root.tree(self.objects, "objects", {"box"})
        for path, image in images.files.items():
            inputs.add([image, objects.with_stem(without_extension(path))], images.url)
        return dataclasses.replace(inputs.listing(images), class_names={"labels": ["cat", "dog"]})

    def annotations_of(self, each, contents, context):
        lines = [line.split() for line in contents[1].decode().splitlines()]
        return {"labels": [line[0] for line in lines], "boxes": np.float32([line[1:] for line in lines])}


def test_a_new_format_needs_only_a_recogniser(tmp_path, monkeypatch):
    def box_files(survey):
        return file_for_each_image(survey, f"{__name__}:BoxFiles", "objects", {"box"}, lambda paths: True)

    monkeypatch.setattr(job, "RECOGNISERS", (box_files, *RECOGNISERS))
    contents = {"train/images/a.png": 1, "train/objects/a.box": "dog 0 0 1 2\ncat 1 0 2 1"}
    contents |= {"val/images/b.png": 2, "val/objects/b.box": "dog 0 1 2 2"}
    proposed, rows = init_and_run(write_files(tmp_path / "in", contents), tmp_path)
    assert proposed["source"]["fields"]["boxes"] == {"follows": "image", "box": "xyxy"}
    assert {name: column(each, "image", "labels", "boxes") for name, each in rows.items()} == {
        "train": [(1, [1, 0], [[0, 0, 1, 2], [1, 0, 2, 1]])],
        "val": [(2, [1], [[0, 1, 2, 2]])],
    }


def test_recognisers_list_each_folder_once(tmp_path, monkeypatch):
    listed, children = collections.Counter(), LocalBackend.children
    monkeypatch.setattr(LocalBackend, "children", lambda self, url: listed.update([url]) or children(self, url))
    monkeypatch.setattr("unischema.propose.proposal.Proposal.discover", lambda self, storage: [])
    contents = {f"pets/{split}/{name}/a.png": 1 for split in ("train", "val") for name in ("cat", "dog")}
    survey = Survey.of(str(write_files(tmp_path, contents)), Storage())
    proposal = next(found for recognise in RECOGNISERS if (found := recognise(survey)))
    assert proposal.source["splits"] == ["train", "val"]
    assert list(listed.values()) == [1] * 8


def test_a_plans_dialect_is_found_once(tmp_path, monkeypatch):
    found, find = [], TableDialect.__init__
    monkeypatch.setattr(TableDialect, "__init__", lambda self, url, *rest: found.append(url) or find(self, url, *rest))
    folder = write_files(tmp_path, IMAGES | {"plan.csv": "@image;w;split\na.png;1,5;train\nb.png;NA;val\n"})
    proposal = job.propose(folder, Storage())
    assert found == [str(folder / "plan.csv")]
    options = {"delimiter": ";", "decimal": ",", "null_values": ["NA"], "split_column": "split"}
    assert proposal.source == {"type": "table", "url": found[0], "splits": ["train", "val"], **options}
    assert proposal.fields["w"].declared == {"dtype": "float64", "nullable": True}


def test_a_list_needs_no_delimiter_and_may_lack_a_label(tmp_path):
    folder = write_files(tmp_path / "in", IMAGES | {"all.lst": "a.png 2\nb.png 10\nc.png NA\n"})
    proposed, rows = init_and_run(folder, tmp_path)
    assert "delimiter" not in proposed["source"]
    assert column(rows[""], "image", "label") == [(1, 2), (2, 10), (3, None)]


def test_guesses_reach_every_source_type(tmp_path):
    lines = "".join(f'{{"file_name": "{name}", "class": "{name[0]}", "target": "x"}}\n' for name in IMAGES)
    proposed, rows = init_and_run(write_files(tmp_path / "in", IMAGES | {"metadata.jsonl": lines}), tmp_path)
    assert (proposed["source"]["type"], proposed["source"]["label_column"]) == ("imagefolder", "class")
    assert "Check `label_column`" in (tmp_path / "job.yaml").read_text()
    assert column(rows[""], "image", "class") == [(1, "a"), (2, "b"), (3, "c")]


def test_a_guess_that_does_not_help_is_made_once():
    def attempt():
        raise DataError("it has two readings.").with_guess("either may be right", classes=["a"])

    options, notes = {}, []
    with pytest.raises(DataError, match="two readings"):
        with_guesses(attempt, options, notes)
    assert (options, notes) == ({"classes": ["a"]}, ["Check `classes`: either may be right."])


def test_an_entry_that_no_field_suits_is_named(tmp_path):
    folder = write_files(tmp_path, {"rows.jsonl": '{"n": 1, "odd": 1}\n{"n": 2, "odd": [1]}\n'})
    proposal = job.propose(folder, Storage())
    assert list(proposal.fields) == ["n"]
    assert "'odd' is left out" in " ".join(proposal.notes)


@pytest.mark.parametrize("classes", [("owl", "cat", "dog"), ("owl", "cat", "owl")])
@pytest.mark.parametrize("row", ["{0},{1}\n", "{1},{0}\n"])
def test_ids_and_labels_without_a_header_in_either_order(tmp_path, row, classes):
    table = "".join(map(row.format, "abc", classes))
    rows = init_and_run(write_files(tmp_path / "in", IMAGES | {"t.csv": table}), tmp_path)[1][""]
    assert column(rows, "image", "class") == list(enumerate(classes, 1))


def test_a_description_may_share_its_name_with_a_picture(tmp_path):
    contents = {"data.yaml": "train: images\nnames: [owl]", "data.png": 2, "images/a.png": 1}
    folder = write_files(tmp_path, contents | {"labels/a.txt": "0 .5 .5 1 1"})
    assert job.propose(folder, Storage()).source["url"] == str(folder / "data.yaml")
