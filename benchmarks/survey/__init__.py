"""A quick survey of ordinary work, each kind beside a plain peer. `python -m benchmarks.survey --help` explains it."""
