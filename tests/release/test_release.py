"""What release 0.1.0 offered still works. interface.py recorded it from that release."""

import importlib
import inspect
import json
import pkgutil
import re
from pathlib import Path

import interface
import numpy as np
import pytest
from tools import ROOT
from torch_ginar.forecast.arguments import build_parser

import torch_ginar
from torch_ginar import Forecaster

RELEASE = ROOT / "tests" / "data" / "0.1.0"


def released(part):
    return json.loads((RELEASE / f"{part}.json").read_text())


def test_every_python_name_imports_and_takes_its_old_arguments():
    for path, old in released("python").items():
        value = pkgutil.resolve_name(path)
        if old is None:
            continue
        new = interface.parameters(value)
        by_position = [each for each in old if each[1] != "KEYWORD_ONLY" and "VAR" not in each[1]]
        assert new[: len(by_position)] == by_position, path
        assert [each for each in old if each not in new] == [], path
        added = [each for each in new if each not in old and "VAR" not in each[1]]
        assert all(default is not None for *_, default in added), path


def test_old_modules_are_attributes_of_their_package_too():
    assert inspect.ismodule(torch_ginar.forecast.scoring)
    assert torch_ginar.forecast.training.Trainer


def test_an_old_path_is_the_module_itself():
    from torch_ginar.forecast import limits, training

    assert limits is torch_ginar.forecast.tables.limits
    assert training is importlib.import_module("torch_ginar.forecast.learning.trainer")
    assert training.__spec__.name == training.__name__
    with pytest.raises(ImportError):
        importlib.import_module("torch_ginar.forecast.trainings")


def test_operator_schemas():
    assert released("schemas").keys() - set(interface.schemas()) == set()


def test_command_line_flags():
    flags = interface.flags(build_parser())
    assert {flag: flags.get(flag) for flag in released("flags")} == released("flags")


def declarations(header):
    """Its statements in order, without comments or layout."""
    code = " ".join(re.sub(r"//.*|#.*", "", header.read_text()).split())
    return [statement.strip() for statement in re.split(r"[;{}]", code) if statement.strip()]


def test_cpp_headers_keep_every_declaration_in_its_order():
    installed = Path(torch_ginar.__file__).parent / "include" / "torch_ginar"
    headers = list((RELEASE / "include" / "torch_ginar").iterdir())
    assert len(headers) == 8
    for header in headers:
        remaining = iter(declarations(installed / header.name))
        assert [each for each in declarations(header) if each not in remaining] == [], header.name


def assert_forecasts(forecaster, table, recorded):
    tolerance = 1e-5  # the release itself moves by 2e-6 between AVX2 and AVX-512
    found = interface.forecasts(forecaster, table)
    assert found["times"] == recorded["times"]
    np.testing.assert_allclose(found["values"], recorded["values"], rtol=tolerance)
    np.testing.assert_allclose(found["score"], recorded["score"], rtol=tolerance)


@pytest.mark.parametrize("name", ["ginar", "prices", "scnn", "unfinished"])
def test_its_checkpoints_give_their_forecasts(name):
    recorded = released("forecasts")[name]
    forecaster = Forecaster.load(RELEASE / f"{name}.ginar")
    assert_forecasts(forecaster, interface.tables()[recorded["table"]], recorded)


def test_its_unfinished_run_resumes_to_the_same_model():
    table = interface.tables()["sensors"]
    forecaster = Forecaster.load(RELEASE / "unfinished.ginar", progress=False)
    forecaster.fit(table.iloc[:-20], resume=True)
    assert len(forecaster.losses) == 2
    assert_forecasts(forecaster, table, released("forecasts")["resumed"])
