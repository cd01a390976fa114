"""Describes the installed package's interface. Run with a release installed, it records that one.

python tests/release/interface.py tests/data/0.1.0
"""

import argparse
import importlib
import inspect
import json
import pkgutil
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import torch_ginar
from torch_ginar import Forecaster

QUICK = {"input_len": 8, "horizon": 3, "progress": False, "channels": 4, "graph_size": 2}


def parameters(function):
    """[name, kind, default], where a default that is not plain data only says that it exists."""

    def default(value):
        is_plain = value is None or isinstance(value, bool | int | float | str)
        return None if value is inspect.Parameter.empty else repr(value) if is_plain else "..."

    found = inspect.signature(function).parameters.values()
    return [[each.name, each.kind.name, default(each.default)] for each in found]


def python_names():
    """Of every module without an underscore: what it defines or exports, and classes' members."""
    modules = [each.name for each in pkgutil.walk_packages(torch_ginar.__path__, "torch_ginar.")]
    found = {}
    for path in ["torch_ginar", *(name for name in modules if "._" not in name)]:
        module = importlib.import_module(path)
        source = inspect.getsource(module)
        defined = re.findall(r"(?m)^(?:def |class )(\w+)|^(\w+)(?::.*)? = ", source)
        names = {*getattr(module, "__all__", ()), *("".join(each) for each in defined)}
        for name in sorted(name for name in names if not name.startswith("_")):
            value = getattr(module, name)
            is_ours = getattr(value, "__module__", "").startswith("torch_ginar")
            has_signature = is_ours and callable(value) and not name.endswith("Error")
            found[f"{path}:{name}"] = parameters(value) if has_signature else None
            members = vars(value) if is_ours and inspect.isclass(value) else ()
            for member in (each for each in members if not each.startswith("_")):
                method = getattr(value, member)
                found[f"{path}:{name}.{member}"] = (
                    parameters(method) if inspect.isroutine(method) else None
                )
    return found


def schemas():
    return sorted(
        str(schema) for schema in torch._C._jit_get_all_schemas() if "torch_ginar::" in schema.name
    )


def flags(parser):
    """By verb and flag: how many words it takes, its default and its choices."""
    (verbs,) = (each for each in parser._actions if isinstance(each, argparse._SubParsersAction))
    return {
        f"{verb} {flag}": [action.nargs, str(action.default), action.choices and [*action.choices]]
        for verb, words in verbs.choices.items()
        for action in words._actions
        for flag in action.option_strings or [action.dest]
    }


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


def record_checkpoints(folder):
    class Interrupted(Forecaster):
        def save(self, path):
            super().save(path)
            raise KeyboardInterrupt

    runs = {
        "ginar": ("sensors", Forecaster(adjacency=np.triu(np.ones((3, 3))), epochs=1, **QUICK)),
        "prices": ("prices", Forecaster(epochs=1, changes=True, **QUICK)),
        "scnn": ("sensors", Forecaster("scnn", epochs=1, cycle=4, probabilistic=True, **QUICK)),
        "unfinished": ("sensors", Interrupted(epochs=2, batch_size=128, **QUICK)),
    }
    found = {}
    for name, (data, forecaster) in runs.items():
        table, path = tables()[data], folder / f"{name}.ginar"
        try:
            forecaster.fit(table.iloc[:-20], checkpoint=path)
        except KeyboardInterrupt:
            resumed = Forecaster.load(path, progress=False).fit(table.iloc[:-20], resume=True)
            found["resumed"] = forecasts(resumed, table)
        found[name] = forecasts(Forecaster.load(path), table) | {"table": data}
    return found


if __name__ == "__main__":
    from torch_ginar.forecast.arguments import build_parser

    folder = Path(sys.argv[1])
    shutil.copytree(Path(torch_ginar.__file__).parent / "include", folder / "include")
    parts = {"python": python_names(), "flags": flags(build_parser())}
    parts |= {"schemas": dict.fromkeys(schemas()), "forecasts": record_checkpoints(folder)}
    for part, entries in parts.items():
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
        (folder / f"{part}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
