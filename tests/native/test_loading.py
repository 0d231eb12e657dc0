import os
import subprocess
import sys

from tests.support.mnist import REPOSITORY
from unischema.engines import user_code

# Writes photos of several kinds, and reads them whole, centre-cropped and randomly cropped.
WRITE_AND_READ = """
import hashlib, itertools, sys
import numpy as np
import unischema
from tests.support.images import image_field, photo, saved
from tests.support.jpegs import SAMPLINGS, damaged_copies, jpeg_file
from unischema.native import loading

folder, digest = sys.argv[1], hashlib.sha256()
jpegs = [jpeg_file(75, 101, sampling, seed=seed) for seed, sampling in enumerate(SAMPLINGS * 3)]
jpegs += [saved(photo(75, 101), "jpeg", progressive=True), *damaged_copies(jpegs, 200)]
for number, data in enumerate(jpegs):
    for extension, content in (("jpg", data), ("png", saved(photo(75, 101, seed=number), "png"))):
        with open(f"{folder}/{number:03d}.{extension}", "wb") as file:
            file.write(content)
with open(f"{folder}/plan.csv", "w") as plan:
    plan.writelines(["@jpg,@png\\n", *(f"{n:03d}.jpg,{n:03d}.png\\n" for n in range(len(jpegs)))])
fields = {"jpg": image_field((75, 101, 3), "jpeg"), "png": image_field((75, 101, 3))}
source, schema = unischema.sources.TableSource(f"{folder}/plan.csv"), unischema.Unischema.from_json({"fields": fields})
unischema.materialize(source, schema, f"{folder}/out", engine="local", max_rejects=200)
for options in ({"decode": False}, {}, {"image_size": (50, 30)}, {"image_size": unischema.RandomResizedCrop(40)}):
    with unischema.make_reader(f"{folder}/out", is_batch=False, seed=0, **options) as reader:
        for row in reader:
            digest.update(b"".join(map(bytes, row)))
print(loading.shortfall(), reader.num_rows > 50, digest.hexdigest(), sep="\\n")
"""


def run(program, *arguments, cwd=REPOSITORY, **variables):
    command = [sys.executable, "-c", program, *arguments]
    done = subprocess.run(command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_datasets_and_pixels_are_the_same_without_the_kernels(kernels, tmp_path_factory):
    absent, *with_them = run(WRITE_AND_READ, tmp_path_factory.mktemp("on"))
    reason, *without = run(WRITE_AND_READ, tmp_path_factory.mktemp("off"), UNISCHEMA_NO_KERNELS="1")
    assert (absent, reason) == ("None", "UNISCHEMA_NO_KERNELS is set")
    assert with_them == without and without[0] == "True"


def from_archive(files, folder):
    program = (
        "from unischema.native import loading; found = loading.kernels(); "
        "print(loading.__file__, found and bool(found.check_jpegs([b''])[0]), loading.shortfall(), sep='\\n')"
    )
    origin, *outcome = run(program, cwd=folder, PYTHONPATH=str(user_code.write_archive(files, folder)))
    assert ".zip/" in origin
    return outcome


def test_executors_load_them_from_the_archive_that_they_are_sent(kernels, tmp_path):
    assert from_archive(user_code.package_files(), tmp_path) == ["False", "None"]


def test_kernels_that_are_missing_or_of_another_platform_are_done_without(tmp_path):
    files = {name: path for name, path in user_code.package_files().items() if not name.endswith(".so")}
    found, reason = from_archive(files, tmp_path)
    assert found == "None" and "install a C compiler" in reason
    found, reason = from_archive(files | {"unischema/native/kernels.abi3.so": REPOSITORY / "LICENSE"}, tmp_path)
    assert found == "None" and "kernels.abi3.so" in reason


def test_threads_may_all_be_the_first_to_ask(kernels):
    program = """
import importlib.machinery, threading, time
from concurrent.futures import ThreadPoolExecutor
from unischema.native import loading

# Between these two steps of an import, the module is listed but has no spec.
loader, created = importlib.machinery.ExtensionFileLoader, threading.Event()
create = loader.create_module
loader.create_module = lambda *given: (create(*given), created.set(), time.sleep(0.2))[0]
with ThreadPoolExecutor() as pool:
    first = pool.submit(loading.shortfall)
    created.wait()
    print(loading.shortfall(), first.result())
"""
    assert run(program) == ["None None"]
