"""What the operators need for torch.func, whose interfaces exist in Python alone."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ._native import native, operators

Arguments = dict[str, Any]

# Their inputs with any number of sample dimensions, to which vmap can add its own. The others run
# slice by slice. So do all that save statistics: per-sample gradients need a backward call for each
# slice, and could not cut the statistics of one forward call apart.
_PER_SAMPLE = {
    "local_softmax": ("x", "y"),
    "period_norm": ("x",),
    "node_linear": ("x",),
    "graph_propagate": ("x",),
    "graph_propagate_on_edges": ("x",),
    "spatial_norm_on_edges": ("x",),
    "interposition_attention_on_edges": ("x", "out"),
    "adaptive_graph_conv_on_edges": ("x", "embedding"),
}


def _by_name(operator: Any, values: tuple[Any, ...]) -> Arguments:
    return dict(zip((each.name for each in operator._schema.arguments), values, strict=False))


class _MappedCall:
    """`mapped` holds the arguments that have vmap's dimension, with that first."""

    def __init__(
        self, operator: Any, size: int, shared: Arguments, mapped: dict[str, Tensor]
    ) -> None:
        self.operator, self.size, self.shared, self.mapped = operator, size, shared, mapped
        schema = operator._schema
        self.defaults = {each.name: each.default_value for each in schema.arguments}
        self.result_names = [each.name for each in schema.returns]
        self.name = schema.name.partition("::")[2].removesuffix("_backward")

    def results(self) -> tuple[tuple[Tensor, ...], tuple[int | None, ...]]:
        """With the place of vmap's dimension in each."""
        if not self._can_fold():
            return self._slice_by_slice(), (0,) * len(self.result_names)
        dims = (0 if self._is_per_sample(name) else None for name in self.result_names)
        return self._call(self._folded()), tuple(dims)

    def _call(self, arguments: Arguments) -> tuple[Tensor, ...]:
        found = self.operator(**self.shared | arguments)
        return (found,) if isinstance(found, Tensor) else found

    def _given(self, name: str) -> Any:
        return self.mapped.get(name, self.shared.get(name, self.defaults.get(name)))

    def _rank(self, name: str) -> int:
        """As the caller sees it; 0 for None."""
        tensor = self._given(name)
        return 0 if tensor is None else tensor.dim() - (name in self.mapped)

    def _has_samples(self, argument: str) -> bool:
        return argument in (*_PER_SAMPLE[self.name], "mask") or argument.startswith("grad_")

    def _is_per_sample(self, result: str) -> bool:
        return not result.startswith("grad_") or self._has_samples(result.removeprefix("grad_"))

    def _is_summed(self, result: str) -> bool:
        """Whether it is a shared input's gradient, which one call would sum over the slices."""
        name = result.removeprefix("grad_")
        is_wanted = self._given(name) is not None and self._given(f"needs_{name}_grad") is not False
        return is_wanted and not self._is_per_sample(result)

    @property
    def _mask_rank(self) -> int:
        return self._rank("x") - ("dim" not in self.defaults)

    def _can_fold(self) -> bool:
        """A call of the wrong ranks is not folded, so that its error speaks of a slice."""
        if self.name not in _PER_SAMPLE:
            return False
        rank, dim = self._rank("x"), self._given("dim")
        graph_rank = max(self._rank("graph"), self._rank("weights"))
        return (
            (rank >= 2 if dim is None else -rank <= dim < rank)
            and self._rank("mask") <= self._mask_rank
            and graph_rank <= (1 if "edge_index" in self.defaults else 2)
            and all(map(self._has_samples, self.mapped))
            and not any(map(self._is_summed, self.result_names))
        )

    def _folded(self) -> Arguments:
        folded: Arguments = {
            name: tensor.expand(self.size, *tensor.shape)
            for name, tensor in self.shared.items()
            if isinstance(tensor, Tensor) and self._has_samples(name) and name != "mask"
        } | self.mapped
        if "mask" in folded:
            added = (None,) * (self._mask_rank - self._rank("mask"))
            folded["mask"] = folded["mask"][(slice(None), *added)]
        if "dim" in self.defaults:
            folded["dim"] = self._given("dim") % self._rank("x") + 1
        return folded

    def _slice_by_slice(self) -> tuple[Tensor, ...]:
        # With no slices, a call on zeros gives the results' shapes.
        columns = [
            tensor.unbind() or [tensor.sum(0, dtype=tensor.dtype)]
            for tensor in self.mapped.values()
        ]
        parts = [
            self._call(dict(zip(self.mapped, each, strict=True)))
            for each in zip(*columns, strict=True)
        ]
        return tuple(torch.stack(each)[: self.size] for each in zip(*parts, strict=True))


def _vmap_rule(
    operator: Any, info: Any, dims: tuple[int | None, ...], *values: Any, **options: Any
) -> tuple[Any, Any]:
    shared = _by_name(operator, values) | options
    mapped = {
        name: shared.pop(name).movedim(dim, 0)
        for name, dim in _by_name(operator, dims).items()
        if dim is not None
    }
    results, result_dims = _MappedCall(operator, info.batch_size, shared, mapped).results()
    return (results, result_dims) if len(results) > 1 else (results[0], result_dims[0])


def _double_backward(
    backward: Any, names: list[str], upstream: list[Tensor | None], *values: Any, **options: Any
) -> list[Tensor]:
    """Plain autograd cannot follow batched tensors, so this opens a level of its own."""
    given = _by_name(backward, values) | options | {"backend": "reference"}

    def gradients(*inputs: Tensor) -> list[Tensor]:
        found = backward(**given | dict(zip(names, inputs, strict=True)))
        pairs = zip([found] if isinstance(found, Tensor) else found, upstream, strict=True)
        return [gradient for gradient, cotangent in pairs if cotangent is not None]

    pull_back = torch.func.vjp(gradients, *(given[name] for name in names))[1]
    return list(pull_back([each for each in upstream if each is not None]))


_LIBRARY = torch.library.Library("torch_ginar", "FRAGMENT")
for _name in native.operator_names():
    for _suffix in ("", "_forward", "_backward"):
        if hasattr(operators, _name + _suffix):
            _operator = getattr(operators, _name + _suffix).default
            torch.library.register_vmap(_operator, partial(_vmap_rule, _operator), lib=_LIBRARY)
    _LIBRARY.impl(
        f"{_name}_double_backward",
        partial(_double_backward, getattr(operators, f"{_name}_backward").default),
        "FuncTorchDynamicLayerFrontMode",
    )
