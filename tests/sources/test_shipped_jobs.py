import runpy
import sys

import numpy as np
import pytest

from tests.conftest import REPOSITORY
from unischema import open_dataset
from unischema.cli.main import main
from unischema.sources import read_idx


@pytest.mark.parametrize(("name", "split", "count"), [("tar", "", 600), ("images", "train", 40)])
def test_the_job_file_and_the_script_are_one_job_that_writes_the_digits(tmp_path, monkeypatch, name, split, count):
    options = ["--engine", "local", "--workers", "1", "--output", str(tmp_path / "out")]
    assert main(["materialize", str(REPOSITORY / "conf" / f"{name}.yaml"), *options]) == 0
    monkeypatch.setattr(sys, "argv", ["job", *options])
    with pytest.raises(SystemExit) as stop:
        runpy.run_path(str(REPOSITORY / "jobs" / f"{name}_to_dataset.py"), run_name="__main__")
    assert stop.value.code == 0  # another job would be a conflict

    names, images, labels = open_dataset(tmp_path / "out" / split)[:]
    numbers = [int(name.removesuffix(".jpg")[-5:]) for name in names]
    mnist = REPOSITORY / "data" / "mnist"
    assert len(set(numbers)) == count
    assert np.array_equal(labels, read_idx(mnist / "train-labels-idx1-ubyte.gz")[numbers])
    error = np.stack(list(images))[..., 0].astype(int) - read_idx(mnist / "train-images-idx3-ubyte.gz")[numbers]
    assert np.abs(error).mean() < 2
