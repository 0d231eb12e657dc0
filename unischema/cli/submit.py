"""The work of spark-submit.sh: tell Spark's options from the job's, and launch the job with them.

In client mode the job's Python starts first and calls spark-submit itself, when a task needs Spark. A job launched
the other way round has its stderr merged into its stdout by Spark, and can report nothing before the JVM is up.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote

from unischema.engines.submission import CLIENT_OPTIONS, SparkOption, is_cluster_mode, settings_of, split_options
from unischema.errors import UnischemaError, UsageError


@dataclass(frozen=True)
class Submission:
    spark_options: list[SparkOption]
    job: str
    job_options: list[str]

    def spark_arguments(self, without: tuple[str, ...] = ()) -> list[str]:
        return [word for option in self.spark_options if option[0] not in without for word in option]


def parse(arguments: list[str], default_job: str) -> Submission:
    spark_options, rest = split_options(arguments)
    job = rest.pop(0) if rest and not rest[0].startswith("-") else default_job
    return Submission(spark_options, job, rest)


def _script_and_arguments(submission: Submission, checkout: Path) -> list[str]:
    if not submission.job.endswith(".py"):
        return [str(checkout / "jobs" / "materialize.py"), submission.job, *submission.job_options]
    if not os.path.isfile(submission.job):
        raise UsageError(f"There is no job script at {submission.job}. Check the path.")
    return [submission.job, *submission.job_options]


def _spark_environment(checkout: Path) -> dict[str, str]:
    environment = dict(os.environ)
    if home := environment.get("SPARK_HOME"):
        # SPARK_HOME names the cluster's own Spark, and the driver must use the pyspark that comes with it.
        libraries = [Path(home, "python"), *Path(home, "python", "lib").glob("py4j-*.zip")]
        _extend_path(environment, [str(path) for path in libraries if Path(home, "python", "pyspark").is_dir()])
    if not (home and Path(home, "conf", "spark-defaults.conf").exists()):
        environment.setdefault("SPARK_CONF_DIR", str(checkout / "conf"))
    return environment


def _launch_environment(checkout: Path, settings: dict[str, str]) -> dict[str, str]:
    environment = _spark_environment(checkout)
    folder = environment.get("SPARK_CONF_DIR", "")
    if settings.get("spark.master") == "yarn" and os.path.isdir(folder) and quote(folder) != folder:
        # Spark's YARN client looks for the files of "my conf" in "my%20conf", so it gets a copy under a plain name.
        copy = tempfile.mkdtemp(prefix="unischema-conf-")
        environment["SPARK_CONF_DIR"] = shutil.copytree(folder, os.path.join(copy, "conf"))
    return environment


def _extend_path(environment: dict[str, str], paths: list[str]) -> None:
    if paths:
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [*paths, environment.get("PYTHONPATH")]))


def _run_client(submission: Submission, checkout: Path, settings: dict[str, str]) -> int:
    environment = _launch_environment(checkout, settings)
    if submission.spark_options and _is_local_engine(submission):
        raise UsageError(
            f"{submission.spark_options[0][0]} is an option of Spark, but the engine is local. Remove one."
        )
    if remote := settings.get("spark.remote"):
        environment["SPARK_REMOTE"] = remote
        unusable = [option[0] for option in submission.spark_options if option[0] not in CLIENT_OPTIONS]
        if unusable and remote.startswith("sc://"):
            raise UsageError(f"{unusable[0]} means nothing to a client of Spark Connect. Set it on the server.")
    arguments = submission.spark_arguments(without=("--remote",))
    environment["PYSPARK_SUBMIT_ARGS"] = shlex.join([*arguments, "pyspark-shell"])
    py_files = settings.get("spark.submit.pyFiles", "").split(",")
    local_files = [Path(file).resolve() for file in py_files if os.path.isfile(file)]
    _extend_path(environment, [str(file.parent if file.suffix == ".py" else file) for file in local_files])
    os.execve(sys.executable, [sys.executable, *_script_and_arguments(submission, checkout)], environment)


def _is_local_engine(submission: Submission) -> bool:
    return re.search(r"--engine[ =]local", " ".join(submission.job_options)) is not None


def _run_cluster(submission: Submission, checkout: Path, settings: dict[str, str]) -> int:
    """The driver runs on the cluster, so the job file and all the code go there with it."""
    from unischema.engines import spark_internals, user_code
    from unischema.write.cluster_job import pack_job

    job = pack_job(submission.job, submission.job_options)
    script_and_arguments = _script_and_arguments(replace(submission, job=job.name), checkout)
    with tempfile.TemporaryDirectory(prefix="unischema-") as folder:
        archive = str(user_code.write_archive(job.code, Path(folder)))
        command = [
            shutil.which("spark-submit", path=os.path.join(spark_internals.spark_home(), "bin")) or "spark-submit"
        ]
        command += submission.spark_arguments(without=("--py-files", "--files"))
        for option, values in (
            ("--py-files", (archive, settings.get("spark.submit.pyFiles"))),
            ("--files", (settings.get("spark.files"), job.file)),
        ):
            command += [option, ",".join(filter(None, values))] if any(values) else []
        return subprocess.call([*command, *script_and_arguments], env=_launch_environment(checkout, settings))


def main(checkout: Path, arguments: list[str]) -> int:
    try:
        submission = parse(arguments, str(checkout / "conf" / "mnist.yaml"))
        settings = settings_of(submission.spark_options, _spark_environment(checkout))
        stays_here = _is_local_engine(submission) or "--help" in submission.job_options or "spark.remote" in settings
        in_cluster = is_cluster_mode(settings) and not stays_here
        return (_run_cluster if in_cluster else _run_client)(submission, checkout, settings)
    except UnischemaError as error:
        print(f"Error: {error}", file=sys.stderr)
        return error.exit_code


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
