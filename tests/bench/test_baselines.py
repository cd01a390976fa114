"""The baselines compute what we do, and nothing in them would hold a GPU up."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import MagicMock, Mock

import pytest
import torch
from stalls import CallLog, on_meta
from tools import require

from torch_ginar._edges import Edges
from torch_ginar.bench import contenders, measure, options
from torch_ginar.bench.comparison import Comparison
from torch_ginar.bench.propagation import Propagation
from torch_ginar.bench.runner import Runner
from torch_ginar.bench.workloads import WORKLOADS, task

SMALL = {"batch": 2, "steps": 24, "nodes": 5, "channels": 4}
STEPS = [name for name, entry in WORKLOADS.items() if entry.backward is None]


def as_on_cuda(*words):
    chosen = options.parse(["ginar", "--device", "cpu", "--seconds", "0", *words])
    return replace(chosen, baselines=["eager", "compiled", "graphs", "flex"])


@pytest.mark.parametrize("name", STEPS)
def test_no_baseline_reads_a_value_or_uses_a_host_tensor(name, monkeypatch):
    row = replace(task(name, **SMALL), device=torch.device("meta"))
    # The sparse form is made once, from values, before anything is timed.
    listed = Edges(torch.empty(2, 9, device="meta").long(), torch.empty(9, device="meta"), 5)
    monkeypatch.setattr("torch_ginar.bench.propagation.Edges", Mock(of_matrix=lambda _: listed))
    work = WORKLOADS[name].build(row)
    run = Runner(work, row)
    run.optimizer = None
    if work.model is not None:
        on_meta(work.model)
    for baseline in work.baselines.values():
        with CallLog() as calls:
            run(baseline)
        assert calls.names
        assert calls.with_host_tensors == set()


def test_cuda_gets_every_baseline_and_a_graph_of_our_own():
    chosen = replace(as_on_cuda(), backends=["cuda"])
    work = WORKLOADS["adaptive_graph_conv"].build(task("adaptive_graph_conv", **SMALL))
    assert [each.label for each in contenders.ours(work, chosen)] == ["cuda", "cuda, graph"]
    assert [each.label for each in contenders.baselines(work, chosen)] == [
        "plain, eager",
        *(f"{name}, {mode}" for name in ("flex", "plain") for mode in ("compiled", "graph")),
    ]


@pytest.mark.parametrize("name", ["interposition_attention", "adaptive_graph_conv", "ginar"])
@pytest.mark.external
def test_the_cuda_baselines_trace_whole_and_agree(name, monkeypatch):
    """FlexAttention runs its unfused formula here, and a mock stands for CUDA's graphs."""
    monkeypatch.setattr("torch.nn.attention.flex_attention._validate_device", lambda *_: None)
    # Not aot_eager: there that formula gives a captured tensor no gradient.
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager"))
    monkeypatch.setattr("torch_ginar.bench.runner.torch", cuda := MagicMock(wraps=torch))
    cuda.Tensor, cuda.cuda = torch.Tensor, MagicMock()
    chosen = as_on_cuda()
    if name == "ginar":
        chosen.baselines = ["flex"]
    row = Comparison(chosen).measure(task(name, **SMALL))
    assert row.problems == []
    assert "flex, compiled" in row.contenders
    assert cuda.cuda.CUDAGraph().replay.called == ("flex, graph" in row.contenders)


@pytest.mark.parametrize("method", ["dense", "dense, flattened", "sparse"])
@pytest.mark.external
def test_each_product_with_a_graph_compiles_whole_and_has_the_gradient(method):
    torch.compiler.reset()
    matrix = torch.rand(7, 7) * (torch.rand(7, 7) < 0.3)
    matrix[2] = 0
    x, upstream = torch.randn(2, 3, 7, 4, requires_grad=True), torch.randn(2, 3, 7, 4)
    propagate = partial(Propagation(matrix).by, method)
    found = torch.compile(propagate, backend="aot_eager", fullgraph=True)(x)
    torch.testing.assert_close(found, matrix @ x)
    torch.testing.assert_close(torch.autograd.grad(found, x, upstream)[0], matrix.T @ upstream)


def has_huge_pages(tensor):
    address = tensor.data_ptr() + tensor.nbytes // 2
    for line in Path("/proc/self/smaps").read_text().splitlines():
        if "-" in (first := line.split()[0]):
            begin, end = (int(each, 16) for each in first.split("-"))
        elif first == "VmFlags:" and begin <= address < end:
            return "hg" in line.split()
    return False


def test_torch_gets_our_huge_pages_while_the_benchmark_runs():
    require(Path("/sys/kernel/mm/transparent_hugepage").exists(), "a kernel with huge pages")
    with measure.same_memory_for_all():
        inside = torch.empty(2**26)
    assert has_huge_pages(inside)
    assert not has_huge_pages(torch.empty(2**26))
