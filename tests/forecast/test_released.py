"""What release 0.1.0 saved gives the forecasts that it gave."""

import json

import numpy as np
import pytest
import released
from tools import ROOT

from torch_ginar import Forecaster

RELEASE = ROOT / "tests" / "data" / "0.1.0"
RECORDED = json.loads((RELEASE / "forecasts.json").read_text())


def assert_forecasts(forecaster, table, recorded):
    tolerance = 1e-5  # the release itself moves by 2e-6 between AVX2 and AVX-512
    found = released.forecasts(forecaster, table)
    assert found["times"] == recorded["times"]
    np.testing.assert_allclose(found["values"], recorded["values"], rtol=tolerance)
    np.testing.assert_allclose(found["score"], recorded["score"], rtol=tolerance)


@pytest.mark.parametrize("name", ["ginar", "prices", "scnn", "unfinished"])
def test_its_checkpoints_give_their_forecasts(name):
    recorded = RECORDED[name]
    forecaster = Forecaster.load(RELEASE / f"{name}.ginar")
    assert_forecasts(forecaster, released.tables()[recorded["table"]], recorded)


def test_its_unfinished_run_resumes_to_the_same_model():
    table = released.tables()["sensors"]
    forecaster = Forecaster.load(RELEASE / "unfinished.ginar", progress=False)
    forecaster.fit(table.iloc[:-20], resume=True)
    assert len(forecaster.losses) == 2
    assert_forecasts(forecaster, table, RECORDED["resumed"])
