"""Calls a workload's contenders on the same inputs, forward or forward and backward."""

import itertools
from collections.abc import Callable

import torch
from torch import Tensor

from .tasks import Function, Task, Workload

Results = Callable[[], list[Tensor]]


class Runner:
    def __init__(self, work: Workload, task: Task) -> None:
        on_gpu = task.device.type == "cuda"
        # On a GPU the inputs rotate, so that none is still in the cache.
        self.copies = [
            (
                [task.placed(tensor).requires_grad_(task.backward) for tensor in work.inputs],
                [*map(task.placed, work.constants)],
            )
            for _ in range(4 if on_gpu else 1)
        ]
        self.rotation = itertools.cycle(self.copies)
        self.backward, self.is_whole_call = task.backward, work.loop is not None
        self.autocast = task.autocast
        self.parameters: list[Tensor] = []
        self.optimizer = None
        if work.model is not None:
            model = work.model.to(task.device, task.dtype)
            self.parameters = [each for each in model.parameters() if each.requires_grad]
            # A model's step includes Adam; at rate 0 all contenders keep the same weights.
            self.optimizer = torch.optim.Adam(self.parameters, 0, fused=True, capturable=on_gpu)
        self.upstream: list[Tensor] = []

    def __call__(self, function: Function) -> list[Tensor]:
        """The outputs, then the gradients."""
        inputs, constants = next(self.rotation)
        with torch.set_grad_enabled(self.backward), self.autocast():
            result = function(*inputs, *constants)
        outputs = [result] if isinstance(result, Tensor) else list(result)
        if not self.backward or self.is_whole_call:
            return outputs
        # 0 for an output at an activation's kink, where rounding alone decides the slope.
        self.upstream = self.upstream or [torch.randn_like(y) * (y.abs() > 1e-6) for y in outputs]
        gradients = torch.autograd.grad(outputs, inputs + self.parameters, self.upstream)
        if self.optimizer is not None:
            for parameter, gradient in zip(self.parameters, gradients[len(inputs) :], strict=True):
                parameter.grad = gradient.contiguous()
            self.optimizer.step()
        # Detached: a node that lived on would tie a later capture to this call's stream.
        return [*(output.detach() for output in outputs), *gradients]

    def with_parameters_joined(self, results: list[Tensor]) -> list[Tensor]:
        """With few digits, a small parameter's gradient alone is mostly rounding, in any code."""
        count = len(self.parameters) if self.backward and not self.is_whole_call else 0
        if count == 0:
            return results
        return [*results[:-count], torch.cat([each.flatten() for each in results[-count:]])]


def disagreement(results: list[Tensor], expected: list[Tensor], tolerance: float) -> str | None:
    for index, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        error, size = (result.double() - wanted.double()).norm(), wanted.double().norm()
        if not error <= tolerance * size:
            return f"relative error {error / size:.1e} in result {index}"
    return None


def captured(step: Results, copies: int) -> Results:
    """Replays `step` as a CUDA graph, with one graph for each copy of the inputs."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()  # libraries set their workspaces up on first use, which cannot be captured
    torch.cuda.current_stream().wait_stream(stream)
    pool, graphs = torch.cuda.graph_pool_handle(), []
    for _ in range(copies):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=pool, stream=stream):
            graphs.append((graph, step()))
    turns = itertools.cycle(graphs)

    def replay() -> list[Tensor]:
        graph, results = next(turns)
        graph.replay()
        return results

    return replay
