"""Small generated tables, and quick forecasters for them."""

import numpy as np
import pandas as pd

from torch_ginar import Forecaster


def sensors(rows=400, columns=6, seed=0, cycle=24):
    random = np.random.default_rng(seed)
    phase = 2 * np.pi * np.arange(rows)[:, None] / cycle + random.uniform(0, 1, columns)
    values = 50 + 10 * np.sin(phase) + random.normal(0, 1, (rows, columns))
    index = pd.date_range("2024-01-01", periods=rows, freq="h", name="time")
    return pd.DataFrame(values, index, [f"s{i}" for i in range(columns)])


def prices(rows=500, columns=4, seed=0):
    steps = np.random.default_rng(seed).normal(0, 0.01, (rows, columns))
    index = pd.bdate_range("2020-01-01", periods=rows, name="date")
    return pd.DataFrame(100 * np.exp(steps.cumsum(0)), index, [f"p{i}" for i in range(columns)])


def quick(model="ginar", **options):
    defaults = {"input_len": 12 if model == "ginar" else 48, "horizon": 4, "epochs": 2}
    return Forecaster(model, **defaults | {"progress": False} | options)
