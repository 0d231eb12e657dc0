"""A reader's saved state: small, plain JSON, without secrets."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from unischema.dataset.table import Table
from unischema.errors import UsageError
from unischema.read.order.epoch import ORDER_VERSION
from unischema.read.order.schedule import Position, Stage, resharded
from unischema.read.plan import ReadPlan

_COUNTS = ("seed", "first_epoch", "epoch", "rows")
_KEYS = ("order_version", "dataset", "dataset_id", "version", "shuffle", "selection", "stages", *_COUNTS)


def state_of(plan: ReadPlan, position: Position) -> dict[str, Any]:
    stages = (*position.earlier, Stage(plan.schedule.sharding.count, position.taken, position.held_back))
    return {
        "order_version": ORDER_VERSION,
        "dataset": str(plan.table),
        "dataset_id": plan.table.identity,
        "version": plan.table.version,
        "rows": plan.schedule.rows,
        # As text, because many JSON tools round integers above 2**53.
        "seed": position.seed if position.seed < 1 << 53 else str(position.seed),
        "shuffle": plan.shuffle.to_json(),
        "selection": plan.selection.fingerprint,
        "first_epoch": position.first_epoch,
        "epoch": position.epoch,
        "stages": [list(stage if stage.held_back else stage[:2]) for stage in stages],
    }


def checked(given: Any) -> dict[str, Any]:
    """A copy of a state, once its keys and their types have been checked."""
    if not isinstance(given, Mapping):
        raise UsageError(f"A state is the dict that state_dict() returned, not a {type(given).__name__}.")
    state = dict(given)
    if state.get("order_version", ORDER_VERSION) != ORDER_VERSION:
        raise UsageError(
            f"This state has order version {state['order_version']!r}, but this release of unischema reads "
            f"version {ORDER_VERSION}. Resume with the release that saved it, or use start_epoch."
        )
    if isinstance(seed := state.get("seed"), str) and seed.isdecimal():
        state["seed"] = int(seed)
    wrong = [key for key in _KEYS if key not in state] or [key for key in _COUNTS if not is_count(state[key])]
    if not wrong:
        sound = {
            "stages": _are_stages(state["stages"]),
            "version": state["version"] is None or is_count(state["version"]),
            "first_epoch": state["first_epoch"] <= state["epoch"],
        }
        wrong = [key for key, is_sound in sound.items() if not is_sound]
    if wrong:
        raise UsageError(
            f"This isn't a reader's state: its {wrong[0]!r} is missing or wrong. Pass one from state_dict()."
        )
    return state


def is_count(value: Any) -> bool:
    return type(value) is int and value >= 0


def _are_stages(stages: Any) -> bool:
    def is_stage(stage: Any) -> bool:
        if not (isinstance(stage, list | tuple) and len(stage) in (2, 3) and all(map(is_count, stage))):
            return False
        shards, taken, held_back = Stage(*stage)
        return shards > 0 and held_back <= min(taken, 1)

    return isinstance(stages, list | tuple) and len(stages) > 0 and all(map(is_stage, stages))


def check_dataset(state: Mapping[str, Any], table: Table) -> None:
    if state["dataset_id"] == table.identity:
        return
    if table.version is None and state["version"] is None and state["dataset"] == str(table):
        # A plain folder has no versions, so treat changed files as a new version: fine between epochs.
        if not _position(state).mid_epoch:
            return
        raise UsageError(
            f"The files in {table} have changed since this state was saved in the middle of an epoch. "
            f"Restore them, or drop the state and pass start_epoch={state['epoch']}."
        )
    raise UsageError(
        f"This state is of the dataset {state['dataset']} (id {state['dataset_id']}), not of {table} "
        f"(id {table.identity}). Open that dataset, or start without the state."
    )


def position_of(given: Any, plan: ReadPlan, seed: int | None) -> Position:
    """Where a state puts a reader. `seed` is the one that the caller asked for, if any."""
    state = checked(given)
    check_dataset(state, plan.table)
    position = _position(state)
    if not position.mid_epoch:
        return position if seed is None else replace(position, seed=seed)
    ours = state_of(plan, position) | {"seed": position.seed if seed is None else seed}
    for key, remedy in (
        ("version", "Pass the state to make_reader(state=...), which opens its version"),
        ("seed", "Leave the seed out"),
        ("shuffle", "Use the same shuffle settings"),
        ("rows", "Use the same filters, predicate and NGram"),
        ("selection", "Use the same filters, predicate and NGram"),
    ):
        if state[key] != ours[key]:
            raise UsageError(
                f"This state was saved in the middle of an epoch with {key} {state[key]}, but this reader of "
                f"{plan.table} has {ours[key]}. {remedy}; a change can take over only at an epoch's end."
            )
    return resharded(position, state["stages"][-1][0], plan.schedule.sharding.count)


def _position(state: Mapping[str, Any]) -> Position:
    *earlier, last = (Stage(*stage) for stage in state["stages"])
    return Position(state["seed"], state["first_epoch"], state["epoch"], last.taken, tuple(earlier), last.held_back)
