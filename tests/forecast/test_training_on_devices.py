"""What `fit` does for a GPU's sake, as far as a machine without one can show it."""

import contextlib
from unittest import mock

import pandas as pd
import pytest
import torch
from stalls import ATOMIC, CallLog, on_meta
from targets import TARGETS
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from torch_ginar import Forecaster
from torch_ginar.cli import main
from torch_ginar.forecast import estimator
from torch_ginar.forecast.pipeline.neighbours import default_batch_size
from torch_ginar.forecast.training import feeds, preparation
from torch_ginar.forecast.training.splits import Rows
from torch_ginar.forecast.training.trainer import Trainer
from torch_ginar.nn import SortedEdges
from torch_ginar.synthetic import sensor_network

TABLE = sensor_network(5, days=1).iloc[:60]
each_model = pytest.mark.parametrize(
    "options",
    [
        {},
        {"changes": True},
        {"neighbours": 2},
        {"model": "scnn", "cycle": 4, "probabilistic": True, "regulariser": True},
    ],
    ids=["ginar", "prices", "edges", "scnn"],
)


def forecaster(options, **more):
    small = {"input_len": 8, "horizon": 2, "epochs": 2, "channels": 4, "batch_size": 8}
    return Forecaster(progress=False, **small | options | more)


def assert_same_training(ours, plain):
    pd.testing.assert_frame_equal(ours.losses, plain.losses, rtol=1e-4)
    pd.testing.assert_frame_equal(ours.predict(TABLE), plain.predict(TABLE), rtol=1e-4)


@each_model
def test_a_step_reads_nothing_back_and_touches_no_host_tensor(options):
    """On meta tensors, where reading a value raises."""
    model = forecaster(options).fit(TABLE)
    on_meta(model.fitted.network)
    trainer = preparation.trainer(model.fitted, Rows(TABLE, len(TABLE)), model.config.settings)
    trainer.optimizer = torch.optim.SGD(model.model.parameters())  # fused Adam has no meta kernel
    with trainer.network.scaled_by(trainer.scaling):
        steps = list(trainer.prepared_plan(1, 1))
        with TARGETS["opencl"].active(), CallLog() as calls:
            for arguments, _ in steps:
                trainer.step(trainer.network, *arguments)
    assert calls.names & {"_ginar_block_backward", "scnn_block_backward", "ginar_cell_backward"}
    assert calls.with_host_tensors == set()
    assert calls.names & ATOMIC == set()
    assert trainer.network.scaling.mean.is_cpu


@each_model
def test_batches_that_are_prepared_together_train_as_single_ones_do(options):
    with mock.patch.object(feeds.Feed, "batches_at_once", return_value=1) as asked:
        single = forecaster(options).fit(TABLE)
    assert asked.called
    assert_same_training(forecaster(options).fit(TABLE), single)


def test_a_gpu_keeps_the_usual_batch_for_more_variables():
    sizes = [default_batch_size(16, 2070, torch.device(name)) for name in ("cpu", "cuda")]
    assert sizes == [3, 16]


@each_model
def test_a_table_that_does_not_fit_gives_the_same_training(options):
    with mock.patch.object(feeds, "has_room", return_value=False) as asked:
        fed = forecaster(options).fit(TABLE)
    assert asked.called
    assert_same_training(fed, forecaster(options).fit(TABLE))


class RecordedGraph(TorchDispatchMode):
    """Stands in for a CUDA graph: a capture changes nothing, and a replay skips our Python."""

    replays = 0

    def __init__(self):
        super().__init__()
        self.calls, self.overwritten = [], []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        assert operator is not torch.ops.aten._local_scalar_dense.default
        for declared, given in zip(operator._schema.arguments, args, strict=False):
            if declared.is_write:
                self.overwritten += [(each, each.clone()) for each in tree_leaves(given)]
        result = operator(*args, **(kwargs or {}))
        if operator.namespace != "profiler" and not operator.is_view:
            self.calls.append((operator, args, kwargs or {}, result))
        return result

    def __exit__(self, *error):
        super().__exit__(*error)
        for tensor, before in reversed(self.overwritten):
            tensor.data.copy_(before)

    @torch.no_grad()
    def replay(self):
        RecordedGraph.replays += 1
        for operator, args, kwargs, result in self.calls:
            pairs = zip(tree_leaves(result), tree_leaves(operator(*args, **kwargs)), strict=True)
            for kept, fresh in pairs:
                if isinstance(kept, torch.Tensor):
                    kept.data.copy_(fresh)


@pytest.fixture
def recorded_graphs():
    stand_ins = {name: mock.MagicMock() for name in ("Stream", "current_stream")}
    stand_ins |= dict.fromkeys(("stream", "device"), contextlib.nullcontext)
    stand_ins |= {"CUDAGraph": RecordedGraph, "graph": lambda graph, stream: graph}
    RecordedGraph.replays = 0
    with (
        mock.patch.multiple(torch.cuda, **stand_ins),
        mock.patch.object(estimator, "check_capture"),
    ):
        yield


@each_model
@pytest.mark.parametrize("fits", [True, False])
@pytest.mark.usefixtures("recorded_graphs")
def test_replayed_steps_give_the_same_training(options, fits):
    with mock.patch.object(feeds, "has_room", return_value=fits):
        replayed = forecaster(options, cuda_graph=True).fit(TABLE, validation=0)
    assert (
        RecordedGraph.replays == 2 * 6 - 3
    )  # 51 windows: the short batches and three more are not
    assert_same_training(replayed, forecaster(options).fit(TABLE, validation=0))


@each_model
@pytest.mark.parametrize("batch_size", [8, 17, 51], ids=["7 batches", "3 batches", "1 batch"])
@pytest.mark.usefixtures("recorded_graphs")
def test_nothing_that_a_captured_step_points_to_is_replaced(options, batch_size):
    """The stand-in would keep such a tensor alive, where a real graph reads freed memory."""
    model = forecaster(options, cuda_graph=True, epochs=5, batch_size=batch_size)
    places = []

    def note_places(network, *_):
        edges = [each for each in network.modules() if isinstance(each, SortedEdges)]
        held = [tensor for each in edges for tensor in (each.index, each._order)]
        places[-1].add(
            tuple(map(torch.Tensor.data_ptr, [*network.parameters(), *network.buffers(), *held]))
        )

    epoch = Trainer._train_epoch
    with mock.patch.object(Trainer, "_train_epoch", autospec=True) as patched:
        patched.side_effect = lambda self, *rest: note_places(self.network) or epoch(self, *rest)
        places.append(set())
        model.fit(TABLE, validation=0)
        assert RecordedGraph.replays > 0
        places.append(set())
        model.update(sensor_network(5, days=2), epochs=5)
    assert [len(each) for each in places] == [1, 1]


@each_model
@pytest.mark.targets("cuda")
@pytest.mark.parametrize("fits", [True, False])
def test_a_real_graph_gives_the_same_training(target, options, fits):
    with mock.patch.object(feeds, "has_room", return_value=fits):
        replayed = forecaster(options, device="cuda", cuda_graph=True).fit(TABLE)
    assert_same_training(replayed, forecaster(options, device="cuda").fit(TABLE))


def test_a_graph_is_refused_where_it_cannot_run(tmp_path, capsys):
    with pytest.raises(ValueError, match="cuda_graph needs device='cuda'"):
        Forecaster(cuda_graph=True)
    TABLE.to_csv(tmp_path / "table.csv")
    assert main(["fit", str(tmp_path / "table.csv"), "--out", str(tmp_path / "m"), "--cuda-graph"])
    assert "cuda_graph needs" in capsys.readouterr().err


@pytest.mark.targets("emulated-forward")
@pytest.mark.parametrize("neighbours", ["all", 2])
def test_the_cuda_kernels_train_as_the_cpus_do(target, neighbours):
    options = {"neighbours": neighbours, "input_len": 4, "layers": 1, "epochs": 1}
    emulated = forecaster(options).fit(TABLE[:24])
    assert_same_training(emulated, forecaster(options, backend="cpu").fit(TABLE[:24]))
