"""GinAR on Los-loop with 0 to 90% of the sensors hidden, beside naive and ridge forecasts."""

from collections.abc import Iterator

import pandas as pd
import protocol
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


def ridge_errors(windows: Windows, training_end: int, first: int) -> Tensor:
    """From the observed sensors' last rows and the calendar.

    Validation picks the penalty and the number of rows. With one penalty for all of them, twelve
    rows mostly add noise.
    """
    known = windows.targets[:training_end]
    mean, spread = known.mean(0), known.std()  # one scale, since all are in mph
    observed = ~windows.values[0].isnan()
    training = windows.batch(windows.starts(0, training_end))
    validation = windows.batch(windows.starts(training_end, first))

    def features(batch: Batch, rows: int) -> Tensor:
        history = ((batch.history - mean) / spread)[:, -rows:, observed].flatten(1)
        calendar = batch.covariates[:, -1].double()
        return 10 * torch.cat([history / 10, calendar, torch.ones_like(calendar[:, :1])], 1)

    def predict(batch: Batch, rows: int, weights: Tensor) -> Tensor:
        return (features(batch, rows) @ weights).view_as(batch.target) * spread + mean

    def fits(rows: int) -> Iterator[tuple[int, Tensor]]:
        inputs, targets = features(training, rows), ((training.target - mean) / spread).flatten(1)
        gram, identity = inputs @ inputs.T, torch.eye(len(inputs))
        for power in range(2, 10):
            yield rows, inputs.T @ torch.linalg.solve(gram + 10 ** (power / 2) * identity, targets)

    best = min(
        (fit for rows in (1, 3, STEPS) for fit in fits(rows)),
        key=lambda fit: (predict(validation, *fit) - validation.target).abs().mean().item(),
    )
    return protocol.errors(windows, first, lambda batch, _: predict(batch, *best))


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
            "Ridge": ridge_errors(windows, training_end, test_start).abs().mean(),
        }
    print(f"Test MAE, mph\n{pd.DataFrame(table).astype(float).round(2).to_string()}")


if __name__ == "__main__":
    main()
