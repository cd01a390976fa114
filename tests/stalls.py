"""Finds, without a GPU, the calls that would stall one or add in no fixed order on it."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from torch_ginar.nn import SortedEdges

ATOMIC = {"index_add", "index_put", "_index_put_impl", "scatter_add", "scatter_reduce", "put"}


class CallLog(TorchDispatchMode):
    """Run it on meta tensors, where reading a value raises and a host tensor stands out."""

    def __init__(self):
        super().__init__()
        self.names, self.with_host_tensors = set(), set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name = operator.overloadpacket.__name__.rstrip("_")
        self.names.add(name)
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if any(tensor.is_cpu and tensor.dim() > 0 for tensor in tensors):
            self.with_host_tensors.add(name)
        return operator(*args, **(kwargs or {}))


def on_meta(module):
    """With its edges, which otherwise stay behind so as not to be lost."""
    for each in module.to("meta").modules():
        if isinstance(each, SortedEdges):
            each._take(each.index.to("meta"))
    return module
