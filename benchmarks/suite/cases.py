"""What is measured. A case's first entry is the one that the others are compared with."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

RATE, SECONDS, MEGABYTES = "rows/s", "s", "MB"
BEST_PEER = "the best peer"


@dataclass(frozen=True)
class Entry:
    """One function of a contender's module, on one data set."""

    label: str
    module: str
    function: str
    data: str
    options: Mapping[str, Any] = field(default_factory=dict)
    tuning: tuple[str, tuple[str, ...]] | None = None
    """An option and its values. The first round tries each, and later rounds keep the fastest."""
    stored: bool = True
    """Whether it reads the contender's own copy of the data, and not the raw files."""
    one_core: bool = False
    kernels: bool = True
    environment: str | None = None
    """Where it runs, if that isn't its module's usual environment."""
    baseline: bool = False
    """Whether it runs the other checkout of unischema that `--baseline` names."""
    s3_delay: float | None = None
    shared: bool = True
    """Whether another case's run of the same work may stand in for it. That run can be minutes away."""


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    entries: list[Entry]
    headline: str | None = None
    """The entry to compare with in the first table and the chart, if the case belongs there."""
    unit: str = RATE


_POOLS = ("pool", ("thread", "process", "dummy"))
_DECODING_ORDERS = ("decode, then batch", "decode by the batch")


def ours(function: str, data: str, label: str = "unischema", **settings: Any) -> Entry:
    return Entry(label, "ours", function, data, **settings)


def petastorm(function: str, data: str, **settings: Any) -> Entry:
    return Entry("Petastorm", "petastorm", function, data, **settings)


def tensorflow_pair(data: str, **options: Any) -> list[Entry]:
    orders = ("shards interleaved", "shards in turn") if data == "digits" else _DECODING_ORDERS
    return [
        ours("to_tensorflow", data, options=options),
        Entry("TFRecord", "tfrecord", "to_tensorflow", data, options, tuning=("order", orders)),
    ]


def crop_field(crop: str, data: str = "ordinary") -> list[Entry]:
    options = {"crop": crop}
    peers = {"DALI": "dali", "torchvision": "torchvision", "Grain with OpenCV": "grain", "SPDL": "spdl", "FFCV": "ffcv"}
    return [
        ours("to_numpy", data, options=options),
        ours("to_tensorflow", data, "unischema, to tf.data", options=options),
        Entry("tf.data", "tfrecord", "to_tensorflow", data, options, tuning=("order", _DECODING_ORDERS)),
        *(Entry(label, module, "to_numpy", data, options) for label, module in peers.items()),
    ]


def takers(count: int) -> list[Entry]:
    modules = {"unischema": "ours", "Lance": "lance", "ArrayRecord": "grain"}
    return [Entry(label, module, "take", "ordinary", {"count": count}) for label, module in modules.items()]


def torch_workers(label: str, workers: int) -> Entry:
    return ours("torch_epoch", "ordinary", label, options={"workers": workers}, environment="peers", s3_delay=0)


def numpy_field(data: str) -> list[Entry]:
    return [
        ours("to_numpy", data),
        petastorm("to_numpy", data, tuning=_POOLS),
        Entry("WebDataset", "webdataset", "to_numpy", data, stored=data == "digits"),
        Entry("LitData", "litdata", "to_numpy", data),
    ]


def writers(data: str, litdata: str) -> list[Entry]:
    return [
        ours("write", data, stored=False),
        petastorm("write", data, stored=False),
        Entry(litdata, "litdata", "write", data, stored=False),
    ]


def on_disk(data: str) -> list[Entry]:
    modules = {"unischema": "ours", "TFRecord": "tfrecord", "Petastorm": "petastorm", "LitData": "litdata"}
    shards = Entry("WebDataset", "webdataset", "megabytes_on_disk", data, stored=data == "digits")
    return [*(Entry(label, module, "megabytes_on_disk", data) for label, module in modules.items()), shards]


def by_cores(data: str) -> list[Entry]:
    return [ours("to_numpy", data, "all cores"), ours("to_numpy", data, "one core", one_core=True)]


def by_kernels(data: str) -> list[Entry]:
    return [ours("to_numpy", data, "with"), ours("to_numpy", data, "without", kernels=False)]


def by_size(function: str, **settings: Any) -> list[Entry]:
    return [ours(function, "digits-x10", "ten times", **settings), ours(function, "digits", "once", **settings)]


CASES = [
    Case("random-crop", "Ordinary photos, random crop to 224", crop_field("random"), headline=BEST_PEER),
    Case("centre-crop", "Ordinary photos, centre crop to 224", crop_field("centre"), headline=BEST_PEER),
    Case("take-128", "128 random rows, undecoded", takers(128), headline="Lance"),
    Case("take-1", "One random row, undecoded", takers(1), headline="Lance"),
    Case(
        "global-shuffle",
        'Random crop with shuffle="global"',
        [
            ours("to_numpy", "ordinary", options={"crop": "random", "shuffle": "global"}),
            ours("to_numpy", "ordinary", "our default order", options={"crop": "random"}, shared=False),
        ],
        headline="our default order",
    ),
    Case(
        "torch-workers",
        "Fetched in an epoch by 4 PyTorch workers",
        [torch_workers("unischema", 4), torch_workers("no workers", 0)],
        headline="no workers",
        unit=MEGABYTES,
    ),
    Case(
        "write-ordinary",
        "Write ordinary photos on the local engine",
        [
            ours("write_without_spark", "ordinary-x3", stored=False),
            ours("write_without_spark", "ordinary-x3", "the baseline", stored=False, baseline=True),
            Entry("LitData, unchecked", "litdata", "write", "ordinary-x3", stored=False),
        ],
        headline="the baseline",
    ),
    Case(
        "crop-x10",
        "Random crop, by amount of data",
        [
            ours("to_numpy", "ordinary-x10", "ten times", options={"crop": "random"}),
            ours("to_numpy", "ordinary", "once", options={"crop": "random"}),
        ],
    ),
    Case("large-crop", "12-megapixel photos, random crop to 224", crop_field("random", "large"), headline=BEST_PEER),
    Case("progressive-crop", "Progressive photos, random crop to 224", crop_field("random", "progressive"), BEST_PEER),
    Case("digits-tf", "Digits to tf.data", tensorflow_pair("digits"), headline="TFRecord"),
    Case(
        "photos-tf",
        "Photos to tf.data",
        [
            *tensorflow_pair("photos"),
            # Its window then holds as many rows as TFRecord's buffer.
            ours("to_tensorflow", "photos", "unischema, 512 MB buffer", options={"shuffle_buffer_mb": 512}),
        ],
        headline="TFRecord",
    ),
    Case("digits-numpy", "Digits to NumPy batches", numpy_field("digits"), headline="Petastorm"),
    Case(
        "photos-numpy",
        "Photos to NumPy batches",
        [
            *numpy_field("photos"),
            Entry("decoding alone", "decoding", "to_numpy", "photos", stored=False),
            Entry("libjpeg-turbo alone", "decoding", "to_numpy", "photos", stored=False, kernels=False),
        ],
        headline="decoding alone",
    ),
    Case("write-digits", "Write digits, Spark up", writers("digits", "LitData"), headline="Petastorm"),
    Case(
        "write-photos",
        "Write photos, Spark up, every image checked",
        writers("photos", "LitData, unchecked"),
        headline="Petastorm",
    ),
    Case(
        "photos-s3",
        "Photos from MinIO, 30 ms added to each request",
        [ours("to_numpy", "photos", s3_delay=0.03), ours("to_numpy", "photos", "local disk", shared=False)],
        headline="local disk",
    ),
    Case(
        "photos-s3-apart",
        "The same on one core, which leaves the other to MinIO and the proxy",
        [
            ours("to_numpy", "photos", s3_delay=0.03, one_core=True),
            ours("to_numpy", "photos", "local disk", one_core=True),
        ],
    ),
    Case(
        "first-batch",
        "First batch after make_reader",
        [ours("first_batch", "photos", "photos"), ours("first_batch", "digits", "digits")],
        unit=SECONDS,
    ),
    Case("png", "PNG photos to tf.data", tensorflow_pair("png")),
    Case(
        "table",
        "200 scalar columns to NumPy batches",
        [ours("to_numpy", "table"), petastorm("table_to_numpy", "table", tuning=_POOLS, stored=False)],
    ),
    Case(
        "rows",
        "Digits, row by row",
        [ours("rows", "digits"), petastorm("to_numpy", "digits", options={"stack": False}, tuning=_POOLS)],
    ),
    Case(
        "transform",
        "Digits through a pure-Python TransformSpec",
        [ours("transformed", "digits", f"{pool} pool", options={"pool": pool}) for pool in ("process", "thread")],
    ),
    Case("digits-cores", "Digits to NumPy batches, by cores", by_cores("digits")),
    Case("photos-cores", "Photos to NumPy batches, by cores", by_cores("photos")),
    Case("digits-kernels", "Digits to NumPy batches, by C kernels", by_kernels("digits")),
    Case("photos-kernels", "Photos to NumPy batches, by C kernels", by_kernels("photos")),
    Case("read-x10", "Read digits, by amount of data", by_size("to_numpy")),
    Case("write-x10", "Write digits without Spark, by amount of data", by_size("write_without_spark", stored=False)),
    Case(
        "spark-submit",
        "The whole ./spark-submit.sh command, on digits",
        [ours("spark_submit", "digits", stored=False), ours("bare_spark", "digits", "bare Spark", stored=False)],
        unit=SECONDS,
    ),
    Case("digits-disk", "Digits on disk", on_disk("digits"), unit=MEGABYTES),
    Case("photos-disk", "Photos on disk", on_disk("photos"), unit=MEGABYTES),
]
