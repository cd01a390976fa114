"""The bare SCNN on ETTh1: accuracy by horizon, and what the regulariser changes."""

from typing import Any

import pandas as pd
import protocol
import torch

from torch_ginar import Forecaster, read_table
from torch_ginar.forecast.pipeline.windows import Windows

INPUT_LEN, CYCLE = 168, 24
TRAINING_END, TEST_START, _ = protocol.ETTH1_ENDS


def trained(loads: pd.DataFrame, horizon: int, seed: int, **options: Any) -> Forecaster:
    forecaster = Forecaster(
        "scnn", INPUT_LEN, horizon, seed=seed, cycle=CYCLE, bare=True, max_hidden=0, **options
    )
    protocol.fit(forecaster, loads, TRAINING_END, TEST_START)
    return forecaster


def scores(forecaster: Forecaster, windows: Windows) -> str:
    errors = protocol.model_errors(forecaster, windows, TEST_START)
    return f"MSE {errors.square().mean():.3f}, MAE {errors.abs().mean():.3f}"


def damaged(windows: Windows, spikes: float, gaps: float) -> Windows:
    """Adds spikes of five deviations to, and removes, these shares of the inputs."""
    generator = torch.Generator().manual_seed(0)
    spike, sign, gap = torch.rand(3, *windows.values.shape, generator=generator)
    values = windows.values + 5 * (spike < spikes) * (sign - 0.5).sign()
    windows.values = values.masked_fill(gap < gaps, torch.nan)
    return windows


def main() -> None:
    parser = protocol.argument_parser(__doc__)
    parser.add_argument("--study", choices=["horizons", "regulariser"], default="horizons")
    arguments = parser.parse_args()
    loads = protocol.standardised_etth1(read_table(arguments.data / "ETTh1.csv"))

    if arguments.study == "horizons":
        for horizon in (3, 24, 96):
            model = trained(loads, horizon, arguments.seed)
            print(f"horizon {horizon}: {scores(model, model.windows(loads))}")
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
