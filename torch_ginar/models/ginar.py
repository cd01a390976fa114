from typing import Any, cast

import torch
from torch import Tensor, nn

from .._checks import require_counts
from .._native import operators
from ..backends import current_backend
from ..graphs import checked_adjacency
from ..nn import GinARLayer
from ..nn._module import Device, Module, ParameterFactory, init_linear


class GinAR(Module):
    """Forecasts all variables from those that still report (Yu et al., KDD 2024).

    x [B, T, N] or [B, T, N, in_channels], mask [B, T, N] -> [B, horizon, N]. Channel 0 is the
    target; the others are covariates, known even where it is not. The mask defaults to "not NaN".
    `adjacency` [N, N] is dense or sparse. `gate="gelu"` and `replace_missing=True` are the
    paper's choices.
    """

    _shown = ("num_nodes", "horizon", "in_channels", "channels", "head_size")
    adjacency: Tensor | None

    def __init__(
        self,
        num_nodes: int,
        horizon: int,
        *,
        in_channels: int = 1,
        channels: int = 16,
        layers: int = 2,
        adjacency: Any = None,
        graph_size: int = 16,
        head_size: int = 64,
        gate: str = "sigmoid",
        replace_missing: bool = False,
        dropout: float = 0.0,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        require_counts(horizon=horizon, in_channels=in_channels, layers=layers, head_size=head_size)
        self.num_nodes, self.horizon, self.in_channels = num_nodes, horizon, in_channels
        self.channels, self.graph_size, self.head_size = channels, graph_size, head_size
        self.gate, self.replace_missing, self.dropout = gate, replace_missing, dropout
        self.layers = nn.ModuleList(
            GinARLayer(
                num_nodes,
                channels,
                graph_size=graph_size,
                gate=gate,
                replace_missing=replace_missing,
                keep_masked=True,
                dropout=dropout,
                device=device,
                dtype=dtype,
            )
            for _ in range(layers)
        )
        parameter = ParameterFactory(device, dtype)
        self.input_weight = parameter(channels, in_channels + 1)
        self.embedding = parameter(num_nodes, channels)
        self.hidden_weight = parameter(head_size, layers * channels)
        self.hidden_bias = parameter(head_size)
        self.output_weight = parameter(horizon, head_size)
        self.output_bias = parameter(horizon)
        if adjacency is not None:
            adjacency = checked_adjacency(adjacency, num_nodes).to(self.embedding, copy=True)
        self.register_buffer("adjacency", adjacency)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for layer in self.layers:
            cast(GinARLayer, layer).reset_parameters()
        init_linear(self.input_weight)
        nn.init.normal_(self.embedding, std=0.3)
        init_linear(self.hidden_weight, self.hidden_bias)
        init_linear(self.output_weight, self.output_bias)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.step(x, mask)[0]

    def step(
        self, x: Tensor, mask: Tensor | None = None, state: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Continues from `state` [layers, B, N, channels]; returns the forecast and the new state.

        Feeding a sequence piece by piece gives the forecast of one call on all of it.
        """
        if state is not None and (state.dim() != 4 or len(state) != len(self.layers)):
            raise ValueError(
                f"state must be [layers={len(self.layers)}, B, N, C], got {list(state.shape)}"
            )
        x, mask = operators._ginar_encode(
            x, mask, self.input_weight, self.embedding, current_backend()
        )
        hidden, states = [], []
        for index, layer in enumerate(self.layers):
            x, last = layer(x, mask, None if state is None else state[index], self.adjacency)
            hidden.append(x)
            states.append(last)
            mask = None  # the first layer has rebuilt every variable
        head = (self.hidden_weight, self.hidden_bias, self.output_weight, self.output_bias)
        forecast = operators._ginar_decode.on_backend(
            hidden, *head, self.dropout, self.training, current_backend()
        )
        return forecast, torch.stack(states)
