from typing import Any, cast

import torch
from torch import Tensor, nn

from .._checks import require_counts, require_numbers
from .._native import operators
from ..backends import current_backend
from ..nn import SCNNLayer
from ..nn._module import Device, Module, ParameterFactory, init_linear

COMPONENTS = ("long_term", "seasonal", "short_term", "co_evolving", "residual")
DEFAULT_REGULARISER = 0.5


class SCNN(Module):
    """Forecasts each series from its structured components (Deng et al., TKDE 2024).

    x [B, input_len, N], mask [B, input_len, N] -> [B, horizon, N]. The mask defaults to "not
    NaN". `probabilistic` adds a Gaussian scale. `regulariser` is the weight of the structural
    term in `loss`; True means 0.5. `eps` is added to each window's variance. With `edge_index`
    [2, E] the graph has those edges alone, and nothing is of size N x N.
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
    ) -> Any:
        """The mean, or with `return_scale` the pair (mean, scale).

        `structured_only` gives the regulariser's pass, which sees no residuals.
        """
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
        """Squared error or Gaussian likelihood, with the regulariser, over non-NaN targets."""

        def outputs(structured_only: bool) -> list[Tensor]:
            output = self(x, mask, structured_only=structured_only, return_scale=self.probabilistic)
            return list(output) if self.probabilistic else [output]

        forecast = outputs(False)
        structured = outputs(True) if self.regulariser else []
        return operators._scnn_loss(target, forecast, structured, self.regulariser)

    def decompose(self, x: Tensor, mask: Tensor | None = None) -> dict[str, Tensor]:
        """The first layer's view of x, as five [B, input_len, N] parts that add up to it."""
        first = cast(SCNNLayer, self.layers[0])
        split = (
            operators._scnn_decompose_on_edges if first.is_on_edges else operators._scnn_decompose
        )
        parts = split(
            x,
            mask,
            *first._graph_parameters(),
            self.num_nodes,
            self.input_len,
            self.cycle,
            self.short_period,
            self.eps,
            current_backend(),
        )
        return dict(zip(COMPONENTS, parts, strict=True))
