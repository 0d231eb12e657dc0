import contextlib
import gc
import os
import threading

import numpy as np
import pytest

from unischema import materialize
from unischema.engines.local import LocalEngine
from unischema.engines.progress import log_lines
from unischema.errors import DataError


@pytest.fixture
def engine():
    with contextlib.closing(LocalEngine(2, log_lines)) as engine:
        yield engine


def test_workers_serve_one_task_after_another(engine):
    first = engine.map(lambda n: (os.getpid(), np.arange(n)), [0, 3, 100_000, 1], "first")
    assert [array.tolist() for _, array in first] == [list(range(n)) for n in (0, 3, 100_000, 1)]
    second = engine.map(lambda n: (os.getpid(), -n), range(5), "second")
    assert [value for _, value in second] == [0, -1, -2, -3, -4]
    assert len({process for process, _ in first + second} - {os.getpid()}) in (1, 2)


def test_an_error_ends_an_earlier_task_that_would_never_finish(engine):
    def task(n):
        if n == 0:
            threading.Event().wait()
        raise DataError("bad")

    with pytest.raises(DataError, match="bad"):
        engine.map(task, range(4), "failing")
    assert engine.map(abs, [-1, -2], "after") == [1, 2]


def test_a_job_leaves_the_garbage_collector_as_it_found_it(tmp_path):
    before, schema = gc.get_threshold(), {"fields": {"n": "int64"}}
    materialize([{"n": 1}], schema, tmp_path / "good", engine="local")
    assert gc.get_threshold() == before
    with pytest.raises(DataError):
        materialize([{"n": "one"}], schema, tmp_path / "bad", engine="local")
    assert gc.get_threshold() == before
