"""Forecasters that between them use every part of the pipeline."""

import functools

import numpy as np
import pandas as pd
import torch
from tables import prices, quick, sensors

from torch_ginar.forecast.pipeline.calendar_features import wall_seconds

KINDS = {"ginar": {"neighbours": 2, "patch": 2}, "scnn": {"cycle": 2}}


@functools.cache
def fitted_kind(model):
    """With gaps, a silent sensor, a marker, prices, a profile and both kinds of covariate."""
    table = sensors(300, 3).join(prices(300, 2).set_axis(sensors(300).index))
    table = table.mask(np.random.default_rng(0).random(table.shape) < 0.15)
    table.iloc[280:, 0], table.iloc[268, 1] = np.nan, -9999
    weather = sensors(310, 5, seed=1).set_axis(table.columns, axis=1).mask(lambda x: x > 60)
    covariates = {
        "past_covariates": weather[["s1"]],
        "future_covariates": pd.concat({"wind": weather}, axis=1),
    }
    small = {"input_len": 6, "layers": 1, "epochs": 1, "channels": 4}
    forecaster = quick(model, **small, **KINDS[model], profile=True, changes=["p0", "p1"])
    return forecaster.fit(table[:260], **covariates), table, covariates


def drifting(rows=1300):
    """Each sensor's daily pattern is irregular, and slowly turns into another."""
    random, table = np.random.default_rng(0), sensors(rows, 3)
    patterns = random.normal(0, 8, (2, 24, 3))[:, np.arange(rows) % 24]
    turn = np.linspace(0, 2, rows)[:, None]
    return table + np.cos(turn) * patterns[0] + np.sin(turn) * patterns[1]


@functools.cache
def with_blend():
    """It has a long history, and static features."""
    static = pd.DataFrame({"lanes": [2, 4, 3]}, ["s0", "s1", "s2"])
    small = {"layers": 1, "epochs": 1, "channels": 4, "horizon": 6, "static_features": static}
    return quick(input_len=None, **small).fit(drifting()[:-100])


def as_tensors(forecaster, table, covariates, end, rows):
    """The `rows` before row `end`, as a program without pandas would give them."""
    past = table.index[end - rows : end]
    index = past.append(forecaster.fitted.calendar.following(past, forecaster.horizon))
    found = {"values": torch.tensor(table.loc[past].to_numpy()), "times": wall_seconds(index)}
    for kind, frame in covariates.items():
        found[kind] = torch.tensor(
            frame.loc[past if kind == "past_covariates" else index].to_numpy()
        )
    return found


def eventful(table, covariates):
    """It ends in a jam, markers, a lone spike and a price that was rebased."""
    table = table.copy()
    table.iloc[-4:, 1] = [-250.5, -251, np.nan, -250]
    table.iloc[-5:, 2] = [50, 7777.7, 51, 65535, 65535]
    table.iloc[-3:, 3] = [1000, 1000.5, 1001.5]
    marked = {kind: frame.copy() for kind, frame in covariates.items()}
    for frame in marked.values():
        frame.iloc[[297, 301], 0] = -9999
    return table, marked
