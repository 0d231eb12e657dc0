"""Airflow, in an environment of its own: its Spark provider brings a `pyspark` that has no spark-submit."""

import dataclasses
import os
import shutil
import subprocess
import sys
import tomllib
import venv
import zlib
from pathlib import Path

from tests.support.services.cluster import spark_home
from tests.support.services.process import cached, run

REPOSITORY = Path(__file__).resolve().parents[3]
PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
PACKAGES = (*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["airflow"])
TEST_SETTINGS = {
    "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "300",
    "AIRFLOW__CORE__HOSTNAME_CALLABLE": "socket.gethostname",
    "AIRFLOW__API__HOST": "127.0.0.1",
    "AIRFLOW__USAGE_DATA_COLLECTION__ENABLED": "false",
    "AIRFLOW__OPENLINEAGE__DISABLED": "true",
    "OTEL_SDK_DISABLED": "true",
    "DO_NOT_TRACK": "1",
}
"""Airflow waits for a busy machine, and talks to no other."""


@dataclasses.dataclass
class Airflow:
    python: Path
    home: Path
    environment: dict

    def run(self, *arguments, **variables):
        """Run Airflow's Python with these arguments and further environment variables."""
        return subprocess.run(
            [self.python, *map(str, arguments)],
            env=self.environment | {name: str(value) for name, value in variables.items()},
            cwd=self.home,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )


def airflow_venv():
    """The folder of a Python environment that has Airflow and our dependencies, but not unischema."""
    wanted = zlib.crc32(repr((sys.version, PACKAGES)).encode())
    return cached(f"airflow-{wanted:08x}", _install)


def airflow_home(folder):
    """An Airflow with an empty database, the DAGs of jobs/airflow, and a local Spark as `spark_default`."""
    python = airflow_venv() / "bin" / "python"
    environment = os.environ | {
        **TEST_SETTINGS,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(REPOSITORY),
        "SPARK_HOME": str(spark_home()),
        "PYSPARK_PYTHON": sys.executable,
        # A copy, since Spark on YARN fails on a path with a space, which the checkout may have.
        "SPARK_CONF_DIR": str(shutil.copytree(REPOSITORY / "conf", Path(folder) / "spark-conf")),
        "AIRFLOW_HOME": str(folder),
        "AIRFLOW_CONN_SPARK_DEFAULT": '{"conn_type": "spark", "host": "local[2]"}',
        "AIRFLOW__CORE__DAGS_FOLDER": str(REPOSITORY / "jobs" / "airflow"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
    }
    run(python, "-m", "airflow", "db", "migrate", env=environment, cwd=folder)
    return Airflow(python, Path(folder), environment)


def _install(folder):
    uv, python = shutil.which("uv"), folder / "bin" / "python"
    venv.create(folder, symlinks=True, with_pip=not uv)
    if uv:
        run(uv, "pip", "install", "--quiet", "--python", python, *PACKAGES)
    else:
        run(python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *PACKAGES)
