"""The `torch-ginar` command."""

from .commands import main

__all__ = ["main"]
