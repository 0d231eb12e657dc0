"""One call of a contender's function, in a process of its own: `python -m benchmarks.suite.worker REQUEST`."""

import importlib
import json
import os
import resource
import sys
from pathlib import Path


def peak_megabytes() -> float:
    """The peak resident memory of this process, or of its largest child that has ended."""
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return peak / (1e6 if sys.platform == "darwin" else 1e3)


def main() -> None:
    request = json.loads(sys.argv[1])
    if request["one_core"]:  # Before any library counts the cores.
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    from benchmarks.suite.timing import Work

    paths = {name: Path(request["work"][name]) for name in ("inputs", "stored", "scratch")}
    work = Work(**request["work"] | paths)
    function = getattr(importlib.import_module(request["module"]), request["function"])
    figures = function(work, **request["options"]) or {}
    (work.scratch / "figures.json").write_text(json.dumps(figures | {"peak_mb": peak_megabytes()}))


if __name__ == "__main__":
    main()
