"""One rule for the reader, a mix and every adapter: the first loop after a resume is the rest of the saved one."""

import itertools
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unischema
from tests.support.reading import through_json, write_groups
from unischema import WeightedSamplingReader, make_reader

EPOCHS = 3
ADAPTERS = [
    "reader",
    "make_dataset",
    pytest.param("make_data_loader", marks=pytest.mark.torch),
    pytest.param("ReaderDataset", marks=pytest.mark.torch),
]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    return write_groups(tmp_path_factory.mktemp("resuming") / "rows.parquet", [200, 100])


def opened(url, kind, state=None, **options):
    def one(seed, **more):
        return make_reader(url, schema_fields=["id"], batch_size=128, seed=seed, **options, **more)

    reader = {
        "one": lambda: one(0),
        "mix": lambda: WeightedSamplingReader([one(0), one(1)], [0.8, 0.2], seed=3),
        # One batch an epoch, where rank 0 has two.
        "short shard": lambda: one(0, cur_shard=1, shard_count=2, equalize="none", filters=[("id", "<", 257)]),
    }[kind]()
    if state is not None:
        reader.load_state_dict(through_json(state))
    return reader


def adapted(reader, adapter):
    if adapter == "ReaderDataset":
        from unischema.adapters.torch import ReaderDataset

        return ReaderDataset(reader)
    return reader if adapter == "reader" else getattr(unischema, adapter)(reader)


def ids_of(batch):
    return np.asarray(batch["id"] if isinstance(batch, dict) else batch.id).tolist()


def training(reader, adapter, first_epoch):
    """Each step's epoch and rows, with the state after it."""
    steps = []
    with reader:
        batches = adapted(reader, adapter)
        for epoch in range(first_epoch, EPOCHS):
            for batch in batches:
                counted = adapter in ("make_dataset", "ReaderDataset")
                state = reader.state_dict(items_consumed=len(steps) + 1) if counted else batches.state_dict()
                steps.append(((epoch, ids_of(batch)), state))
            if adapter == "reader":
                reader.reset()
    return steps


@pytest.mark.parametrize("kind", ["one", "mix", "short shard"])
@pytest.mark.parametrize("adapter", ADAPTERS)
def test_a_resume_at_every_step_gives_the_unbroken_run(url, adapter, kind):
    expected = [step for step, _ in training(opened(url, kind), "reader", 0)]
    unbroken = training(opened(url, kind), adapter, 0)
    assert [step for step, _ in unbroken] == expected
    for done, ((epoch, _), state) in enumerate(unbroken, 1):
        if kind == "short shard" and adapter in ("make_dataset", "ReaderDataset") and epoch:
            continue  # a count is of the steps that all ranks take
        reader = opened(url, kind, state)
        assert reader.epoch == epoch or adapter in ("make_dataset", "ReaderDataset")
        assert [step for step, _ in training(reader, adapter, reader.epoch)] == expected[done:]


@pytest.mark.torch
def test_the_loop_in_the_docs_is_right_at_every_step(url):
    page = (Path(__file__).parents[2] / "docs" / "distributed.md").read_text()
    (loop,) = (block for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "state=saved" in block)

    def run(saved):
        seen, states = [], []
        names = {"make_reader": make_reader, "make_data_loader": unischema.make_data_loader, "url": url}
        exec(loop, names | {"saved": saved, "train": lambda batch: seen.append(ids_of(batch)), "save": states.append})
        return seen, states

    whole, states = run(None)
    assert whole == [ids_of(batch) for batch in opened(url, "one", num_epochs=3)]
    for done, state in enumerate(states, 1):
        assert run(through_json(state))[0] == whole[done:]


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_a_finished_run_of_several_epochs_stays_finished(url, adapter):
    state = opened(url, "one", num_epochs=2).state_dict(items_consumed=6)
    with opened(url, "one", state, num_epochs=2) as reader:
        assert list(adapted(pickle.loads(pickle.dumps(reader)), adapter)) == []
    with opened(url, "one", state, num_epochs=3) as reader:
        assert len(list(adapted(reader, adapter))) == 3


@pytest.mark.torch
def test_a_loaders_finished_run_of_several_epochs_stays_finished(url):
    with unischema.make_data_loader(opened(url, "one", num_epochs=2)) as loader:
        assert len(list(loader)) == 6
        state = loader.state_dict()
    with unischema.make_data_loader(opened(url, "one", state, num_epochs=2)) as loader:
        assert list(loader) == []


@pytest.mark.torch
@pytest.mark.parametrize("kind", ["one", "mix"])
@pytest.mark.parametrize("adapter", ADAPTERS)
def test_a_loaders_state_from_after_its_loop_resumes_with_the_next_epoch(url, adapter, kind):
    with unischema.make_data_loader(opened(url, kind)) as loader:
        list(loader)
        state, expected = loader.state_dict(), [ids_of(batch) for batch in loader]
    with opened(url, kind, state) as reader:
        assert reader.epoch == 1
        assert [ids_of(batch) for batch in adapted(reader, adapter)] == expected


@pytest.mark.parametrize("adapter", ADAPTERS[1:])
def test_a_released_state_from_an_epochs_end_goes_on_as_it_did(url, adapter):
    state = opened(url, "one").state_dict(items_consumed=3)
    assert "on_last_item" not in state
    with opened(url, "one", state) as reader:
        found = [ids_of(batch) for batch in adapted(reader, adapter)]
    assert found == [ids_of(batch) for batch in opened(url, "one", start_epoch=1)]


@pytest.mark.parametrize("adapter", ADAPTERS[1::2])
def test_a_count_that_reaches_an_epochs_end_resumes_with_the_next_epoch(url, adapter):
    expected = [ids_of(batch) for batch in opened(url, "one", start_epoch=1)]
    for resets in (False, True):
        with opened(url, "one", opened(url, "one").state_dict(items_consumed=3)) as reader:
            if resets:
                reader.reset()
            assert (reader.epoch, [ids_of(batch) for batch in adapted(reader, adapter)]) == (1, expected)


@pytest.mark.parametrize("kind", ["one", "mix"])
def test_loops_over_the_reader_are_the_same_with_and_without_reset(url, kind):
    with opened(url, kind) as reader:
        found = [(epoch, ids_of(batch)) for epoch in range(EPOCHS) for batch in reader]
    assert found == [step for step, _ in training(opened(url, kind), "reader", 0)]


def test_a_readers_state_from_after_its_loop_resumes_with_the_next_epoch_unless_the_run_is_over(url):
    for num_epochs, expected in ((1, [ids_of(batch) for batch in opened(url, "one", start_epoch=1)]), (2, [])):
        with opened(url, "one", num_epochs=num_epochs) as reader:
            list(reader)
        assert [ids_of(batch) for batch in opened(url, "one", reader.state_dict(), num_epochs=num_epochs)] == expected


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("asks_length", [False, True])
@pytest.mark.parametrize("steps", [3, 8, None])
def test_a_stateful_loader_that_batches_rows_resumes_in_a_later_epoch(url, asks_length, steps):
    from torchdata.stateful_dataloader import StatefulDataLoader

    def start():
        readers = [make_reader(url, schema_fields=["id"], is_batch=False, seed=seed) for seed in (1, 2)]
        loader = StatefulDataLoader(
            adapted(WeightedSamplingReader(readers, [9, 1]), "ReaderDataset"), 32, num_workers=2
        )
        assert not asks_length or len(loader)
        return loader

    unbroken, broken, resumed = start(), start(), start()
    expected = [ids_of(batch) for _ in range(4) for batch in unbroken]
    seen = [ids_of(batch) for most in (None, steps) for batch in itertools.islice(broken, most)]
    resumed.load_state_dict(broken.state_dict())
    assert seen + [ids_of(batch) for _ in range(3 if steps else 2) for batch in resumed] == expected


def stateful_loader(workers):
    def build(reader):
        from torchdata.stateful_dataloader import StatefulDataLoader

        persistent = workers == 3
        dataset = adapted(reader, "ReaderDataset")
        return StatefulDataLoader(dataset, batch_size=None, num_workers=workers, persistent_workers=persistent)

    return build


SAVES_ITSELF = {
    "reader": lambda reader: reader,
    "make_data_loader": unischema.make_data_loader,
    "regrouped": lambda reader: unischema.make_data_loader(reader, 45),
    **{f"StatefulDataLoader, {workers} workers": stateful_loader(workers) for workers in (0, 2, 3)},
}


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(
    "adapter",
    [*ADAPTERS, *(pytest.param(name, marks=pytest.mark.torch) for name in SAVES_ITSELF if name not in ADAPTERS)],
)
@settings(max_examples=15)
@given(data=st.data())
def test_stopping_at_random_steps_and_resuming_gives_the_unbroken_run(url, adapter, data):
    options = {
        "batch_size": data.draw(st.sampled_from([25, 33, 128])),
        "shuffle": data.draw(st.sampled_from([True, False, "global"])),
        "num_epochs": data.draw(st.integers(1, 2)),
        **data.draw(st.sampled_from([{}, {"cur_shard": 1, "shard_count": 2}, {"cur_shard": 6, "shard_count": 7}])),
    }
    is_mix = adapter != "regrouped" and data.draw(st.booleans())
    seed = data.draw(st.integers(0, 9))

    def start(state, seed):
        readers = [make_reader(url, schema_fields=["id"], seed=seed, **options) for _ in range(2)]
        reader = WeightedSamplingReader(readers, [3, 1]) if is_mix else readers[0]
        batches = SAVES_ITSELF[adapter](reader) if adapter in SAVES_ITSELF else adapted(reader, adapter)
        if state is not None:
            (batches if adapter in SAVES_ITSELF else reader).load_state_dict(pickle.loads(state))
        return reader, batches

    def steps(reader, batches, first_loop):
        if adapter not in SAVES_ITSELF:  # a count leaves it to the reader to say which loop is next
            first_loop = reader.epoch // reader.num_epochs
        return ((loop, ids_of(batch)) for loop in range(first_loop, EPOCHS) for batch in batches)

    unbroken = list(steps(*start(None, seed), 0))
    seen, state = [], None
    for stop in sorted(data.draw(st.sets(st.integers(1, len(unbroken)), min_size=1, max_size=3))):
        # A state brings its own seed.
        reader, batches = start(state, None if state else seed)
        with reader:
            running, count = steps(reader, batches, seen[-1][0] if seen else 0), stop - len(seen)
            seen += itertools.islice(running, count)
            state = pickle.dumps(batches.state_dict() if adapter in SAVES_ITSELF else reader.state_dict(count))
    assert seen + list(steps(*start(state, None), seen[-1][0])) == unbroken
