from typing import Any, cast

import torch
from torch import Tensor, nn

from .. import _ddp
from .._checks import require_counts, require_numbers
from .._native import operators
from ..backends import current_backend
from ..nn import SCNNLayer
from ..nn._module import Device, Module, ParameterFactory, init_linear

COMPONENTS = ("long_term", "seasonal", "short_term", "co_evolving", "residual")
DEFAULT_REGULARISER = 0.5


class SCNN(Module):
    """Forecasts each series from its structured components (after Deng et al., TKDE 2024).

    x [B, input_len, N], mask [B, input_len, N] -> [B, horizon, N]. The mask defaults to "not NaN".

    Args:
        num_nodes: The number of variables.
        input_len: Rows of history.
        horizon: Rows to forecast.
        cycle: Rows in one season.
        short_period: Rows in the short-term window.
        channels: Features for each variable.
        layers: How many layers there are.
        graph_size: The length of the vectors that the learned graph is made from.
        probabilistic: Whether it also gives a Gaussian scale.
        regulariser: The weight of the structural term in `loss`. True means 0.5.
        eps: Added to each variance.
        edge_index: int64 [2, E], sources above targets. Only these pairs of variables interact.
        device: Where the parameters are made.
        dtype: The parameters' type.
    """

    _shown = ("num_nodes", "input_len", "horizon", "cycle", "probabilistic", "regulariser")

    def __init__(
        self,
        num_nodes: int,
        input_len: int,
        horizon: int,
        *,
        cycle: int,
        short_period: int = 8,
        channels: int = 8,
        layers: int = 2,
        graph_size: int = 16,
        probabilistic: bool = False,
        regulariser: bool | float = False,
        eps: float = 1e-20,
        edge_index: Any = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if isinstance(regulariser, bool):
            regulariser = DEFAULT_REGULARISER * regulariser
        require_counts(input_len=input_len, cycle=cycle, short_period=short_period, layers=layers)
        require_numbers(regulariser=regulariser, eps=eps)
        if cycle > input_len:
            raise ValueError(f"cycle must be at most input_len={input_len}, got {cycle}")
        self.num_nodes, self.input_len, self.horizon = num_nodes, input_len, horizon
        self.cycle, self.short_period = cycle, min(short_period, input_len)
        self.channels, self.graph_size = channels, graph_size
        self.probabilistic, self.regulariser, self.eps = probabilistic, regulariser, eps
        self.layers = nn.ModuleList(
            SCNNLayer(
                num_nodes,
                horizon,
                cycle=cycle,
                short_period=self.short_period,
                channels=channels,
                graph_size=graph_size,
                last=index == layers - 1,
                keep_masked=True,
                edge_index=edge_index,
                device=device,
                dtype=dtype,
            )
            for index in range(layers)
        )
        parameter = ParameterFactory(device, dtype)
        outputs = 2 if probabilistic else 1
        self.input_weight = parameter(channels)
        self.input_bias = parameter(channels)
        self.output_weight = parameter(outputs, horizon, channels)
        self.output_bias = parameter(outputs, horizon)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for layer in self.layers:
            cast(SCNNLayer, layer).reset_parameters()
        nn.init.uniform_(self.input_weight, -1, 1)
        nn.init.uniform_(self.input_bias, -1, 1)
        init_linear(self.output_weight, self.output_bias)

    def forward(
        self,
        x: Tensor,
        mask: Tensor | None = None,
        *,
        structured_only: bool = False,
        return_scale: bool = False,
        target: Tensor | None = None,
    ) -> Any:
        """The mean, or with `return_scale` the pair (mean, scale), or with `target` the `loss`.

        `structured_only` gives the regulariser's pass, which sees no residuals.

        Args:
            x: The input, with the shape given above.
            mask: True where a value is observed. What lies under a False entry is ignored.
            structured_only: Whether the fusion sees only the means and deviations, as the
                regulariser's pass does.
            return_scale: Whether to return the scale too.
            target: The truth, as `loss` takes it.
        """
        if target is not None:
            if structured_only or return_scale:
                raise ValueError("with target it gives the loss, and takes no other option")
            return self._loss(x, target, mask)
        if return_scale and not self.probabilistic:
            raise ValueError("return_scale needs a model built with probabilistic=True")
        x, mask, mean, std = operators._scnn_encode(
            x,
            mask,
            self.input_weight,
            self.input_bias,
            self.num_nodes,
            self.input_len,
            self.eps,
            current_backend(),
        )
        futures = []
        for layer in self.layers:
            x, future = layer(x, mask, structured_only=structured_only)
            futures.append(future)
            mask = None  # the first layer has filled the gaps
        outputs = operators._scnn_decode(futures, mean, std, self.output_weight, self.output_bias)
        return tuple(outputs) if return_scale else outputs[0]

    def loss(self, x: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
        """Squared error or Gaussian likelihood, with the regulariser, over non-NaN targets.

        Under DistributedDataParallel it runs through that wrapper, and weighs each rank by its
        targets, so that the gradients are those of the whole batch.

        Args:
            x: The input, with the shape given above.
            target: The truth [B, horizon, N], with NaN where it is missing.
            mask: True where a value is observed. What lies under a False entry is ignored.
        """
        wrapper = _ddp.training_wrapper(self)
        if wrapper is not None and not _ddp.is_running(wrapper):
            return wrapper(x, mask, target=target)
        return self._loss(x, target, mask)

    def _loss(self, x: Tensor, target: Tensor, mask: Tensor | None) -> Tensor:
        def outputs(structured_only: bool) -> list[Tensor]:
            output = self(x, mask, structured_only=structured_only, return_scale=self.probabilistic)
            return list(output) if self.probabilistic else [output]

        forecast = outputs(False)
        structured = outputs(True) if self.regulariser else []
        loss = operators._scnn_loss(target, forecast, structured, self.regulariser)
        wrapper = _ddp.training_wrapper(self)
        if wrapper is None:
            return loss
        return loss * _ddp.own_share(wrapper, (~target.isnan()).sum()).to(loss)

    def decompose(self, x: Tensor, mask: Tensor | None = None) -> dict[str, Tensor]:
        """The first layer's view of x, as five [B, input_len, N] parts that add up to it.

        Args:
            x: The input, with the shape given above.
            mask: True where a value is observed. What lies under a False entry is ignored.
        """
        first = cast(SCNNLayer, self.layers[0])
        split = (
            operators._scnn_decompose_on_edges if first.is_on_edges else operators._scnn_decompose
        )
        parts = split(
            x,
            mask,
            *first._graph_parameters(x),
            self.num_nodes,
            self.input_len,
            self.cycle,
            self.short_period,
            self.eps,
            current_backend(),
        )
        return dict(zip(COMPONENTS, parts, strict=True))
