"""Seeded property tests. An offline GPU machine may lack Hypothesis, and then skips them."""

import importlib.util
import os
from unittest.mock import MagicMock

import pytest

if importlib.util.find_spec("hypothesis") or os.environ.get("CI"):
    from hypothesis import HealthCheck, given, settings
    from hypothesis import strategies as st

    settings.register_profile(
        "seeded",
        derandomize=True,
        max_examples=25,
        deadline=None,
        database=None,
        suppress_health_check=[HealthCheck.function_scoped_fixture],
    )
    settings.load_profile("seeded")
    few_examples = settings(max_examples=6)
else:
    st = MagicMock()
    few_examples = pytest.mark.skip("needs hypothesis")

    def given(**_):
        return pytest.mark.skip("needs hypothesis")


__all__ = ["few_examples", "given", "st"]
