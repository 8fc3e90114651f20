"""The command line. Nothing heavy is imported until a command needs it, so that help is instant."""

from gradfit.cli.commands import main

__all__ = ["main"]
