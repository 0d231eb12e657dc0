"""Every example in the package runs, and every public name is documented."""

import ast
import doctest
import re
import shutil

import numpy as np
import pytest

from scripts import api_reference as api
from tests.support.datasets import write_dataset
from unischema import Unischema, UnischemaField

# An example gets a marker if its text shows that it needs more than the quick suite has.
NEEDS = {
    "torch": r"torch|make_data_loader|DataLoader|decimal_friendly_collate",
    "spark": r"SparkSession",
    "airflow": r"adapters\.airflow",
}
RUN_ELSEWHERE = """import doctest, sys
test = doctest.DocTestParser().get_doctest(sys.argv[1], {}, "example", None, 0)
sys.exit(doctest.DocTestRunner().run(test).failed)
"""
PUBLIC = [(module, name) for module in api.PUBLIC_MODULES for name in api.exported(module)]


def examples():
    def within(node, prefix):
        if ">>>" in (text := ast.get_docstring(node) or ""):
            code = "".join(example.source for example in doctest.DocTestParser().get_examples(text))
            marks = [getattr(pytest.mark, need) for need, sign in NEEDS.items() if re.search(sign, code)]
            yield pytest.param(text, id=prefix, marks=marks)
        for child in node.body:
            if isinstance(child, ast.FunctionDef | ast.ClassDef):
                yield from within(child, f"{prefix}:{child.name}")

    package = api.REPOSITORY / "unischema"
    for file in sorted(package.rglob("*.py")):
        if ">>>" in (source := file.read_text()):
            yield from within(ast.parse(source), file.relative_to(package).as_posix())


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    fields = [UnischemaField("idx", int), UnischemaField("digit", int), UnischemaField("image", np.uint8, (28, 28))]
    rows = [{"idx": n, "digit": n % 10, "image": np.full((28, 28), n, np.uint8)} for n in range(20)]
    return write_dataset(tmp_path_factory.mktemp("docstrings") / "digits", Unischema("Digits", fields), rows)


@pytest.mark.parametrize("text", list(examples()))
def test_the_example_runs(text, digits, tmp_path, monkeypatch, request):
    if request.node.get_closest_marker("airflow"):
        done = request.getfixturevalue("airflow").run("-c", RUN_ELSEWHERE, text)
        assert done.returncode == 0, done.stdout
        return
    if request.node.get_closest_marker("spark"):
        request.getfixturevalue("spark")
    shutil.copytree(digits, tmp_path / "digits")
    monkeypatch.chdir(tmp_path)
    test, report = doctest.DocTestParser().get_doctest(text, {"__name__": "__main__"}, "example", None, 0), []
    result = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(test, out=report.append)
    assert result.attempted
    assert not result.failed, "".join(report)


def test_every_public_name_has_a_docstring():
    lacking = []
    for module, name in PUBLIC:
        full_name, node = api.definition(module, name)
        named = [(name, node), *((f"{name}.{member}", each) for member, each in api.members(full_name, node))]
        lacking += [f"{module}.{name}" for name, each in named if each is None or not ast.get_docstring(each)]
    assert lacking == []


def test_every_public_function_states_its_arguments_and_has_an_example():
    lacking = []
    for module, name in PUBLIC:
        _, node = api.definition(module, name)
        if isinstance(node, ast.FunctionDef):
            lacking += [f"{module}.{name}: {part}" for part in ("Args:", ">>>") if part not in ast.get_docstring(node)]
    assert lacking == []


def test_the_reference_shows_a_call_as_its_docstring_has_it():
    section = api.page().partition("### `open_dataset`")[2].partition("\n### ")[0]
    assert "open_dataset(url, version=None, *, schema_fields=None, filters=None," in section
    assert "\n- `version`: A version's number or tag. By default the latest.\n" in section
    assert "```pycon\n>>> from unischema import open_dataset\n" in section
