import os
import subprocess
import sys

import pytest

TRANSFORM = """
import functools, logging, re
import helpers
from helpers import scale

log = logging.getLogger(__name__)
WORDS = {"cat", "dog", "eel"}
PATTERN = re.compile("a+")

class Tidy:
    def apply(self, entries):
        return entries

def clean(entries, limit=3):
    log.debug("%s", PATTERN)
    return Tidy().apply(scale(entries)) if entries["word"] in WORDS and helpers.LEAST < limit else None
"""
HELPERS = "LEAST = 1\ndef scale(entries):\n    return entries | {'x': entries['x'] * 2}\n"
PROGRAM = """
import pathlib, sys
from unischema import Unischema, UnischemaField
from unischema.sources import MnistSource
from unischema.write.fingerprint import fingerprint
from unischema.write.job import Job, Output

schema = Unischema("S", [UnischemaField("x", int)])
for folder in sys.argv[1:]:
    sys.modules.pop("prep", None), sys.modules.pop("helpers", None)
    sys.path.insert(0, folder)
    print(fingerprint(Job(MnistSource(folder, transform="prep:clean"), schema, Output(folder)), schema))
"""
EDITS = {
    "nothing": ("", ""),
    "a comment": ("    log.debug", "    # why\n\n    log.debug"),
    "the body": ("else None", "else entries"),
    "a default": ("limit=3", "limit=4"),
    "a constant": ('"eel"', '"elk"'),
    "a helper": ("* 2", "* 3"),
    "a helper's constant": ("LEAST = 1", "LEAST = 2"),
    "a method": ("        return entries\n", "        return None\n"),
}


def fingerprints(root, names, hash_seed):
    for number, name in enumerate(names):
        (root / str(number)).mkdir(parents=True)
        for file, text in (("prep.py", TRANSFORM), ("helpers.py", HELPERS)):
            (root / str(number) / file).write_text(text.replace(*EDITS[name]))
    command = [sys.executable, "-c", PROGRAM, *(str(root / str(number)) for number in range(len(names)))]
    printed = subprocess.check_output(command, text=True, env=os.environ | {"PYTHONHASHSEED": hash_seed})
    return dict(zip(names, printed.split(), strict=True))


@pytest.fixture(scope="module")
def edited(tmp_path_factory):
    return fingerprints(tmp_path_factory.mktemp("edits"), list(EDITS), "1")


def test_every_edit_of_the_code_counts_except_comments(edited):
    assert [name for name in edited if edited[name] == edited["nothing"]] == ["nothing", "a comment"]


def test_it_is_the_same_in_another_process_and_folder(tmp_path, edited):
    assert fingerprints(tmp_path, ["nothing"], "2")["nothing"] == edited["nothing"]
