"""Times read_table against pandas.read_csv, on generated files of about 200 MB."""

import argparse
import multiprocessing
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from torch_ginar import read_table
from torch_ginar.bench import measure

Reader = Callable[[Path], pd.DataFrame]


def wide(rows: int, variables: int, decimals: int = 2) -> pd.DataFrame:
    values = np.random.default_rng(0).uniform(10, 70, (rows, variables)).round(decimals)
    times = pd.date_range("2012-03-01", periods=rows, freq="5min", name="time")
    return pd.DataFrame(values, times, [f"s{number}" for number in range(variables)])


def long(rows: int, variables: int) -> pd.DataFrame:
    return (
        wide(rows, variables).melt(var_name="sensor", ignore_index=False).sort_index(kind="stable")
    )


TABLES: dict[str, tuple[int, int, Callable[[int, int], pd.DataFrame]]] = {
    "two decimals": (170_000, 207, wide),
    "all digits": (55_000, 207, partial(wide, decimals=16)),
    "many variables": (3_500, 10_000, wide),
    "many rows": (3_000_000, 8, wide),
    "long": (30_000, 200, long),
}


def pandas_to_the_same_table(path: Path) -> pd.DataFrame:
    table = pd.read_csv(path, index_col="time", parse_dates=True, date_format="ISO8601")
    return table.pivot(columns="sensor", values="value") if "sensor" in table else table


READERS: dict[str, Reader] = {
    "read_table": read_table,
    "read_csv": pd.read_csv,
    "pandas, to the same table": pandas_to_the_same_table,
}


def cost(reader: Reader, path: Path) -> tuple[float, float]:
    """(seconds, megabytes)"""
    cpu, seconds = torch.device("cpu"), []
    megabytes = measure.peak_megabytes(
        lambda: seconds.append(measure.seconds(partial(reader, path), cpu)), cpu
    )
    return seconds[0], megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of rows")
    arguments = parser.parse_args()
    # A fresh process for each run, since an allocator keeps what an earlier one freed.
    pool = multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1)
    with pool, tempfile.TemporaryDirectory() as folder:
        for name in arguments.tables:
            rows, variables, make = TABLES[name]
            rows, path = round(rows * arguments.scale), Path(folder) / "table.csv"
            make(rows, variables).to_csv(path)
            runs = [
                [pool.apply(cost, (reader, path)) for reader in READERS.values()]
                for _ in range(arguments.runs)
            ]
            print(f"{rows:,} x {variables:,}, {name}")
            for label, (seconds, megabytes) in zip(READERS, np.median(runs, 0), strict=True):
                print(f"  {label}: {seconds:.2f} s, {megabytes:.0f} MB")


if __name__ == "__main__":
    main()
