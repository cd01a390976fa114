"""Keeps the module paths of release 0.1.0 working, in programs and in pickles."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

_PACKAGE = "torch_ginar.forecast"
_MOVED = {
    "arguments": "..cli.arguments",
    "calendars": ".time.calendars",
    "cli": "..cli.commands",
    "covariates": ".pipeline.calendar_features",
    "cycles": ".time.autocorrelation",
    "demo": "..cli.demo",
    "explaining": ".report.explaining",
    "fitted": ".learning.fitted",
    "fitting": ".learning.preparation",
    "frames": ".tables.frames",
    "holidays": ".time.holidays",
    "limits": ".tables.limits",
    "networks": ".pipeline.networks",
    "scaling": ".pipeline.scaling",
    "scoring": ".report.scoring",
    "seasons": ".time.seasonal_medians",
    "splits": ".learning.splits",
    "training": ".learning.trainer",
    "windows": ".pipeline.windows",
}


def former_module(name: str) -> ModuleType:
    if name not in _MOVED:
        raise AttributeError(f"module {_PACKAGE!r} has no attribute {name!r}")
    return import_module(_MOVED[name], _PACKAGE)


class _FormerPaths(MetaPathFinder, Loader):
    """Gives the module itself, not a copy of its names, so that a changed limit takes effect."""

    def find_spec(self, fullname: str, *_: object, **__: object) -> ModuleSpec | None:
        package, _dot, name = fullname.rpartition(".")
        return ModuleSpec(fullname, self) if package == _PACKAGE and name in _MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = former_module(module.__name__.rpartition(".")[2])


sys.meta_path.append(_FormerPaths())
