"""Runs any job file: `spark-submit jobs/materialize.py JOB.yaml [options]`."""

import sys

from unischema.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["materialize", *sys.argv[1:]]))
