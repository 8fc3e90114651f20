"""The command line. Nothing heavy is imported until a command needs it, so that help is instant."""

from gradfit.cli.process import main

__all__ = ["main"]
