"""Errors that name their source, and warnings that point at the user's own line."""

import inspect
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def blaming(source: object) -> Iterator[None]:
    """`source` is an argument's name, or a file's."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None


def warn(message: str) -> None:
    callers = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    modules = [str(frame.f_globals.get("__name__")) for frame in callers]
    outermost = max(i for i, name in enumerate(modules) if name.startswith("torch_ginar."))
    warnings.warn(message, stacklevel=outermost + 2)
