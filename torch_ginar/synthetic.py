"""Made-up data, for the demo and the benchmarks."""

import numpy as np
import pandas as pd


def sensor_network(sensors: int = 60, days: int = 28, seed: int = 0) -> pd.DataFrame:
    """Speeds on a ring road every 15 minutes: rush hours, and jams that spread to neighbours."""
    random = np.random.default_rng(seed)
    index = pd.date_range("2024-01-01", periods=96 * days, freq="15min", name="time")
    hour = np.asarray(index.hour + index.minute / 60)[:, None]
    rush = sum(
        random.uniform(4, 16, sensors) * np.exp(-(((hour - peak) / 1.6) ** 2)) for peak in (8, 17.5)
    )
    place = np.arange(sensors) / sensors
    apart = np.abs(place[:, None] - np.arange(6) / 6)
    reach = np.exp(-((np.minimum(apart, 1 - apart) / 0.12) ** 2))
    jams = np.zeros((len(index), 6))
    for step in range(1, len(index)):
        jams[step] = 0.975 * jams[step - 1] + random.normal(0, 1.5, 6)
    weekday = np.where(index.day_of_week < 5, 1.0, 0.3)[:, None]
    speed = random.uniform(55, 70, sensors) - weekday * rush - jams @ reach.T
    speed += random.normal(0, 1, speed.shape)
    return pd.DataFrame(speed, index, [f"sensor {number:02}" for number in range(sensors)])
