import hashlib
import json
import os
import shutil
import subprocess
import sys
import venv

import pytest

import unischema
from tests.support.mnist import REPOSITORY, SLICE, idx_array
from unischema.native import loading

READ = """
import hashlib, sys, unischema
with unischema.make_reader(sys.argv[1], shuffle=False) as reader:
    print(hashlib.sha256(b"".join(batch.image.tobytes() for batch in reader)).hexdigest())
print(sorted({"pyspark", "pandas", "tensorflow", "torch"} & set(sys.modules)))
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def expected_output():
    return f"{hashlib.sha256(idx_array(SLICE, 'train')[0].tobytes()).hexdigest()}\n[]\n"


def test_reading_loads_no_heavy_library(tmp_path):
    unischema.materialize(unischema.sources.MnistSource(SLICE), None, tmp_path, engine="local")
    assert run(sys.executable, "-c", READ, tmp_path / "train") == expected_output()


@pytest.mark.slow
@pytest.mark.parametrize("route", ["wheel", "git", "git, with no compiler"])
def test_installed_with_no_extras_it_writes_and_reads_without_java(tmp_path, route):
    copy, environment = tmp_path / "copy", tmp_path / "environment"
    shutil.copytree(REPOSITORY / "unischema", copy / "unischema", ignore=shutil.ignore_patterns("__pycache__", "*.so"))
    for name in ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / name, copy)
    uv = (sys.executable, "-m", "uv", "--quiet")
    if route == "wheel":
        run(*uv, "build", "--wheel", "--python", sys.executable, copy)
        (package,) = copy.glob("dist/*.whl")
    else:
        git = ("git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.invalid")
        for arguments in (("init",), ("add", "."), ("commit", "-m", "Copy")):
            run(*git, *arguments)
        package = f"unischema @ git+{copy.as_uri()}"
    venv.create(environment, symlinks=True)
    compiler = {"CC": "false"} if "no compiler" in route else {}
    run(*uv, "pip", "install", "--python", environment / "bin" / "python", package, env=os.environ | compiler)
    shutil.rmtree(copy)

    bare = {"cwd": tmp_path, "env": {"PATH": str(environment / "bin")}}
    run("unischema", "materialize", REPOSITORY / "conf" / "mnist.yaml", "--engine", "local", "--output", "out", **bare)
    assert run("python", "-c", READ, "out/train", **bare) == expected_output()
    lack = json.loads(run("unischema", "bench", "out/train", "--seconds", "0.1", "--json", **bare))["kernels_shortfall"]
    assert "install a C compiler" in lack if compiler else lack == loading.shortfall()
    assert not [
        path for name in ("pyspark", "pandas", "jobs") for path in environment.glob(f"lib/*/site-packages/{name}")
    ]
