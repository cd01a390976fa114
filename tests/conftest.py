import gc
from itertools import groupby

import pytest
import torch
from pairwise import covering
from targets import TARGETS, default_targets


def pytest_addoption(parser):
    parser.addoption("--targets", help=f"comma-separated, out of {', '.join(TARGETS)}")
    parser.addoption("--only-targets", action="store_true", help="no test without a target")
    parser.addoption("--exhaustive", action="store_true", help="every case of a pairwise test")
    parser.addoption("--external", action="store_true", help="add the tests of outside tools")
    parser.addoption("--large", action="store_true", help="add the sizes that need a GPU's speed")


def pytest_collection_modifyitems(config, items):
    """What does not apply is left out and not skipped, so that a skip always means a gap."""

    def applies(item):
        for group in ("large", "external"):
            if item.get_closest_marker(group) and not config.getoption(group):
                return False
        if "target" not in item.fixturenames:
            return not config.getoption("only_targets")
        name, build = item.callspec.params["target"], item.callspec.params.get("build")
        if build and not TARGETS[name].suits(build):
            return False
        if TARGETS[name].variant_of and not item.get_closest_marker("can_race"):
            return False
        name = TARGETS[name].variant_of or name
        return all(name in mark.args for mark in item.iter_markers("targets"))

    def thinned(cases):
        is_whole = config.getoption("exhaustive") or not cases[0].get_closest_marker("pairwise")
        return cases if is_whole else filter(covering(cases).__contains__, cases)

    tests = groupby(filter(applies, items), lambda item: item.function)
    items[:] = [case for _, cases in tests for case in thinned([*cases])]
    gc.freeze()  # torch and the tests' own objects would cost every collection a third of a second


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
    torch.default_generator.manual_seed(0)  # torch.manual_seed takes a hundred times as long
    if torch.cuda.is_available():
        torch.cuda.manual_seed_all(0)


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
