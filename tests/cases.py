"""The package's own inputs for every operator, and their comparison with float64 formulas."""

import functools
import hashlib

import formulas
import torch

from torch_ginar._native import native
from torch_ginar.check.case import TOLERANCE, Case, as_tuple, relative_error, scale_of
from torch_ginar.check.inputs import (
    adaptive_graph_conv,
    edge_attention,
    edge_graph_conv,
    edge_mix,
    edge_propagate,
    edge_scnn_block,
    edge_spatial_norm,
    gated_scan,
    ginar_block,
    ginar_cell,
    ginar_decoder,
    ginar_mix,
    graph_propagate,
    indexed_softmax,
    interposition_attention,
    local_softmax,
    node_linear,
    on_edges,
    period_norm,
    rand,
    randn,
    random_edges,
    scnn_block,
    scnn_fusion,
    similarity_graph,
    sliding_norm,
    spatial_norm,
    transposed_graph_conv,
    without_corners,
)

ON_EDGES = [edge_attention, edge_graph_conv, edge_spatial_norm, edge_propagate]
BUILDERS = [
    local_softmax,
    period_norm,
    sliding_norm,
    spatial_norm,
    interposition_attention,
    adaptive_graph_conv,
    gated_scan,
    ginar_cell,
    ginar_mix,
    graph_propagate,
    scnn_fusion,
    scnn_block,
    node_linear,
    ginar_block,
    ginar_decoder,
    similarity_graph,
    *ON_EDGES,
    edge_mix,
    edge_scnn_block,
    indexed_softmax,
    transposed_graph_conv,
]

WITH_CPU_KERNELS = [build for build in BUILDERS if native.has_kernel(build(1).name, "cpu")]


@functools.cache
def has_gpu_kernel(build):
    return native.has_kernel(build(1).name, "cuda")


def assert_near(actual, expected, tolerance, label="", least_scale=0):
    torch.testing.assert_close(
        actual.detach().cpu().double(),
        expected.detach().cpu().double(),
        rtol=0,
        atol=tolerance * scale_of(expected, least_scale),
        msg=lambda message: f"{label}: {message}",
    )


class Problem:
    """A case and its upstream gradients, equal to any other that holds the same numbers."""

    def __init__(self, case, upstream):
        self.case, self.upstream = case.to(torch.float64), upstream
        shapes = {name: tensor.shape for name, tensor in case.tensors.items()}
        digest = hashlib.sha1(repr((case.name, case.options, shapes)).encode())
        for tensor in (*case.tensors.values(), *upstream):
            digest.update(tensor.detach().double().contiguous().cpu().numpy())
        self.digest = digest.digest()

    def __eq__(self, other):
        return self.digest == other.digest

    def __hash__(self):
        return hash(self.digest)


@functools.lru_cache(maxsize=400)  # one test's cases: a target runs them all before the next starts
def by_formula(problem):
    """(outputs, gradients) in float64, computed once for all targets."""
    outputs = problem.case.call(formulas)
    gradients = problem.case.gradients(outputs, problem.upstream)
    return [output.detach() for output in outputs], gradients


def assert_matches_formula(
    case, target, dtype=torch.float32, tolerance=None, ignore=(), least_scale=0
):
    """Compares outputs and gradients. The formula gets the inputs as rounded to `dtype`."""
    tolerance = tolerance or TOLERANCE[dtype]
    ours = case.to(dtype, target.device)
    outputs = ours.call()
    upstream = [torch.randn(output.shape).to(dtype) for output in outputs]
    expected, gradients = by_formula(Problem(ours, upstream))
    for index, (output, wanted) in enumerate(zip(outputs, expected, strict=True)):
        assert output.dtype == dtype
        assert output.device.type == target.device
        assert_near(output, wanted, tolerance, f"output {index}")
    pairs = zip(ours.gradients(outputs, upstream), gradients, strict=True)
    for name, (gradient, wanted) in zip(case.floating, pairs, strict=True):
        assert gradient.isfinite().all(), name
        if name not in ignore:
            assert_near(gradient, wanted, tolerance, f"gradient of {name}", least_scale)


def run_both_ways(case, outputs=None):
    """Outputs, then gradients for an upstream gradient that depends only on the shapes."""
    outputs = outputs or case.call()
    upstream = [torch.arange(output.numel()).cos().view(output.shape) for output in outputs]
    return [*outputs, *case.gradients(outputs, upstream)]
