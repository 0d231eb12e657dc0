#!/usr/bin/env bash
set -euo pipefail
source "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/scripts/environment.sh"

if [ "${1:-}" = --help ] || [ "${1:-}" = -h ]; then
  cat <<'TEXT'
Usage: ./spark-submit.sh [spark-submit options] [JOB.yaml | jobs/NAME.py] [job options]

Runs a job on Spark; without one, conf/mnist.yaml. `./spark-submit.sh conf/mnist.yaml --help` lists the job options.
Makes the environment .venv if there is none. Set UNISCHEMA_PYTHON to use another Python, with unischema installed.
TEXT
  exit
fi

extras=spark,s3,hdfs,layouts,media
java=${JAVA_HOME:+$JAVA_HOME/bin/}java
if [[ " $* " =~ \ (--engine[\ =]local|--dry-run|--help)\  ]]; then
  extras=s3,hdfs,layouts,media
elif [[ " $* " =~ (--remote|spark\.remote)[\ =] || -n "${SPARK_REMOTE:-}" ]]; then
  extras=connect,s3,hdfs,media
elif ! command -v "$java" >/dev/null; then
  fail "Spark needs Java, and there is no $java. Either install Java 17 or newer, or add --engine local to run the same job without Spark."
fi

if [ -z "${UNISCHEMA_PYTHON:-}" ]; then
  ensure_environment "$checkout/.venv" "$extras" -c constraints/current.txt -e ".[$extras]"
fi
exec "${UNISCHEMA_PYTHON:-$checkout/.venv/bin/python}" -P -m unischema.cli.submit "$checkout" "$@"
