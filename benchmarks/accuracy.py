"""The Forecaster's defaults on five tables, beside a profile, a ridge and an STID-like MLP."""

import numpy as np
import pandas as pd
import protocol
import ridge
import stid
import torch

from torch_ginar import Forecaster, read_table
from torch_ginar.forecast.evaluation.scoring import hidden_set

# The file, the model, and the rows of history and of horizon.
TABLES = {
    "car_parks": ("car_parks.csv", "ginar", 12, 6),
    "aqi36": ("aqi36.csv", "ginar", 24, 6),
    "etth1": ("ETTh1.csv", "scnn", 168, 24),
    "los_loop": ("los_speed.csv", "ginar", 12, 12),
    "taxi_trips": ("taxi_trips.csv", "ginar", 12, 12),
}
SHARES = (0, 0.5, 0.9)


def plain_profile(table: pd.DataFrame, ends: tuple[int, int]) -> torch.Tensor:
    """The training median by time of day, with weekends or all days apart, by validation."""
    index, training = pd.DatetimeIndex(table.index), table.iloc[: ends[0]]
    guesses = []
    for days in (index.day_of_week // 5, index.day_of_week):
        phases = np.asarray(days * 1440 + index.hour * 60 + index.minute)
        medians = training.groupby(phases[: ends[0]]).median()
        guesses.append(medians.reindex(phases).set_axis(index).fillna(training.median()))
    best = min(guesses, key=lambda guess: (guess - table).iloc[slice(*ends)].abs().mean().mean())
    return torch.tensor(best.to_numpy())


def scores(
    name: str, table: pd.DataFrame, seed: int, baselines: list[str]
) -> dict[tuple[str, str], float]:
    ends = protocol.split_rows(table)
    if name == "etth1":
        table, ends = protocol.standardised_etth1(table), protocol.ETTH1_ENDS[:2]
    forecaster = Forecaster(*TABLES[name][1:], seed=seed, progress=False)
    protocol.fit(forecaster, table, *ends)
    table = forecaster.prepare(table)
    usual, steps = plain_profile(table, ends), torch.arange(forecaster.horizon)
    methods: dict[str, protocol.Method] = {
        "ours": lambda batch, _: forecaster.pipeline.forecast(batch).mean,
    }
    if "profile" in baselines:
        methods["profile"] = lambda _, starts: usual[starts[:, None] + steps]
    if "STID" in baselines:
        methods["STID"] = stid.trained(forecaster, table, forecaster.windows(table), ends)
    found = {}
    for share in SHARES:
        windows = forecaster.windows(table)
        windows.hide(hidden_set(table.shape[1], share, 0))
        if "ridge" in baselines:
            methods["ridge"] = ridge.fitted(forecaster, windows, ends)
        for method, predict in methods.items():
            errors = protocol.errors(windows, ends[1], predict)
            error = errors.square() if name == "etth1" else errors.abs()
            found[method, f"{share:.0%} hidden"] = error.nanmean().item()
    return found | coverages(forecaster, table)


def coverages(forecaster: Forecaster, table: pd.DataFrame) -> dict[tuple[str, str], float]:
    """With half of the variables hidden. Last, with an update after each quarter of the test."""
    found = {}
    for level in (0.8, 0.9):
        coverage = forecaster.evaluate(table, 0.5, level=level).intervals["coverage"]
        for group in ("observed", "hidden"):
            found[f"{level:.0%} interval, {group}", "50% hidden"] = coverage[group]
    rows = forecaster.backtest(table, folds=4, refit="update", hide=0.5, level=0.8).dropna()
    holds = rows["actual"].between(rows["lower"], rows["upper"]).groupby(rows["hidden"]).mean()
    for group, share in zip(("observed", "hidden"), holds, strict=True):
        found[f"80% interval with updates, {group}", "50% hidden"] = share
    return found


def main() -> None:
    parser = protocol.argument_parser(__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--runs", type=int, default=3, help="seeds, from --seed on")
    parser.add_argument("--without-stid", action="store_true")
    arguments = parser.parse_args()
    for name in arguments.tables:
        table = read_table(arguments.data / TABLES[name][0])
        seeds = range(arguments.seed, arguments.seed + arguments.runs)
        baselines = {seed: [] if arguments.without_stid else ["STID"] for seed in seeds}
        baselines[arguments.seed] += ["profile", "ridge"]  # these draw nothing at random
        runs = pd.DataFrame([pd.Series(scores(name, table, *each)) for each in baselines.items()])
        deviations = runs.std().map(" ± {:.2g}".format).where(runs.count() > 1, "")
        cells = (runs.mean().map("{:.4g}".format) + deviations).unstack(fill_value="")
        print(f"{name}: mean and deviation over seeds\n{cells.to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
