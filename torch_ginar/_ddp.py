"""Finds the DistributedDataParallel around a model, which the model cannot otherwise know of."""

from weakref import WeakKeyDictionary, ref

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

_wrappers: WeakKeyDictionary[nn.Module, ref[DistributedDataParallel]] = WeakKeyDictionary()


def _note_wrapper(owner: nn.Module, name: str, module: nn.Module) -> None:
    if name == "module" and isinstance(owner, DistributedDataParallel):
        _wrappers[getattr(module, "_orig_mod", module)] = ref(owner)  # it may be compiled


nn.modules.module.register_module_module_registration_hook(_note_wrapper)


def training_wrapper(model: nn.Module) -> DistributedDataParallel | None:
    """None where no gradients are to be shared, so that one rank alone may evaluate."""
    if not (dist.is_available() and dist.is_initialized() and torch.is_grad_enabled()):
        return None
    return _wrappers[model]() if model in _wrappers else None


def is_running(wrapper: DistributedDataParallel) -> bool:
    return DistributedDataParallel._get_active_ddp_module() is wrapper


def own_share(wrapper: DistributedDataParallel, count: torch.Tensor) -> torch.Tensor:
    """This rank's count, over the mean of all ranks' counts."""
    total = count.clone()
    dist.all_reduce(total, group=wrapper.process_group)
    return count.double() * wrapper.process_group.size() / total.clamp_min(1)
