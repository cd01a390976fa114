"""SCNN on ETTh1: accuracy by horizon, interval coverage, and what the regulariser changes."""

from statistics import NormalDist
from typing import Any

import pandas as pd
import protocol
import torch
from torch import Tensor

from torch_ginar import Forecaster
from torch_ginar.forecast.pipeline.windows import Windows

INPUT_LEN, CYCLE = 168, 24
TRAINING_END, TEST_START, TEST_END = 8640, 11520, 14400


def trained(loads: pd.DataFrame, horizon: int, seed: int, **options: Any) -> Forecaster:
    forecaster = Forecaster("scnn", INPUT_LEN, horizon, seed=seed, cycle=CYCLE, **options)
    protocol.fit(forecaster, loads, TRAINING_END, TEST_START)
    return forecaster


def scores(forecaster: Forecaster, windows: Windows) -> str:
    errors = protocol.model_errors(forecaster, windows, TEST_START)
    return f"MSE {errors.square().mean():.3f}, MAE {errors.abs().mean():.3f}"


def coverage(forecaster: Forecaster, windows: Windows, level: float) -> float:
    inside: list[Tensor] = []
    for batch in windows.batches(windows.starts(TEST_START, TEST_END), 64):
        forecast = forecaster.fitted.network.forecast(batch)
        assert forecast.scale is not None
        width = NormalDist().inv_cdf(0.5 + level / 2) * forecast.scale
        inside.append((batch.target - forecast.mean).abs() <= width)
    return torch.cat(inside).double().mean().item()


def damaged(windows: Windows, spikes: float, gaps: float) -> Windows:
    """Adds spikes of five deviations to, and removes, these shares of the inputs."""
    generator = torch.Generator().manual_seed(0)
    spike, sign, gap = torch.rand(3, *windows.values.shape, generator=generator)
    values = windows.values + 5 * (spike < spikes) * (sign - 0.5).sign()
    windows.values = values.masked_fill(gap < gaps, torch.nan)
    return windows


def main() -> None:
    parser = protocol.argument_parser(__doc__)
    parser.add_argument(
        "--study", choices=["horizons", "intervals", "regulariser"], default="horizons"
    )
    arguments = parser.parse_args()
    loads = pd.read_csv(arguments.data / "ETTh1.csv", index_col=0, parse_dates=True).iloc[:TEST_END]
    loads = (loads - loads.iloc[:TRAINING_END].mean()) / loads.iloc[:TRAINING_END].std(ddof=0)

    if arguments.study == "horizons":
        for horizon in (3, 24, 96):
            model = trained(loads, horizon, arguments.seed)
            print(f"horizon {horizon}: {scores(model, model.windows(loads))}")
    elif arguments.study == "intervals":
        model = trained(loads, 24, arguments.seed, probabilistic=True)
        windows = model.windows(loads)
        print(
            f"{scores(model, windows)}; the 90% interval holds {coverage(model, windows, 0.9):.1%}"
        )
    else:
        damages = {
            "clean": (0, 0),
            "2% spikes": (0.02, 0),
            "20% gaps": (0, 0.2),
            "both": (0.02, 0.2),
        }
        for regulariser in (False, True):
            model = trained(loads, 24, arguments.seed, regulariser=regulariser)
            for name, shares in damages.items():
                windows = damaged(model.windows(loads), *shares)
                print(f"regulariser={regulariser}, {name}: {scores(model, windows)}")


if __name__ == "__main__":
    main()
