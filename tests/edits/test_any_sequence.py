"""Random sequences of every operation, against a plain model of the rows.

Two jobs feed one dataset: one takes tar shards, and the other photos in class folders. A second dataset follows it.
Set UNISCHEMA_SEEDS to try more sequences than the suite does.
"""

import copy
import gzip
import io
import os
import random
import tarfile
from dataclasses import dataclass, field

import duckdb
import pyarrow as pa
import pytest
from PIL import Image

from tests.support.notes import CLASSES, LOCAL, SCHEMA, blob_of, files_holding, rows_in
from unischema import maintain, materialize
from unischema.cli.main import main
from unischema.errors import ConflictError, NotFoundError
from unischema.sources import DatasetSource, ImagesSource, TarSource

MIRROR = {"on_changed": "replace_edited", "on_missing": "delete"}
LABEL_MEMBERS = ["cls", "alt"]
"""A shard has two labels for each row, and an option of the job says which is taken."""


@dataclass
class Version:
    rows: list = field(default_factory=list)
    taken: dict = field(default_factory=dict)
    """By source: a shard's edition and label member, or a photo's class."""
    barred: set = field(default_factory=set)
    """The keys and sources that a plain delete keeps out."""
    edited: set = field(default_factory=set)
    """The sources whose rows were updated, or deleted by a condition."""
    in_ledger: set = field(default_factory=set)
    has_size: bool = False
    size_is_in_parts: bool = False
    """Otherwise it lies in column files, which DuckDB must not see."""


def source_of(row):
    """Such as key-03 for a shard, and photo-03 for a photo in any class."""
    return row["key"][:6] if row["key"].startswith("key") else row["key"][4:-4]


def keeps_its_content(row):
    """A shard's next edition has other labels throughout, and other content in every second row."""
    return not row["key"].endswith(("1", "3"))


def shard_rows(name, edition, member):
    keys, shift = [f"{name}-{number}" for number in range(4)], edition + LABEL_MEMBERS.index(member)
    return [{"key": k, "label": (n + shift) % 3, "blob": blob_of(k, edition * (n % 2))} for n, k in enumerate(keys)]


def photo_rows(name, label):
    Image.frombytes("L", (50, 50), blob_of(name)[:2500]).save(content := io.BytesIO(), "png")
    return [{"key": f"{CLASSES[label]}/{name}.png", "label": label, "blob": content.getvalue()}]


class World:
    def __init__(self, tmp_path, seed):
        self.root, self.url, self.draw = tmp_path, tmp_path / "dataset", random.Random(seed)
        self.shards, self.photos, self.gzipped, self.member = {}, {}, set(), "cls"
        self.now, self.versions, self.sources_made = Version(), {}, 0
        self.purged, self.needles = set(), set()
        """The keys, sources and contents that stay out for good; and the bytes that no file may hold."""
        self.purged_from = set()
        (tmp_path / "shards").mkdir()
        self.backfill()

    def new_name(self, kind):
        self.sources_made += 1
        return f"{kind}-{self.sources_made:02d}"

    def path_of(self, name):
        if name in self.photos:
            return self.root / "photos" / CLASSES[self.photos[name]] / f"{name}.png"
        return self.root / "shards" / f"{name[4:]}.tar{'.gz' * (name in self.gzipped)}"

    def write_shard(self, name):
        self.shards[name] = self.shards.get(name, -1) + 1
        with tarfile.open(self.path_of(name), "w") as tar:
            for row, other in zip(*(shard_rows(name, self.shards[name], each) for each in LABEL_MEMBERS), strict=True):
                labels = {"cls": CLASSES[row["label"]].encode(), "alt": CLASSES[other["label"]].encode()}
                for extension, content in (labels | {"bin": row["blob"]}).items():
                    header = tarfile.TarInfo(f"{row['key']}.{extension}")
                    header.size = len(content)
                    tar.addfile(header, io.BytesIO(content))

    def take(self, kind, states, rows_of):
        """What a job does to the model, given the state of each of its sources in the order that it lists them."""
        now = self.now
        stale = {name for name, state in now.taken.items() if name.startswith(kind) and states.get(name) != state}
        now.rows = [row for row in now.rows if source_of(row) not in stale]
        for name in (name for name, state in states.items() if now.taken.get(name) != state):
            for row in rows_of(name):
                if (now.barred | self.purged).isdisjoint([name, row["key"], row["blob"]]):
                    now.rows.append(row | ({"size": None} if now.has_size else {}))
        now.taken = {name: state for name, state in now.taken.items() if name not in stale} | states
        now.edited -= stale
        now.in_ledger |= states.keys()

    def run_shard_job(self, mode="append", **options):
        fields = {"key": "__key__", "label": {"from": self.member, "classes": CLASSES}, "blob": "bin"}
        source = TarSource(f"{self.root}/shards/*.tar*", fields=fields, **MIRROR)
        materialize(source, SCHEMA, self.url, mode=mode, row_group_rows=3, **options, **LOCAL)
        self.now = Version() if mode == "overwrite" else self.now
        states = {name: (edition, self.member) for name, edition in sorted(self.shards.items())}
        self.take("key", states, lambda name: shard_rows(name, *states[name]))

    def run_photo_job(self):
        fields = {"key": "path", "label": {"classes": CLASSES}, "blob": "image"}
        materialize(
            ImagesSource(self.root / "photos", fields=fields, **MIRROR), SCHEMA, self.url, mode="append", **LOCAL
        )
        states = dict(sorted(self.photos.items(), key=lambda each: each[::-1]))
        self.take("photo", states, lambda name: photo_rows(name, states[name]))

    def backfill(self):
        """A shard arrives; perhaps one changes, and one is removed."""
        plain = sorted(self.shards.keys() - self.gzipped)
        written = [self.new_name("key"), *self.draw.sample(plain, min(len(plain), self.draw.randint(0, 1)))]
        for name in written:
            self.write_shard(name)
        if len(self.shards) > 3 and (name := self.draw.choice(sorted(self.shards))) not in written:
            self.path_of(name).unlink()
            del self.shards[name]
        self.run_shard_job()

    def move(self):
        """A photo arrives, and up to two move to another class."""
        for name in [*self.draw.sample(sorted(self.photos), min(len(self.photos), 2)), self.new_name("photo")]:
            if name in self.photos:
                self.path_of(name).unlink()
            self.photos[name] = (self.photos.get(name, 0) + self.draw.randint(1, 2)) % 3
            self.path_of(name).parent.mkdir(parents=True, exist_ok=True)
            self.path_of(name).write_bytes(photo_rows(name, 0)[0]["blob"])
        self.run_photo_job()

    def recompress(self):
        """Only a shard that never changes, since nothing ties one with a new name and new content to its past."""
        if plain := [n for n, edition in self.shards.items() if not edition and n not in self.gzipped | self.purged]:
            old = self.path_of(name := self.draw.choice(plain))
            self.gzipped.add(name)
            self.path_of(name).write_bytes(gzip.compress(old.read_bytes(), 1))
            old.unlink()
            self.run_shard_job()

    def change_option(self):
        self.member = LABEL_MEMBERS[self.member == "cls"]
        self.run_shard_job()

    def overwrite(self):
        self.write_shard(self.new_name("key"))
        has_edits = self.now.edited or self.now.barred - self.purged
        try:
            self.run_shard_job("overwrite")
        except ConflictError as error:
            assert "discard_edits" in str(error)
            self.run_shard_job("overwrite", discard_edits=True)
        else:
            assert not has_edits

    def update(self):
        chosen = self.draw.sample(self.now.rows, min(3, len(self.now.rows)))
        for row in chosen:
            row["label"] = (row["label"] + self.draw.randint(1, 2)) % 3
            self.now.edited.add(source_of(row))
        lines = "".join(f"{row['key']},{CLASSES[row['label']]}\n" for row in chosen)
        (self.root / "fixes.csv").write_text(f"key,label\n{lines}")
        maintain.update(self.url, "key", self.root / "fixes.csv", **LOCAL)

    def remove(self, ways, purge):
        """Gives the result, the rows' test, and the key or source that is barred."""
        way = self.draw.choice(ways)
        if way == "source":  # so that the ledger has the files' present names
            for job in (self.run_shard_job, *[self.run_photo_job] * bool(self.photos)):
                job()
                self.check()
        rows = [row for row in self.now.rows if way != "where" or keeps_its_content(row)]
        rows = [row for row in rows if purge or way != "source" or source_of(row) in self.shards]
        if not rows or len(set(map(source_of, self.now.rows))) < 2:
            return None
        row = self.draw.choice(rows)
        key, name = row["key"], source_of(row)
        is_whole = way == "source" or name in self.photos
        options, bar = {
            "key": ({"key": "key", "keys": [key]}, key),
            "source": ({"source": self.path_of(name)}, name),
            "where": ({"where": f"key = '{key}'"}, None),
        }[way]
        print(" ", way, key)

        def is_hit(each):
            return source_of(each) == name if is_whole else each["key"] == key

        result = maintain.delete(self.url, **options, purge=purge, **LOCAL)
        self.now.rows = [each for each in self.now.rows if not is_hit(each)]
        if purge:
            self.purged |= {bar, row["blob"]}
            self.needles |= {(name if is_whole else key).encode(), row["blob"]}
        elif bar:
            self.now.barred.add(bar)
        else:
            self.now.edited.add(name)
        return result, name, is_hit

    def delete(self):
        self.remove(["key", "source", "where"], purge=False)

    def purge(self):
        if removed := self.remove(["key", "source", "where"], purge=True):
            result, name, is_hit = removed
            self.purged_from.add(name)
            held = {n: [row["blob"] for row in each.rows if is_hit(row)] for n, each in self.versions.items()}
            self.needles.update(*held.values())
            assert {number for number, blobs in held.items() if blobs} <= set(result.ended_versions)
            for number in set(result.ended_versions) & self.versions.keys():
                assert name in self.versions.pop(number).in_ledger, "it never had the source"
                with pytest.raises(NotFoundError, match="ended by the purge"):
                    rows_in(self.url, number)

    def column(self):
        if self.now.has_size:
            maintain.drop_column(self.url, "size", **LOCAL)
            self.now.rows = [{name: row[name] for name in row if name != "size"} for row in self.now.rows]
        else:
            maintain.add_column(self.url, "size", "int64", lambda batch: [blob[0] for blob in batch.blob], **LOCAL)
            self.now.rows = [row | {"size": row["blob"][0]} for row in self.now.rows]
        self.now.has_size, self.now.size_is_in_parts = not self.now.has_size, False

    def set_size(self):
        """From a frame, which adds the field if it isn't there."""
        chosen = self.draw.sample(self.now.rows, min(2, len(self.now.rows)))
        self.now.rows[:] = [row if self.now.has_size else {**row, "size": None} for row in self.now.rows]
        sizes = {row["key"]: (row.get("size") or 0) + 300 for row in chosen}
        for row in (row for row in self.now.rows if row["key"] in sizes):
            row["size"] = sizes[row["key"]]
        frame = pa.table({"key": list(sizes), "size": list(sizes.values())})
        maintain.update(self.url, "key", frame, add={"size": "int64"}, **LOCAL)
        self.now.has_size = True

    def merge(self):
        """A job brings one row with that field, and the row is then deleted."""
        name = self.new_name("merged")
        row = {"key": name, "label": 0, "blob": blob_of(name), "size": 1}
        schema = {"fields": SCHEMA["fields"] | {"size": "int32" if self.now.has_size else "int64"}}
        materialize([row], schema, self.url, mode="append", merge_schema=True, **LOCAL)
        self.now.rows = [{"size": None} | each for each in self.now.rows]
        self.now.rows = [{key: each[key] for key in row} for each in self.now.rows] + [row]
        self.now.has_size = True
        assert rows_in(self.url) == self.now.rows
        maintain.delete(self.url, key="key", keys=[name], **LOCAL)
        self.now.barred.add(self.now.rows.pop()["key"])

    def restore(self):
        number = self.draw.choice(sorted(self.versions))
        maintain.restore(self.url, number, **LOCAL)
        self.now = copy.deepcopy(self.versions[number])
        self.now.in_ledger |= self.purged_from  # a restore keeps their records, so that no append takes them again

    def compact(self):
        shuffle = ["--shuffle-seed", "1"] * self.draw.randint(0, 1)
        assert main(["compact", str(self.url), *shuffle, "--engine", "local", "--workers", "1"]) == 0
        self.now.size_is_in_parts = self.now.has_size
        if shuffle:
            order = [row["key"] for row in rows_in(self.url)]
            self.now.rows.sort(key=lambda row: order.index(row["key"]))

    def vacuum(self):
        for number in maintain.vacuum(self.url, retain_days=0).expired_versions:
            self.versions.pop(number, None)

    def follow(self):
        """The copy leaves out the field that comes and goes."""
        fields = SCHEMA["fields"]
        source = DatasetSource(self.url, on_changed="replace", on_missing="delete")
        materialize(source, SCHEMA, self.root / "copy", mode="append", **LOCAL)
        expected = sorted(tuple(row[name] for name in fields) for row in self.now.rows)
        assert sorted(tuple(row.values()) for row in rows_in(self.root / "copy")) == expected
        assert files_holding(self.root / "copy", *self.needles) == []

    def check(self):
        self.versions[maintain.history(self.url)[-1].version] = copy.deepcopy(self.now)
        assert rows_in(self.url) == self.now.rows
        seen = duckdb.sql(f"select * from '{self.url}/**/*.parquet' order by key").fetchall()
        assert seen == sorted(tuple(row.values())[: 3 + self.now.size_is_in_parts] for row in self.now.rows)
        assert files_holding(self.url, *self.needles) == []


STEPS = [
    *["backfill", "move", "purge"] * 3,
    *["update", "delete", "restore", "follow"] * 2,
    *["column", "set_size", "merge"],
    *["compact", "column", "vacuum", "overwrite", "recompress", "change_option"],
]
SEEDS = range(int(os.environ.get("UNISCHEMA_SEEDS", "12")))


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed > 1)) for seed in SEEDS])
def test_every_version_holds_what_the_model_does(tmp_path, seed):
    world = World(tmp_path, seed)
    world.check()
    for step in world.draw.choices(STEPS, k=30):
        print(step)
        getattr(world, step)()
        world.check()
    for number, version in world.versions.items():
        assert rows_in(world.url, number) == version.rows
    assert maintain.verify(world.url, deep=True).problems == []
    classes = maintain.inventory.open_folder(world.url, None).resolve().class_counts["label"]
    assert +classes == {label: n for label in range(3) if (n := sum(row["label"] == label for row in world.now.rows))}
