"""What torch.func costs, beside an ordinary backward pass or a Python loop."""

from collections.abc import Callable
from statistics import median

import torch
from torch import Tensor
from torch.func import functional_call, grad, vmap

from torch_ginar import models, nn
from torch_ginar.bench import measure

MEMBERS = 4  # of an ensemble


def ratio(transformed: Callable[[], object], plain: Callable[[], object]) -> str:
    steps = {"transformed": transformed, "plain": plain}
    own, other = map(median, measure.interleaved(steps, torch.device("cpu"), 2).values())
    return f"{own / other:.2f}x"


def report(module: torch.nn.Module, x: Tensor) -> None:
    weights = {name: each.detach() for name, each in module.named_parameters()}
    members = {name: torch.stack([each] * MEMBERS) for name, each in weights.items()}

    def output(weights: dict[str, Tensor], x: Tensor) -> Tensor:
        return functional_call(module, weights, (x,))

    def ordinary(x: Tensor) -> tuple[Tensor, ...]:
        return torch.autograd.grad(module(x).square().mean(), [*module.parameters()])

    gradient = grad(lambda weights, x: output(weights, x).square().mean())
    whole = ratio(lambda: gradient(weights, x), lambda: ordinary(x))
    per_sample = ratio(
        lambda: vmap(gradient, (None, 0))(weights, x[:, None]),
        lambda: [*map(torch.stack, zip(*map(ordinary, x[:, None]), strict=True))],
    )
    with torch.no_grad():
        ensemble = ratio(
            lambda: vmap(output, (0, None))(members, x),
            lambda: torch.stack([module(x) for _ in range(MEMBERS)]),
        )
    print(f"{type(module).__name__}: grad {whole}, per sample {per_sample}, ensemble {ensemble}")


def main() -> None:
    with measure.same_memory_for_all():
        report(nn.InterpositionAttention(207, 16), torch.randn(16, 12, 207, 16))
        report(models.GinAR(207, 12), torch.randn(16, 12, 207))
        report(models.SCNN(321, 168, 24, cycle=24), torch.randn(8, 168, 321))


if __name__ == "__main__":
    main()
