"""Every night: append the sources that are new, verify the dataset, and vacuum it.

Set two Airflow variables: `unischema_job`, the job file's path, and `unischema_results`, a folder for the runs'
results that both the Spark driver and Airflow can reach. Spark is the connection `spark_default`.
"""

from datetime import UTC, datetime, timedelta
from typing import Any

from airflow.sdk import DAG, task

from unischema.adapters.airflow import MaterializeOperator


def verify(result: dict[str, Any]) -> None:
    from unischema import maintain

    for dataset in result["datasets"]:
        report = maintain.verify(dataset["url"])
        if not report.ok:
            raise ValueError("\n".join(f"{report.url}/{each.file}: {each.message}" for each in report.problems))
        print(f"{report.url}: version {report.version} is sound, with {report.rows:,} rows")


def vacuum(result: dict[str, Any]) -> None:
    from unischema import maintain

    for dataset in result["datasets"]:
        report = maintain.vacuum(dataset["url"], retain_days=7)
        print(f"{report.url}: deleted {len(report.files):,} files")


with DAG(
    "unischema_nightly_append",
    doc_md=__doc__,
    schedule="@daily",
    start_date=datetime(2025, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
    default_args={"retries": 2, "retry_delay": timedelta(minutes=5)},
):
    append = MaterializeOperator(
        task_id="append",
        job="{{ var.value.unischema_job }}",
        mode="append",
        # HDFS allows no colon in a name.
        result_url="{{ var.value.unischema_results }}/{{ run_id | replace(':', '') }}.json",
    )
    task(verify, retries=0)(append.output) >> task(vacuum)(append.output)
