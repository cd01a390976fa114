"""The Forecaster, given only the horizon, on the protocols of GIFT-Eval and fev-bench.

The test is the last windows of a table, without overlap. One fit sees the rows before them, and
each forecast may read all earlier rows. The score is MASE: a series' MAE in a window over the mean
of its |y[t] - y[t - 24]| in all earlier rows, averaged over series and windows.
"""

import time
from collections.abc import Callable

import numpy as np
import pandas as pd
import protocol

from torch_ginar import Forecaster, read_table

# The file, the horizon and the number of windows.
TASKS = {
    "madrid_48": ("madrid.csv", 48, 20),
    "madrid_168": ("madrid.csv", 168, 10),
    "etth1_168": ("ETTh1.csv", 168, 20),
}
SEASON = 24
SHORT_HISTORIES = (168, 12)


def mase(
    table: pd.DataFrame, horizon: int, windows: int, forecast: Callable[[pd.DataFrame], np.ndarray]
) -> float:
    scores = []
    for start in range(len(table) - horizon * windows, len(table), horizon):
        history, truth = table.iloc[:start], table.iloc[start : start + horizon]
        scores.append((truth - forecast(history)).abs().mean() / history.diff(SEASON).abs().mean())
    return float(np.mean(scores))


def scores(table: pd.DataFrame, horizon: int, windows: int, seed: int) -> dict[str, float]:
    started = time.perf_counter()
    forecaster = Forecaster(horizon=horizon, seed=seed, progress=False)
    forecaster.fit(table.iloc[: -horizon * windows])
    found = {"seconds to fit": time.perf_counter() - started, "input_len": forecaster.input_len}

    def from_rows(rows: int) -> Callable[[pd.DataFrame], np.ndarray]:
        def forecast(history: pd.DataFrame) -> np.ndarray:
            # As blanks, or the rows that the model has saved would complete the history.
            known = history.iloc[-rows:].reindex(history.index[-forecaster.input_len :])
            return forecaster.predict(known).to_numpy()

        return forecast

    methods = {
        "seasonal naive": lambda history: history.to_numpy()[np.arange(horizon) % SEASON - SEASON],
        "ours": lambda history: forecaster.predict(history).to_numpy(),
        **{f"from {rows} rows": from_rows(rows) for rows in SHORT_HISTORIES},
    }
    return found | {name: mase(table, horizon, windows, each) for name, each in methods.items()}


def main() -> None:
    parser = protocol.argument_parser(__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--runs", type=int, default=3, help="seeds, from --seed on")
    arguments = parser.parse_args()
    for name in arguments.tasks:
        file, horizon, windows = TASKS[name]
        table = read_table(arguments.data / file)
        seeds = range(arguments.seed, arguments.seed + arguments.runs)
        runs = pd.DataFrame([scores(table, horizon, windows, seed) for seed in seeds])
        print(f"{name}\n{runs.agg(['mean', 'std']).round(4).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
