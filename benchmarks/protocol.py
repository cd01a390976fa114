"""What the accuracy scripts share: chronological splits, hidden sets and scoring."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from torch_ginar import Forecaster
from torch_ginar.forecast.pipeline.windows import Batch, Windows

ETTH1_ENDS = (8640, 11520, 14400)  # of training, validation and test

Method = Callable[[Batch, Tensor], Tensor]  # from a batch and its starts to a forecast


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder that holds the data set")
    parser.add_argument("--seed", type=int, default=0)
    return parser


def split_rows(frame: pd.DataFrame) -> tuple[int, int]:
    """Where training and validation end: 70% and 80% of the rows."""
    return int(0.7 * len(frame)), int(0.8 * len(frame))


def standardised_etth1(loads: pd.DataFrame) -> pd.DataFrame:
    training = loads.iloc[: ETTH1_ENDS[0]]
    return (loads.iloc[: ETTH1_ENDS[2]] - training.mean()) / training.std(ddof=0)


def fit(
    forecaster: Forecaster,
    frame: pd.DataFrame,
    training_end: int,
    test_start: int,
    **covariates: Any,
) -> None:
    started = time.perf_counter()
    forecaster.fit(frame.iloc[:training_end], frame.iloc[training_end:test_start], **covariates)
    state = forecaster.fitted.state
    print(
        f"trained in {time.perf_counter() - started:.0f} s on {torch.get_num_threads()} threads; "
        f"kept epoch {state.best_epoch} of {len(state.history)}, "
        f"validation loss {state.best_loss:.4f}"
    )


@torch.no_grad()
def errors(windows: Windows, first: int, predict: Method) -> Tensor:
    """Of every window with its targets from row `first` on; NaN where there is no target."""
    found = []
    for starts in windows.starts(first, len(windows.values)).split(64):
        batch = windows.batch(starts)
        found.append(predict(batch, starts) - batch.target)
    return torch.cat(found)


def model_errors(forecaster: Forecaster, windows: Windows, first: int) -> Tensor:
    return errors(windows, first, lambda batch, _: forecaster.pipeline.forecast(batch).mean)
