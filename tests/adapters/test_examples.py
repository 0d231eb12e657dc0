"""The trainers in examples/, on what the job files in conf/ write."""

import re
import runpy
import sys
from pathlib import Path

import pytest

from tests.support.services.process import run

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[2]


def materialize(job, output, *options):
    command = [Path(sys.executable).with_name("unischema"), "materialize", CHECKOUT / "conf" / job]
    run(*command, "--engine", "local", "--output", output, *options)


@pytest.fixture
def train(monkeypatch, capsys):
    def output_of(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        runpy.run_path(str(CHECKOUT / "examples" / script), run_name="__main__")
        return capsys.readouterr().out

    return output_of


def test_mnist_reaches_97_percent(shared_data, tmp_path, train):
    materialize("mnist.yaml", tmp_path, "--source", shared_data / "mnist")
    output = train(
        "train_mnist.py", "--dataset-url", tmp_path, "--epochs", 2, "--batch-size", 200, "--log-interval", 150
    )
    assert re.findall(r"epoch (\d)  step (\d+)/300", output) == [(e, s) for e in "12" for s in ("150", "300")]
    assert float(re.search(r"Test accuracy: (\S+) on 10,000 digits", output)[1]) >= 0.97


def test_random_crops_of_the_sample_photos_are_learnt(tmp_path, train):
    materialize("images.yaml", tmp_path)
    output = train("train_images.py", "--dataset-url", tmp_path, "--epochs", 40)
    losses = [float(loss) for loss in re.findall(r"loss: (\S+)", output)]
    assert losses[-1] < 0.9 * losses[0]
    assert "Validation accuracy" in output


def test_a_missing_dataset_names_the_command_that_writes_it(tmp_path, train, capsys):
    with pytest.raises(SystemExit) as stopped:
        train("train_mnist.py", "--dataset-url", tmp_path / "absent")
    assert stopped.value.code == 2
    assert "./spark-submit.sh" in capsys.readouterr().err
