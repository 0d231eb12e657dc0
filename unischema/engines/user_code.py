"""Telling the user's own modules from installed ones, and packing them for executors."""

import ast
import contextlib
import functools
import hashlib
import importlib.util
import io
import sys
import sysconfig
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from unischema.threads import parse_python

_OWN_PACKAGE = Path(__file__).resolve().parents[1]
_STANDARD_LIBRARY = Path(sysconfig.get_paths()["stdlib"]).resolve()


@dataclass(frozen=True)
class Zipped:
    """A file in a zip on `sys.path`, which is how Spark's `--py-files` and cluster deploy mode bring code."""

    archive: Path
    member: str

    @property
    def name(self) -> str:
        return self.member.rpartition("/")[2]

    def read_bytes(self) -> bytes:
        with zipfile.ZipFile(self.archive) as archive:
            return archive.read(self.member)


CodeFile = Path | Zipped


def is_users(module_name: str | None) -> bool:
    return module_name == "__main__" or _users_file(module_name or "") is not None


def _users_file(module_name: str) -> CodeFile | None:
    file = getattr(sys.modules.get(module_name), "__dict__", {}).get("__file__")
    return _if_users(module_name, file)


def _if_users(module_name: str, file: object) -> CodeFile | None:
    if not isinstance(file, str) or not file.endswith(".py"):
        return None
    path = Path(file).resolve()
    installed = {"site-packages", "dist-packages"} & set(path.parts) or path.is_relative_to(_STANDARD_LIBRARY)
    if installed or module_name.partition(".")[0] in ("unischema", "pyspark", "py4j"):
        return None
    if path.is_file():
        return path
    archive = next(filter(Path.is_file, path.parents), None)
    if archive and (member := path.relative_to(archive).as_posix()) in _members(archive):
        return Zipped(archive, member)
    return None


def _members(archive: Path) -> frozenset[str]:
    status = archive.stat()
    return _members_as_of(archive, status.st_mtime_ns, status.st_size)


@functools.lru_cache(16)
def _members_as_of(archive: Path, *_: int) -> frozenset[str]:
    try:
        with zipfile.ZipFile(archive) as opened:
            return frozenset(name for name in opened.namelist() if not name.endswith("/"))
    except (OSError, zipfile.BadZipFile):
        return frozenset()


def imported_trees(names: Iterable[str], package: str) -> dict[str, ast.Module]:
    """The syntax trees of the user's modules that importing these names would run.

    Nothing is imported: a module that a function imports late may need libraries that only executors have.
    """
    return {module: tree for module, _, tree in _imported(names, package)}


def _imported(names: Iterable[str], package: str) -> Iterator[tuple[str, CodeFile, ast.Module]]:
    seen = set()
    pending = [(name, package) for name in names]
    while pending:
        for module, path in _files_along(*pending.pop()):
            if module not in seen and (tree := _parsed(path)):
                seen.add(module)
                yield module, path, tree
                within = module if path.name == "__init__.py" else module.rpartition(".")[0]
                pending += [(name, within) for name in _imports_in(tree)]


def _parsed(path: CodeFile) -> ast.Module | None:
    try:
        tree: ast.Module = parse_python(path.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return None  # the task that imports the module will report the error
    return tree


def _imports_in(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = "." * node.level + (f"{node.module}." if node.module else "")
            yield from (start + alias.name for alias in node.names)


def _files_along(name: str, package: str) -> Iterator[tuple[str, CodeFile]]:
    """The user's modules among a dotted name and its parent packages, each with its file."""
    with contextlib.suppress(ImportError, ValueError):
        module, *below = importlib.util.resolve_name(name, package).split(".")
        if (spec := importlib.util.find_spec(module)) is None:
            return
        files = [(module, spec.origin)]
        folders = [Path(folder) for folder in spec.submodule_search_locations or ()]
        for part in below:
            module, folders = f"{module}.{part}", [folder / part for folder in folders]
            files += [(module, f"{folder}{end}") for folder in folders for end in ("/__init__.py", ".py")]
        yield from ((module, path) for module, file in files if (path := _if_users(module, file)))


def users_files() -> dict[str, CodeFile]:
    """The user's loaded modules and the ones that they may import later, keyed by their paths in the archive."""
    loaded = {name: path for name in list(sys.modules) if not name.startswith("__") and (path := _users_file(name))}
    script = (main := _users_file("__main__")) and _parsed(main)
    names = [*loaded, *(_imports_in(script) if script else ())]
    files: dict[str, CodeFile] = {}
    for name, path in ({name: path for name, path, _ in _imported(names, "")} | loaded).items():
        stem = name.replace(".", "/")
        files[f"{stem}/__init__.py" if path.name == "__init__.py" else f"{stem}.py"] = path
        if isinstance(path, Zipped) and path.member == f"{name}/__init__.py":
            # Copy the whole package, because on the executors this copy will shadow the original zip.
            inside = (member for member in _members(path.archive) if member.startswith(f"{name}/"))
            files |= {member: Zipped(path.archive, member) for member in inside}
    files.pop("__main__.py", None)
    return files


def modules_beside(job: Path) -> dict[str, CodeFile]:
    """The modules and packages in a job's folder, for a driver that runs elsewhere."""
    packages = [each.parent for each in job.parent.glob("*/__init__.py") if each.parent.name != "unischema"]
    files = [*job.parent.glob("*.py"), *(file for package in packages for file in package.rglob("*.py"))]
    return {file.relative_to(job.parent).as_posix(): file for file in files}


def package_files() -> dict[str, CodeFile]:
    """This package's own files. Empty when it already runs from an archive."""
    files = [path for path in _OWN_PACKAGE.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    return {path.relative_to(_OWN_PACKAGE.parent).as_posix(): path for path in files}


def write_archive(files: dict[str, CodeFile], folder: Path) -> Path:
    """A zip for Spark's `--py-files`, named after its content."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name in _folders(files):  # zipimport finds namespace packages only through folder entries
            archive.writestr(zipfile.ZipInfo(name), b"")
        for name, path in sorted(files.items()):
            archive.writestr(zipfile.ZipInfo(name), path.read_bytes(), zipfile.ZIP_DEFLATED)
    target = folder / f"unischema-{hashlib.sha256(content.getvalue()).hexdigest()[:12]}.zip"
    target.write_bytes(content.getvalue())
    return target


def _folders(names: Iterable[str]) -> list[str]:
    return sorted({f"{parent.as_posix()}/" for name in names for parent in Path(name).parents[:-1]})
