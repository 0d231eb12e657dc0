"""Writers in processes of their own, which reach their commits at the same moment."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from tests.support.shards import run_job
from unischema.errors import ConflictError
from unischema.write import finish

WRITERS = 8
_barrier = None


def racers():
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(WRITERS, context, _remember, (context.Barrier(WRITERS),))


def _remember(barrier):
    global _barrier
    _barrier = barrier


def race(shards, numbers, url, mode, options, meet_at_commit):
    """One writer's status. All start together, and with `meet_at_commit` also commit together."""
    commit = finish.commit

    def commit_together(*arguments):
        finish.commit = commit
        _barrier.wait(120)
        return commit(*arguments)

    finish.commit = commit_together if meet_at_commit else commit
    _barrier.wait(120)
    try:
        return run_job(shards, numbers, url, mode, storage_options=options).status
    except ConflictError:
        return "conflict"
    finally:
        finish.commit = commit
