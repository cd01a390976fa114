"""The published GinAR and SCNN on Los-loop and ETTh1, with nothing hidden."""

from pathlib import Path
from typing import Any

import own_loop
import pandas as pd
import protocol
import torch
from torch import Tensor

from torch_ginar import graphs, read_table
from torch_ginar.models import published

GINAR_ROWS = 12  # its gates are unbounded, and overflow float32 on a week of hours


def los_loop(folder: Path) -> tuple[own_loop.Series, Tensor]:
    speeds = read_table(folder / "los_speed.csv")
    roads = torch.tensor(pd.read_csv(folder / "los_adj.csv", header=None).to_numpy())
    return own_loop.Series(speeds, protocol.split_rows(speeds), 12, 12), roads.fill_diagonal_(0)


def etth1(folder: Path) -> tuple[own_loop.Series, Tensor]:
    loads = protocol.standardised_etth1(read_table(folder / "ETTh1.csv"))
    graph = graphs.correlation_graph(loads.iloc[: protocol.ETTH1_ENDS[0]])
    return own_loop.Series(loads, protocol.ETTH1_ENDS[:2], 168, 24), graph


def run(name: str, series: own_loop.Series, graph: Tensor, options: Any, power: int) -> Tensor:
    rows = GINAR_ROWS if name == "ginar" else series.input_len
    sizes = (len(graph), rows, series.horizon)
    model: torch.nn.Module
    if name == "ginar":  # on the graph's transition matrices, forwards and backwards
        pair = [each / each.sum(1, keepdim=True).clamp_min(1e-9) for each in (graph, graph.T)]
        model = published.GinAR(
            *sizes,
            in_channels=3,
            channels=16,
            graph_size=8,
            layers=2,
            adjacency=pair,
            dropout=options.dropout,
        )
    else:  # twelve rows of five minutes hold no cycle
        cycle = 24 if series.input_len > 24 else 1
        model = published.SCNN(*sizes, cycle=cycle, short_period=8, channels=8, layers=2)

    def errors(starts: Tensor) -> Tensor:
        history = series.history(starts)[:, -rows:]
        return model(history if name == "ginar" else history[..., 0]) - series.target(starts)

    own_loop.train(model, errors, series, options.steps, 16 if name == "ginar" else 32, power)
    return series.all_errors(errors, "test")


def main() -> None:
    parser = protocol.argument_parser(__doc__)
    parser.add_argument("--models", nargs="+", choices=["ginar", "scnn"], default=["ginar", "scnn"])
    parser.add_argument("--tables", nargs="+", choices=["los", "etth1"], default=["los", "etth1"])
    parser.add_argument("--steps", type=int, default=2500)
    parser.add_argument("--dropout", type=float, default=0, help="of GinAR")
    options = parser.parse_args()
    for table in options.tables:
        read, power = (los_loop, 1) if table == "los" else (etth1, 2)
        for name in options.models:
            torch.manual_seed(options.seed)
            errors = run(name, *read(options.data), options, power)
            mae, mse = errors.abs().mean(), errors.square().mean()
            print(f"{name} on {table}: MAE {mae:.3f}, MSE {mse:.3f}")


if __name__ == "__main__":
    main()
