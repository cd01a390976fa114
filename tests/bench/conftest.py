import gc

import pytest

from torch_ginar.bench.measure import Ceilings


@pytest.fixture(autouse=True)
def _quick_measurements(monkeypatch):
    """No test reads a time, and the ceilings and collections take a second for every row."""
    for name, size in {"cpu_side": 64, "images": 1, "copied_items": 1024}.items():
        monkeypatch.setattr(Ceilings, name, size)
    monkeypatch.setattr(gc, "collect", lambda *_: 0)
