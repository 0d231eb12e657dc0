#!/usr/bin/env bash
# Times ordinary work beside plain peers, and lists the worst gap first. For the options: benchmarks/survey.sh --help
set -euo pipefail

source "$(dirname "${BASH_SOURCE[0]}")/environments.sh"

environment survey --editable "$checkout[spark,s3,media,layouts]"
environment daft
cd "$checkout"
export HF_HUB_OFFLINE=1 HF_HUB_DISABLE_TELEMETRY=1
exec "$environments/survey/bin/python" -m benchmarks.survey "$@"
