"""An Airflow operator that runs a job on Spark."""

import contextlib
import inspect
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from unischema.engines import submission, user_code
from unischema.errors import ConflictError, DataError, NotFoundError, UsageError
from unischema.options import check_choice, require
from unischema.storage import Storage, urls
from unischema.write.cluster_job import ClusterJob, pack_job

__all__ = ["MaterializeOperator"]

SparkSubmitOperator: Any = require(
    "airflow.providers.apache.spark.operators.spark_submit", "airflow", "MaterializeOperator"
).SparkSubmitOperator

_NOT_WORTH_A_RETRY = (UsageError.exit_code, DataError.exit_code, ConflictError.exit_code)
# The script that spark-submit runs. It is inlined because jobs/materialize.py is not in the wheel.
_LAUNCHER = """import sys
from unischema.cli.main import main
sys.exit(main(["materialize", *sys.argv[1:]]))
"""


class MaterializeOperator(SparkSubmitOperator):  # type: ignore[misc]
    """Runs `unischema materialize` through spark-submit, and puts its result in XCom.

    Args:
        job: A job file, or a script that calls `run_job`.
        source_url: Replaces the job's `source.url`.
        output_url: Replaces its `output.url`.
        mode: Replaces its `output.mode`: "create", "append" or "overwrite".
        settings: Replaces any other key, by its dotted path.
        result_url: Where the driver stores its result. Cluster deploy mode needs one, on a shared store.
        storage_options: How this worker reaches `result_url`.
        **kwargs: The arguments of `SparkSubmitOperator`, except `application` and `durable`.

    Raises:
        UsageError: An argument is wrong.
        AirflowFailException: From the task, if the job or its data is wrong or it met a conflict. It isn't retried.
        AirflowException: From the task, after a fault that is worth a retry.

    Example:
        >>> from unischema.adapters.airflow import MaterializeOperator
        >>> append = MaterializeOperator(task_id="append", job="/opt/jobs/photos.yaml", mode="append")
        >>> append.task_id, append.mode
        ('append', 'append')
    """

    template_fields: Sequence[str] = (
        *SparkSubmitOperator.template_fields,
        *("job", "source_url", "output_url", "mode", "settings", "result_url"),
    )

    def __init__(
        self,
        *,
        job: str | os.PathLike[str],
        source_url: str | Sequence[str] | None = None,
        output_url: str | None = None,
        mode: str | None = None,
        settings: Mapping[str, Any] | None = None,
        result_url: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if kwargs.get("application") or kwargs.get("durable"):
            raise UsageError("MaterializeOperator takes neither `application` nor `durable`. Give it a `job`.")
        if mode is not None and "{" not in mode:
            check_choice(mode, ("create", "append", "overwrite"), "mode")
        # A retry needn't reattach to the earlier driver: both can run safely, and finished tasks are reused.
        if "durable" in inspect.signature(SparkSubmitOperator.__init__).parameters:
            kwargs["durable"] = False
        kwargs.setdefault("name", "unischema")
        super().__init__(**kwargs)
        self.job = os.fspath(job)
        self.source_url = source_url
        self.output_url = output_url
        self.mode = mode
        self.settings = settings
        self.result_url = result_url
        self.storage_options = storage_options

    def execute(self, context: Any) -> dict[str, Any]:
        from airflow.sdk import exceptions

        if not hasattr(exceptions, "AirflowFailException"):  # before Airflow 3.2
            from airflow import exceptions

        settings = self._spark_settings()
        in_cluster = submission.is_cluster_mode(settings)
        if in_cluster and not self.result_url:
            raise exceptions.AirflowFailException(
                "A driver in cluster deploy mode can report only through a file. Give result_url, on S3 or HDFS."
            )
        try:
            arguments = [*self._job_options(), *map(str, self.application_args or ())]
            job = pack_job(self.job, [*arguments, "--result-url", str(self.result_url)]) if in_cluster else None
        except UsageError as error:
            raise exceptions.AirflowFailException(str(error)) from None
        storage, failure = Storage(self.storage_options), None
        with tempfile.TemporaryDirectory(prefix="unischema-") as folder:
            result_url = urls.normalize(self.result_url or os.path.join(folder, "result.json"))
            storage.delete(result_url)  # remove the result of an earlier attempt
            with self._submission(Path(folder), [*arguments, "--result-url", result_url], job, settings):
                try:
                    super().execute(context)
                except (exceptions.AirflowException, RuntimeError) as error:
                    failure = error
            try:
                result: dict[str, Any] = json.loads(storage.read(result_url))
            except NotFoundError:
                raise failure or exceptions.AirflowException(
                    f"spark-submit ended, but there is no result at {urls.redact(result_url)}. "
                    "See the driver's log, and check that the driver and this worker share that store."
                ) from None
        if result["status"] != "failed":
            return result
        context["ti"].xcom_push(key="return_value", value=result)
        final = result.get("exit_code") in _NOT_WORTH_A_RETRY
        raise (exceptions.AirflowFailException if final else exceptions.AirflowException)(result.get("error"))

    def _spark_settings(self) -> dict[str, str]:
        """The settings that spark-submit will use, from this task's arguments, its connection and Spark's files.

        Only this method uses the Spark provider's private names, as it has no public way to get its command or hook.
        """
        self.__dict__["_hook"] = None  # a hook cached by an earlier attempt holds that attempt's arguments
        program, *arguments = self._get_hook()._build_spark_submit_command("job.py")
        environment = dict(os.environ)
        if found := shutil.which(program):
            environment.setdefault("SPARK_HOME", str(Path(found).resolve().parents[1]))
        return submission.settings_of(submission.split_options(arguments[: arguments.index("job.py")])[0], environment)

    @contextlib.contextmanager
    def _submission(
        self, folder: Path, arguments: list[str], travelling: ClusterJob | None, settings: Mapping[str, str]
    ) -> Iterator[None]:
        """Point SparkSubmitOperator's arguments at the job, and at the code that has to go with it."""
        given = {name: getattr(self, name) for name in ("application", "application_args", "files", "py_files")}
        job = travelling or ClusterJob(self.job, None, user_code.package_files())
        is_script = job.name.endswith(".py")
        launcher = folder / "materialize.py"
        launcher.write_text(_LAUNCHER)
        # Not by assignment, which Airflow would record as a change to the task's definition.
        self.__dict__.update(
            application=job.name if is_script else str(launcher),
            application_args=arguments if is_script else [job.name, *arguments],
            files=_joined(settings.get("spark.files"), job.file) or None,
            py_files=_joined(str(user_code.write_archive(job.code, folder)), settings.get("spark.submit.pyFiles")),
        )
        try:
            yield
        finally:
            self.__dict__.update(given)

    def _job_options(self) -> list[str]:
        sources = [self.source_url] if isinstance(self.source_url, str) else self.source_url or ()
        settings = (
            f"{key}={value if isinstance(value, str) else json.dumps(value)}"
            for key, value in (self.settings or {}).items()
        )
        options = [
            *(("--source", url) for url in sources),
            ("--output", self.output_url),
            ("--mode", self.mode),
            *(("--set", setting) for setting in settings),
        ]
        return [word for name, value in options if value is not None for word in (name, value)]


def _joined(*lists: str | None) -> str:
    return ",".join(filter(None, lists))
