"""The tar commands, on argparse: they start often, and typer is slow to import."""

from unischema.cli.tar.running import main, script

__all__ = ["main", "script"]
