"""The `unischema` command."""

import sys
from collections.abc import Sequence
from importlib import import_module

from unischema._version import __version__
from unischema.errors import as_message

# Maps each command to the module of unischema.cli that defines the function of the same name.
_COMMANDS = {
    "materialize": "jobs",
    "init": "init",
    "compact": "jobs",
    "info": "inspect",
    "head": "inspect",
    "preview": "preview",
    "diff": "finding",
    "duplicates": "finding",
    "export": "export",
    "bench": "bench",
    **dict.fromkeys(("update", "delete", "add-column", "drop-column", "split", "restore"), "edits"),
    "history": "maintain",
    "verify": "maintain",
    "repair": "maintain",
    "tag": "maintain",
    "vacuum": "maintain",
    "adopt": "migrate",
    "fetch-carbon-sdk": "migrate",
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if arguments[:1] == ["tar"]:  # skip importing typer: tar commands run in pipes and must start fast
        from unischema.cli import tar

        return tar.main(arguments[1:])
    if arguments == ["--version"]:
        print(f"unischema {__version__}")
        return 0
    from unischema.cli.console import new_app, run_app

    if arguments and arguments[0] not in _COMMANDS:  # typer quotes an unknown command in its error
        arguments[0] = as_message(arguments[0])
    app = new_app("Turn MNIST files, tar shards and image folders into Parquet datasets, and look after them.")
    app.callback()(lambda: None)
    for name in arguments[:1] if arguments and arguments[0] in _COMMANDS else _COMMANDS:
        module = import_module(f"unischema.cli.{_COMMANDS[name]}")
        app.command(name)(getattr(module, name.replace("-", "_")))
    app.command("tar", help="Split, sort, shuffle, filter and convert tar shards.")(lambda: main(["tar"]))
    return run_app(app, arguments or ["--help"], "unischema")
