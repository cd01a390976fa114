"""The tables that the checkpoints in data/0.1.0 were fitted on, and what was recorded of each."""

import numpy as np
import pandas as pd


def tables():
    random, rows = np.random.default_rng(0), 24 * 30
    hours = pd.date_range("2024-03-10", periods=rows, freq="h", tz="Europe/Paris", name="time")
    wave = 10 * np.sin(2 * np.pi * np.arange(rows)[:, None] / 24 + random.random(3))
    sensors = pd.DataFrame(50 + wave + random.normal(size=(rows, 3)), hours, ["a", "b", "c"])
    sensors = sensors.mask(random.random(sensors.shape) < 0.1)
    days = pd.bdate_range("2019-01-01", periods=800)
    prices = pd.DataFrame(100 + random.normal(size=(800, 3)).cumsum(0), days, ["x", "y", "z"])
    prices.iloc[-300:, 2] = np.nan  # its last value lies far before any window
    return {"sensors": sensors, "prices": prices}


def forecasts(forecaster, table):
    frames = [forecaster.predict(table)]
    frames += forecaster.predict_interval(table, 0.8) if forecaster.has_intervals else []
    return {
        "times": [str(time) for time in frames[0].index],
        "values": [frame.to_numpy().tolist() for frame in frames],
        "score": forecaster.evaluate(table, hide=0.34).scores["MAE"].xs("all", level=2).tolist(),
    }
