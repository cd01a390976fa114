import pytest
import torch
from targets import TARGETS, default_targets


def pytest_addoption(parser):
    parser.addoption("--targets", help=f"comma-separated, out of {', '.join(TARGETS)}")


def pytest_generate_tests(metafunc):
    if "target" in metafunc.fixturenames:
        chosen = metafunc.config.getoption("targets")
        names = chosen.split(",") if chosen else default_targets()
        metafunc.parametrize("target", names, indirect=True)


@pytest.fixture
def target(request):
    with TARGETS[request.param].active() as active:
        yield active


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
