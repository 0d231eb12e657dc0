"""A standalone Spark cluster: a master and two workers, whose Python lacks unischema."""

import contextlib
import dataclasses
import importlib.util
import json
import os
import sysconfig
import urllib.request
import venv
from pathlib import Path

from tests.support.services.process import free_port, serving, wait_until

LIGHT_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Djava.net.preferIPv4Stack=true"


@dataclasses.dataclass
class SparkCluster:
    url: str
    python: Path
    """The workers' interpreter."""
    status_url: str
    folder: Path
    """Where the daemons keep their logs."""

    def status(self):
        with urllib.request.urlopen(self.status_url, timeout=30) as reply:
            return json.load(reply)


def spark_home():
    return Path(importlib.util.find_spec("pyspark").origin).parent


def python_without(folder, *packages):
    """An interpreter that has all of this one's packages but those named."""
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/python*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not any(name in entry.name.lower() for name in packages):
            (site / entry.name).symlink_to(entry)
    return folder / "bin" / "python"


@contextlib.contextmanager
def spark_cluster(folder):
    folder, port, web_port = Path(folder), free_port(), free_port()
    python = python_without(folder / "python", "unischema")
    cluster = SparkCluster(f"spark://127.0.0.1:{port}", python, f"http://127.0.0.1:{web_port}/json/", folder)
    (scala_jar,) = spark_home().glob("jars/scala-library-*.jar")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {
        "SPARK_HOME": str(spark_home()),
        "SPARK_SCALA_VERSION": scala_jar.stem.rpartition("-")[2].rpartition(".")[0],
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_DIRS": str(folder / "scratch"),
        "SPARK_DAEMON_JAVA_OPTS": f"{LIGHT_JVM} -Dspark.master.rest.enabled=false",
        "PYSPARK_PYTHON": str(python),
    }

    def daemon(name, main, *arguments, ready=lambda: True):
        launcher = spark_home() / "bin" / "spark-class"
        command = [launcher, f"org.apache.spark.deploy.{main}", "--host", "127.0.0.1", *arguments]
        return serving(command, folder / f"{name}.log", ready, env=environment, cwd=folder)

    with contextlib.ExitStack() as stack:
        ports = ("--port", port, "--webui-port", web_port)
        stack.enter_context(daemon("master", "master.Master", *ports, ready=cluster.status))
        for name in ("worker-1", "worker-2"):
            options = (
                "--cores",
                1,
                "--memory",
                "1g",
                "--work-dir",
                folder / name,
                "--webui-port",
                free_port(),
            )
            stack.enter_context(daemon(name, "worker.Worker", *options, cluster.url))
        wait_until(lambda: cluster.status()["aliveworkers"] == 2, f"two workers to register; see {folder}")
        yield cluster
