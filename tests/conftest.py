import contextlib
from dataclasses import dataclass

import pytest
import torch
from hypothesis import HealthCheck, settings

import torch_ginar

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=25,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@dataclass(frozen=True)
class Target:
    """One way to run the operators."""

    name: str
    backend: str
    device: str = "cpu"

    @contextlib.contextmanager
    def active(self):
        with contextlib.ExitStack() as stack:
            if self.backend == "cpu":
                stack.enter_context(torch_ginar.use_instruction_set(self.name))
            stack.enter_context(torch_ginar.use_backend(self.backend))
            yield self


def targets():
    found = [Target(name, "cpu") for name in torch_ginar.instruction_sets()]
    return [*found, Target("reference", "reference")]


def pytest_generate_tests(metafunc):
    if "target" in metafunc.fixturenames:
        metafunc.parametrize("target", targets(), ids=lambda target: target.name, indirect=True)


@pytest.fixture
def target(request):
    with request.param.active() as active:
        yield active


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
