"""Task keys and source numbers. Each depends on its own task alone, so that a later plan can reuse tasks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from unischema.dataset.metadata.provenance import first_source_number
from unischema.sources.files import size_of
from unischema.sources.inputs import Input, TaskInput
from unischema.write.plan.fingerprint import digest
from unischema.write.plan.identity import stored_identity
from unischema.write.plan.sections import StoredInputs


@dataclass(frozen=True, slots=True)
class InputUse:
    """One task's use of one input."""

    source_number: int
    piece: int = 0
    pieces: int = 1
    """Tasks that share an input each take the checksum of one piece of it."""


class InputNumbering:
    """It travels to every task, so it holds only a key for each task, and the inputs that are shared."""

    def __init__(self, staging_id: str, task_inputs: Sequence[TaskInput], buckets: int) -> None:
        self._staging_id = staging_id
        tasks_of = defaultdict(list)
        for task, task_input in enumerate(task_inputs):
            for each in () if isinstance(task_input.inputs, StoredInputs) else task_input.inputs:
                tasks_of[each.id].append(task)
        self._shared = {name: tasks for name, tasks in tasks_of.items() if len(tasks) > 1}
        self.keys = [
            digest([staging_id, buckets, each.key, self._described(each.inputs, task)])[:16]
            for task, each in enumerate(task_inputs)
        ]
        """Equal for two tasks only if they write equal parts."""

    def uses(self, task: int, task_input: TaskInput) -> list[InputUse]:
        """For each of the task's inputs: its source number, and which piece of the input this task checksums."""
        uses = []
        for number, each in enumerate(task_input.inputs, first_source_number(self.keys[task])):
            if tasks := self._shared.get(each.id):
                own_number = first_source_number(digest([self._staging_id, stored_identity(each)])[:16])
                uses.append(InputUse(own_number, tasks.index(task), len(tasks)))
            else:
                uses.append(InputUse(number))
        return uses

    def size(self, task: int, task_input: TaskInput) -> int:
        """About how many bytes a task reads."""
        if isinstance(task_input.inputs, StoredInputs):
            return task_input.inputs.size
        return sum(size_of(each) // len(self._shared.get(each.id) or [task]) for each in task_input.inputs)

    def _described(self, inputs: Sequence[Input], task: int) -> list[Any]:
        if isinstance(inputs, StoredInputs):
            return [inputs.digest, sorted(inputs.left_out)]
        shared = (self._shared.get(each.id) for each in inputs)
        places = (tasks and (tasks.index(task), len(tasks)) for tasks in shared)
        return list(zip(map(stored_identity, inputs), places, strict=True))
