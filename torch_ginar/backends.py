"""Choosing where the operators run."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType

import torch

from . import _recorded
from ._native import native


class _Choice(threading.local):
    def __init__(self) -> None:
        self.backend = "auto"
        # What `_recorded.backend` was when the block opened.
        self.opened_under: str | None = None


_choice = _Choice()


def available_backends() -> list[str]:
    """The names that can run here, out of "cpu", "cuda", "opencl" and "reference"."""
    return native.available_backends()


def why_unavailable(name: str) -> str | None:
    """The reason that a backend cannot run here, or None if it can.

    Args:
        name: A backend.
    """
    return native.why_unavailable(name)


def current_backend() -> str:
    """This thread's backend; "auto" follows the tensors' device."""
    if torch.compiler.is_exporting() and torch.onnx.is_in_onnx_export():
        return "reference"  # ONNX knows the ATen operators that it is made of
    recorded = _recorded.backend
    # A repeated forward pass starts on its first backend, and may open blocks of its own.
    if recorded is None or recorded == _choice.opened_under:
        return _choice.backend
    return recorded


def _switch(name: str, opened_under: str | None) -> None:
    _choice.backend, _choice.opened_under = name, opened_under
    if not torch.compiler.is_compiling():  # a graph holds its backends as arguments
        _recorded.note_switch(name)


class use_backend:  # noqa: N801 (named like torch.no_grad)
    """Runs the operators called in this block, and their backward passes, on one backend.

    Args:
        name: "cpu", "cuda", "opencl", "reference", or "auto" for the tensors' own.
    """

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"backend name must be a string, got {name!r}")
        # While tracing, the operator itself raises when the graph runs.
        if not torch.compiler.is_compiling() and (reason := why_unavailable(name)):
            raise RuntimeError(reason)
        self._name = name
        self._outer: list[tuple[str, str | None]] = []

    def __enter__(self) -> None:
        self._outer.append((_choice.backend, _choice.opened_under))
        _switch(self._name, _recorded.backend)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        _switch(*self._outer.pop())


def instruction_sets() -> list[str]:
    """The CPU kernels' instruction sets that this processor can run, fastest first."""
    return native.instruction_sets()


def instruction_set() -> str:
    """The instruction set in use."""
    return native.instruction_set()


@contextmanager
def use_instruction_set(name: str) -> Iterator[None]:
    """Forces one instruction set for the whole process, in both directions, within the block.

    Args:
        name: One of `instruction_sets()`.
    """
    previous = native.instruction_set()
    native.set_instruction_set(name)
    try:
        yield
    finally:
        native.set_instruction_set(previous)
