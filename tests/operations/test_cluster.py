"""Jobs on a standalone master with two workers, whose Python lacks unischema."""

import os
import signal
import subprocess

import pytest

from tests.support.launch import REPOSITORY, SPARK_SUBMIT, launch, result_of
from tests.support.services.cluster import LIGHT_JVM, python_without
from tests.support.services.process import run, wait_until
from tests.support.shards import assert_holds, write_job

pytestmark = pytest.mark.cluster

# The first attempt at one sample stalls. Let go after its executor has died, it runs on beside the retry.
STALLING_TRANSFORM = """
import os, pathlib, sys, time

def stall_once(entries):
    signals = pathlib.Path(os.environ["SIGNALS"])
    with open(signals / "ran", "a") as ran:
        print(sys.executable, sys.modules["unischema"].__file__, __file__, file=ran)
    if entries["__key__"] == "005-3" and not (signals / "stalled").exists():
        (signals / "pid").write_text(str(os.getpid()))
        (signals / "stalled").touch()
        for _ in range(3000):
            if not (signals / "go").exists():
                time.sleep(0.1)
    return entries
"""


def submit(cluster, *arguments):
    return (
        *(SPARK_SUBMIT, "--master", cluster.url, "--properties-file", REPOSITORY / "conf/cluster/standalone.conf"),
        *("--conf", "spark.driver.host=127.0.0.1", "--conf", "spark.ui.enabled=false"),
        *("--conf", f"spark.executor.extraJavaOptions={LIGHT_JVM}", "--driver-java-options", LIGHT_JVM),
        *arguments,
    )


def executor_of(pid):
    """The executor JVM that a Python worker descends from."""
    while pid > 1:
        parent, command = run("ps", "-ww", "-o", "ppid=,args=", "-p", pid).split(maxsplit=1)
        if "CoarseGrainedExecutorBackend" in command and "spark://Worker@127.0.0.1" in command:
            return pid
        pid = int(parent)
    raise AssertionError("the task ran outside the cluster")


def test_a_job_survives_the_death_of_an_executor(cluster, large_shards, tmp_path):
    assert subprocess.run([cluster.python, "-I", "-c", "import unischema"], capture_output=True).returncode
    (tmp_path / "stalling.py").write_text(STALLING_TRANSFORM)
    job = write_job(tmp_path / "job.yaml", f"{large_shards}/00{{0..7}}.tar", tmp_path / "notes", "stalling:stall_once")
    command = submit(
        cluster, "--conf", f"spark.executorEnv.SIGNALS={tmp_path}", "--conf", "spark.speculation=false", job
    )
    with launch(*command, variables={"PYSPARK_PYTHON": cluster.python}) as process:
        wait_until(lambda: (tmp_path / "stalled").exists() or process.poll() is not None, "the task", 400)
        if process.poll() is None:
            os.kill(executor_of(int((tmp_path / "pid").read_text())), signal.SIGKILL)
        (tmp_path / "go").touch()
        assert process.result()["datasets"][0]["written"] == 40

    assert_holds(tmp_path / "notes", range(8))
    assert len(list(tmp_path.glob("notes/*.parquet"))) == 8
    assert "exited with code 137" in "".join(log.read_text() for log in cluster.folder.glob("worker-*.log"))
    for line in (tmp_path / "ran").read_text().splitlines():
        python, package, transform = line.split()
        assert python == str(cluster.python)
        assert ".zip/unischema/" in package
        assert transform.endswith(".zip/stalling.py")


def test_a_package_that_the_executors_lack_is_named_before_any_work(cluster, shards, tmp_path):
    python = python_without(tmp_path / "python", "unischema", "simplejpeg")
    job = write_job(tmp_path / "job.yaml", f"{shards}/000.tar", tmp_path / "notes")
    result = result_of(*submit(cluster, job), variables={"PYSPARK_PYTHON": python}, exit_code=2)
    assert "lacks simplejpeg" in result["error"]
    assert not list(tmp_path.glob("notes/**/*.par*"))
