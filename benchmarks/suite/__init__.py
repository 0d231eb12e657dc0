"""The speed of unischema beside its peers. Start it with benchmarks/run.sh."""
