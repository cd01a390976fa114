"""A model's sorted edges stay as they are, and where they are, whatever is done to its weights."""

import copy
import pickle

import pytest
import torch
from modules import EDGES, MODULES, inputs
from stalls import CallLog
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from torch_ginar.models import GinAR
from torch_ginar.nn import SortedEdges

each_model = pytest.mark.parametrize("name", ["GinAROnEdges", "SCNNOnEdges"])


def addresses(model):
    owned = [each for each in model.modules() if isinstance(each, SortedEdges)]
    assert owned
    return [tensor.data_ptr() for each in owned for tensor in (each.index, each._order)]


@pytest.mark.parametrize("decay", [0.9, 0.999])
def test_weight_averaging_keeps_them(decay):
    nodes = torch.arange(207)
    model = GinAR(207, 2, edge_index=torch.stack([nodes, nodes.roll(1)]))
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(decay), use_buffers=True)
    for _ in range(20):
        average.update_parameters(model)
    x = torch.randn(2, 4, 207)
    torch.testing.assert_close(average(x), model(x))


@each_model
def test_no_buffer_holds_them_for_ddp_to_overwrite(name):
    assert all(each.is_floating_point() for each in MODULES[name]().buffers())


@each_model
def test_a_step_sorts_nothing_even_after_loading(name):
    model = MODULES[name]()
    before = addresses(model)
    model.load_state_dict(copy.deepcopy(model.state_dict()))
    with CallLog() as calls:
        model(*inputs(name)).sum().backward()
    assert "_edge_order" not in calls.names
    assert addresses(model) == before


@each_model
def test_other_edges_load_into_the_same_memory(name):
    model, arguments = MODULES[name]().eval(), inputs(name)
    state, before = model.state_dict(), addresses(model)
    keys = [
        key for key, value in state.items() if value.equal(EDGES) and not value.is_floating_point()
    ]
    original = model(*arguments)
    model.load_state_dict(state | dict.fromkeys(keys, EDGES.flip(0)))
    assert addresses(model) == before
    assert not model(*arguments).allclose(original)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert twin(*arguments).equal(model(*arguments))
