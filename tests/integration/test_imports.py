"""Imports point one way."""

import ast
import graphlib
from importlib.util import resolve_name

from tools import ROOT

FORECAST = [
    *("records", "pipeline", "config", "training", "evaluation", "history", "predicting"),
    *("exporting", "estimator", "forecaster", "imputer", "plots"),
]


def imports_by_module():
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "torch_ginar").rglob("*.py")
    }
    found = {module: set() for module in paths}
    for module, path in paths.items():
        package = ".".join(path.parent.relative_to(ROOT).parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                source = resolve_name("." * node.level + (node.module or ""), package)
                names = (f"{source}.{each.name}" for each in node.names)
                found[module] |= {name if name in paths else source for name in names}
    return found


def test_no_module_imports_itself_through_others():
    assert (
        "torch_ginar.forecast.forecaster"
        in graphlib.TopologicalSorter(imports_by_module()).static_order()
    )


def test_each_folder_of_forecast_uses_only_those_before_it():
    def level(module):
        part = module.removeprefix("torch_ginar.forecast.").split(".")[0]
        return FORECAST.index(part) if part in FORECAST else -1

    upwards = [
        (module, used)
        for module, imports in imports_by_module().items()
        for used in imports
        if level(module) >= 0 and (level(used) > level(module) or ".cli" in used)
    ]
    assert upwards == []


def test_data_knows_no_model():
    imports = [used for name, used in imports_by_module().items() if ".data" in name]
    assert [name for name in set().union(*imports) if ".forecast" in name or "model" in name] == []
