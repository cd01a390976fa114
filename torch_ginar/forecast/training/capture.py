"""Runs a training step as one CUDA graph, which spares the host its launches."""

from collections.abc import Callable

import torch
from torch import Tensor

WARM_UP_STEPS = 3  # the optimiser's state and cuBLAS's workspace must exist before a capture


def check_capture(device: torch.device, backend: str, processes: int) -> None:
    if device.type != "cuda":
        raise ValueError(f"cuda_graph needs device='cuda', got {str(device)!r}")
    if backend not in ("auto", "cuda"):
        raise ValueError(f"cuda_graph needs backend 'cuda', got {backend!r}")
    if processes > 1:
        raise ValueError(f"cuda_graph trains in one process, got {processes}")


class CapturedStep:
    """Calls `step` at first, and then replays it on copies of its arguments.

    `step` must leave all its results in tensors that outlive it, and take no decision on the host.
    Arguments of other shapes than the first ones, such as a short last batch, still call it.
    """

    def __init__(self, step: Callable[..., None], device: torch.device) -> None:
        self._step, self._device = step, device
        self._stream = torch.cuda.Stream(device)
        self._graph: torch.cuda.CUDAGraph | None = None
        self._arguments: list[Tensor] = []
        self._calls = 0

    def __call__(self, *arguments: Tensor) -> None:
        self._arguments = self._arguments or [each.clone() for each in arguments]
        if [each.shape for each in arguments] != [each.shape for each in self._arguments]:
            self._step(*arguments)
            return
        torch._foreach_copy_(self._arguments, list(arguments))
        self._calls += 1
        with torch.cuda.device(self._device):
            if self._calls <= WARM_UP_STEPS:
                self._warm_up()
            else:
                self._graph = self._graph or self._captured()
                self._graph.replay()

    def _warm_up(self) -> None:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            self._step(*self._arguments)
        torch.cuda.current_stream().wait_stream(self._stream)

    def _captured(self) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self._stream):
            self._step(*self._arguments)
        return graph
