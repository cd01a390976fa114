"""A made-up sensor network with half its sensors down, from training to a picture."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ..forecast.forecaster import Forecaster
from ..synthetic import sensor_network

INPUT_LEN = HORIZON = 12


def run_demo(plot: Path = Path("demo.png"), epochs: int = 22, **options: Any) -> None:
    speeds = sensor_network()
    split = int(0.8 * len(speeds))
    training = speeds.iloc[:split]
    hidden = speeds.columns[np.random.default_rng(0).permutation(speeds.shape[1])[::2]]
    reported = speeds.drop(columns=hidden)
    print(f"Training on {speeds.shape[1]} sensors; {len(hidden)} of them then stop reporting.")
    forecaster = Forecaster("ginar", INPUT_LEN, HORIZON, epochs=epochs, **options)
    forecaster.fit(training)

    starts = range(split, len(speeds) - HORIZON + 1, HORIZON // 2)
    forecasts = [forecaster.predict(reported.iloc[start - INPUT_LEN : start]) for start in starts]
    usual = training.groupby(pd.DatetimeIndex(training.index).time).median()
    naive = []
    for start, forecast in zip(starts, forecasts, strict=True):
        guess = usual.reindex(pd.DatetimeIndex(forecast.index).time).set_axis(forecast.index)
        guess[reported.columns] = reported.iloc[start - 1].to_numpy()
        naive.append(guess)
    print(f"\n{'Mean absolute error, mph':46}{'reporting':>10}{'hidden':>8}")
    for name, guesses in (
        ("GinAR", forecasts),
        ("Naive: last value, else usual for the hour", naive),
    ):
        error = pd.concat([(guess - speeds.loc[guess.index]).abs() for guess in guesses]).mean()
        print(f"{name:46}{error.drop(hidden).mean():10.2f}{error[hidden].mean():8.2f}")

    shown = slice(0, 48, 2)
    _draw(speeds, pd.concat(forecasts[shown]), pd.concat(naive[shown]), hidden[:3]).savefig(plot)
    print(f"\nSaved {plot}")


def _draw(truth: pd.DataFrame, model: pd.DataFrame, naive: pd.DataFrame, names: pd.Index) -> Figure:
    figure = Figure((10, 7), layout="constrained")
    for axes, name in zip(figure.subplots(len(names), sharex=True), names, strict=True):
        axes.plot(truth.loc[model.index, name], color="0.6", label="truth, unseen by the model")
        axes.plot(naive[name], color="tab:orange", linestyle=":", label="naive")
        axes.plot(model[name], color="tab:blue", label="GinAR, up to 3 hours ahead")
        axes.set(title=f"{name} (not reporting)", ylabel="mph")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure
