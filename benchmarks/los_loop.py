"""GinAR on Los-loop with 0 to 90% of the sensors hidden, beside naive and ridge forecasts."""

import pandas as pd
import protocol
import ridge
import torch
from torch import Tensor

from torch_ginar import Forecaster
from torch_ginar.forecast.evaluation.scoring import hidden_set
from torch_ginar.forecast.pipeline.windows import Batch, Windows

STEPS = 12
SHARES = (0, 0.25, 0.5, 0.75, 0.9)
HIDDEN_SETS = 5


def naive_errors(windows: Windows, speeds: pd.DataFrame, training_end: int, first: int) -> Tensor:
    """The last value, or for a hidden sensor its training median at that time of day."""
    times = pd.DatetimeIndex(speeds.index).time
    medians = speeds.iloc[:training_end].groupby(times[:training_end]).median()
    usual = torch.tensor(medians.reindex(times).to_numpy())

    def predict(batch: Batch, starts: Tensor) -> Tensor:
        last = batch.history[:, -1:]
        return torch.where(last.isnan(), usual[starts[:, None] + torch.arange(STEPS)], last)

    return protocol.errors(windows, first, predict)


def main() -> None:
    parser = protocol.argument_parser(__doc__)
    parser.add_argument("--road-graph", action="store_true", help="not the correlation graph")
    parser.add_argument("--neighbours", type=int, help="edges into each sensor; default: dense")
    arguments = parser.parse_args()
    speeds = pd.read_csv(arguments.data / "los_speed.csv", index_col=0, parse_dates=True)
    roads = (
        pd.read_csv(arguments.data / "los_adj.csv", header=None) if arguments.road_graph else None
    )
    training_end, test_start = protocol.split_rows(speeds)
    forecaster = Forecaster(
        "ginar", STEPS, STEPS, roads, arguments.seed, neighbours=arguments.neighbours
    )
    protocol.fit(forecaster, speeds, training_end, test_start)

    def with_hidden(share: float, seed: int) -> Windows:
        windows = forecaster.windows(speeds)
        windows.hide(hidden_set(speeds.shape[1], share, seed))
        return windows

    table = {}
    for share in SHARES:
        ours = [
            protocol.model_errors(forecaster, with_hidden(share, seed), test_start).abs().mean()
            for seed in range(HIDDEN_SETS if share else 1)
        ]
        windows = with_hidden(share, 0)
        table[f"{share:.0%} hidden"] = {
            "GinAR": ours[0],
            f"GinAR, worst of {HIDDEN_SETS} hidden sets": max(ours),
            "Naive": naive_errors(windows, speeds, training_end, test_start).abs().mean(),
            "Ridge": protocol.errors(
                windows, test_start, ridge.fitted(forecaster, windows, (training_end, test_start))
            )
            .abs()
            .mean(),
        }
    print(f"Test MAE, mph\n{pd.DataFrame(table).astype(float).round(2).to_string()}")


if __name__ == "__main__":
    main()
