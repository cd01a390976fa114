"""Run by test_distributed.py under torchrun, in two gloo processes."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from cases import as_tuple
from modules import MODULES, inputs
from tables import quick, sensors

from torch_ginar.forecast.training.trainer import Trainer


def backward(module, arguments):
    sum(output.square().mean() for output in as_tuple(module(*arguments))).backward()


def check_gradients(name):
    torch.manual_seed(0)
    module, arguments = MODULES[name](dtype=torch.float64), inputs(name, 4, torch.float64)
    parameters = list(module.parameters())
    if not parameters:
        return
    backward(module, arguments)
    expected = [parameter.grad.clone() for parameter in parameters]
    replica = torch.nn.parallel.DistributedDataParallel(module)
    for _ in range(2):  # an unused parameter fails the second step
        module.zero_grad()
        backward(replica, [tensor.chunk(2)[dist.get_rank()] for tensor in arguments])
    torch.testing.assert_close([parameter.grad for parameter in parameters], expected)


def check_scnn_loss():
    """The ranks have different numbers of targets."""
    torch.manual_seed(0)
    model = MODULES["SCNN"](dtype=torch.float64)
    x, target = torch.randn(4, 15, 6, dtype=torch.float64).split([12, 3], 1)
    target[0, :, :5] = torch.nan
    expected = torch.autograd.grad(model.loss(x, target), [*model.parameters()])
    replica = torch.nn.parallel.DistributedDataParallel(model)
    x, target = (each.chunk(2)[dist.get_rank()] for each in (x, target))
    for loss in (model.loss, lambda x, target: replica(x, target=target)):
        model.zero_grad()
        loss(x, target).backward()
        torch.testing.assert_close([each.grad for each in model.parameters()], [*expected])
    if dist.get_rank() == 0:
        with torch.no_grad():
            assert model.loss(x, target).isfinite()


def main(folder):
    sizes, step = [], Trainer.step

    def counting(self, replica, *arguments):
        sizes.append(len(arguments[0]))
        step(self, replica, *arguments)

    Trainer.step = counting
    # 129 windows: the last batch has one, and leaves the second process without any.
    forecaster = quick(dtype=torch.float64).fit(sensors(144), validation=0)
    assert max(sizes) == 8
    forecaster.save(folder / f"rank{dist.get_rank()}.ginar")
    for name in MODULES:
        check_gradients(name)
    check_scnn_loss()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
