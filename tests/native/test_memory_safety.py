import struct
import subprocess
from pathlib import Path

import pytest

from tests.support.chunks import small_chunks
from tests.support.jpegs import damaged_copies, small_files
from tests.support.mnist import REPOSITORY


@pytest.mark.slow
def test_damaged_files_cause_no_stray_access_leak_or_undefined_behaviour(kernels, tmp_path):
    folder, program = REPOSITORY / "unischema" / "native", tmp_path / "fuzz"
    sources = [Path(__file__).with_name("fuzz.c"), *(file for file in folder.glob("*.c") if file.name != "module.c")]
    strict = ["-Wall", "-Wextra", "-Werror", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    # Not position-independent, as older sanitizers can crash at start-up where addresses are widely randomised.
    subprocess.run(["cc", "-O1", "-g", "-no-pie", *strict, "-I", folder, *sources, "-ldl", "-o", program], check=True)
    inputs = [*damaged_copies(small_files(), 60_000, seed=1), *damaged_copies(small_chunks(), 40_000)]
    files = b"".join(struct.pack("=I", len(data)) + data for data in inputs)
    done = subprocess.run([program], input=files, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    regions, chunks = map(int, done.stdout.split())
    assert regions > 20_000 and chunks > 5_000  # or the damage never got past the headers
