"""A training step on the OpenCL device, beside one that copies each operator's tensors."""

import argparse
import copy
from collections.abc import Callable
from statistics import median

import torch
from torch import Tensor, nn

from torch_ginar import opencl, use_backend
from torch_ginar.bench import measure
from torch_ginar.models import SCNN, GinAR


def training_step(model: nn.Module, x: Tensor, target: Tensor) -> Callable[[], float]:
    """The batch starts on the CPU, and the loss ends there."""
    device, optimizer = next(model.parameters()).device, torch.optim.Adam(model.parameters(), 0)

    def step() -> float:
        optimizer.zero_grad()
        with use_backend("opencl"):
            loss = nn.functional.l1_loss(model(x.to(device)), target.to(device))
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=207)
    parser.add_argument("--seconds", type=float, default=10, help="spent timing each model")
    given = parser.parse_args()
    device, nodes = opencl.device(), given.nodes
    opencl.force_staging(True)  # as on a card with memory of its own
    print(opencl.current_device().name)
    for model, batch, history, horizon in (
        (GinAR(nodes, 12), 16, 12, 12),
        (SCNN(nodes, 168, 24, cycle=24), 8, 168, 24),
    ):
        x, target = torch.randn(batch, history, nodes), torch.randn(batch, horizon, nodes)
        print(f"{type(model).__name__}: a batch has {(x.nbytes + target.nbytes) / 1e6:.2f} MB")
        steps: dict[str, measure.Step] = {
            "on the device": training_step(copy.deepcopy(model).to(device), x, target),
            "staged": training_step(model, x, target),
        }
        for step in steps.values():
            step()  # it builds the kernels
        for name, times in measure.interleaved(steps, device, given.seconds).items():
            with opencl.timed() as counts:
                steps[name]()
            copied = f"{counts.bytes / 1e6:6.2f} MB copied, {counts.waits} waits"
            print(f"  {name:14} {1e3 * median(times):8.1f} ms, {copied}")


if __name__ == "__main__":
    main()
