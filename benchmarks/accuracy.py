"""The Forecaster's defaults on five tables, beside a plain profile and an STID-like MLP."""

import numpy as np
import pandas as pd
import protocol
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
    name: str, table: pd.DataFrame, seed: int, with_stid: bool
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
        "profile": lambda _, starts: usual[starts[:, None] + steps],
    }
    if with_stid:
        methods["STID"] = stid.trained(forecaster, table, forecaster.windows(table), ends)
    found = {}
    for share in SHARES:
        windows = forecaster.windows(table)
        windows.hide(hidden_set(table.shape[1], share, 0))
        for method, predict in methods.items():
            errors = protocol.errors(windows, ends[1], predict)
            error = errors.square() if name == "etth1" else errors.abs()
            found[method, f"{share:.0%} hidden"] = error.nanmean().item()
    for level in (0.8, 0.9):
        for share, groups in ((0, ["observed"]), (0.5, ["observed", "hidden"])):
            coverage = forecaster.evaluate(table, share, level=level).intervals["coverage"]
            for group in groups:
                found[f"{level:.0%} interval, {group}", f"{share:.0%} hidden"] = coverage[group]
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
        runs = pd.DataFrame(
            [pd.Series(scores(name, table, s, not arguments.without_stid)) for s in seeds]
        )
        cells = runs.mean().map("{:.4g}".format) + " ± " + runs.std().map("{:.2g}".format)
        print(
            f"{name}: mean and deviation over seeds\n{cells.unstack(fill_value='')}\n", flush=True
        )


if __name__ == "__main__":
    main()
