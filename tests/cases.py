"""Inputs for every operator, and the comparison with its float64 formula."""

import functools
import hashlib
from dataclasses import dataclass, field, replace

import formulas
import torch

from torch_ginar import current_backend, ops
from torch_ginar._native import native, operators

# The largest error allowed, as a share of the largest expected value. See assert_near.
TOLERANCE = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64)


def rand(*shape):
    return torch.rand(shape, dtype=torch.float64)


def as_tuple(outputs):
    return outputs if isinstance(outputs, tuple) else (outputs,)


@dataclass(frozen=True)
class Case:
    name: str
    tensors: dict
    options: dict = field(default_factory=dict)

    @property
    def floating(self):
        return {
            name: tensor
            for name, tensor in self.tensors.items()
            if not name.endswith(("mask", "_index"))
        }

    def replacing(self, **tensors):
        merged = {**self.tensors, **tensors}
        return replace(self, tensors={k: v for k, v in merged.items() if v is not None})

    def to(self, dtype, device="cpu"):
        """Fresh leaves that require gradients."""
        moved = {name: tensor.to(device) for name, tensor in self.tensors.items()}
        leaves = {name: moved[name].detach().to(dtype).requires_grad_() for name in self.floating}
        return replace(self, tensors=moved | leaves)

    def call(self, module=ops):
        function = getattr(module, self.name, None)
        if function is None:  # not every operator has a function of its own name
            function = functools.partial(getattr(operators, self.name), backend=current_backend())
        return as_tuple(function(**self.tensors, **self.options))

    def as_function(self):
        """(function of the floating tensors, those tensors), as gradcheck wants them."""

        def function(*tensors):
            return self.replacing(**dict(zip(self.floating, tensors, strict=True))).call()

        return function, tuple(self.floating.values())

    def gradients(self, outputs, upstream):
        used = [i for i, output in enumerate(outputs) if output.requires_grad]
        return torch.autograd.grad(
            [outputs[i] for i in used],
            list(self.floating.values()),
            [upstream[i].to(outputs[i]) for i in used],
            materialize_grads=True,
        )


def local_softmax(size, channels=3, batch=(2,), **options):
    x = 3 * randn(*batch, channels, size)
    return Case("local_softmax", {"x": x, "mask": torch.rand(x.shape) < 0.7}, options)


def interposition_attention(size, channels=5, batch=(2,), in_channels=None, **options):
    in_channels = channels if in_channels is None else in_channels
    tensors = {
        "x": randn(*batch, size, in_channels),
        "weight": randn(channels, in_channels) / max(in_channels, 1) ** 0.5,
        "score": randn(2, channels) / max(channels, 1) ** 0.5,
        "graph": rand(size, size) + 0.05,
        "mask": torch.rand(*batch, size) < 0.7,
    }
    return Case("interposition_attention", tensors, options)


def adaptive_graph_conv(size, channels=5, batch=(2,), features=None):
    features = channels if features is None else features
    embedding = randn(*batch, size, features) / max(features, 1) ** 0.25
    return Case("adaptive_graph_conv", {"x": randn(*batch, size, channels), "embedding": embedding})


def graph_propagate(size, channels=5, batch=(2,), density=0.15):
    graph = randn(size, size) * (torch.rand(size, size) < density) + torch.eye(size)
    return Case("graph_propagate", {"x": randn(*batch, size, channels), "graph": graph})


def node_linear(size, channels=5, batch=(2,), in_channels=None):
    in_channels = in_channels or channels
    tensors = {"x": randn(*batch, size, in_channels), "weight": randn(channels, in_channels)}
    return Case("node_linear", tensors | {"bias": randn(size, channels)})


def gated_scan(size, channels=5, batch=(2,), steps=4):
    shape = (batch[0], steps, *batch[1:], size, channels)
    tensors = {
        "candidate": randn(*shape),
        "forget": rand(*shape),
        "reset": rand(*shape),
        "skip": randn(*shape),
        "state": randn(*batch, size, channels),
    }
    return Case("gated_scan", tensors)


def ginar_cell(size, channels=5, batch=(2,), steps=3):
    tensors = {name: randn(batch[0], steps, size, channels) for name in ("x", "fixed", "adaptive")}
    tensors["weight"] = randn(3 * channels, 2 * channels) / max(channels, 1) ** 0.5
    tensors |= {name: randn(3 * channels) for name in ("bias", "norm_weight", "norm_bias")}
    tensors["state"] = randn(batch[0], size, channels)
    return Case("ginar_cell", tensors, {"eps": 1e-2})


def ginar_mix(size, channels=5, batch=(2,), rank=3, features=4, density=0.15, **options):
    attention = interposition_attention(size, channels, batch).tensors
    tensors = {name: attention[name] for name in ("x", "weight", "score")}
    tensors |= {
        "source": randn(size, rank),
        "target": randn(rank, size),
        "conv_weight": randn(features, channels) / (4 * channels) ** 0.5,
        "conv_bias": randn(size, features) / 2,
        "adjacency": (rand(size, size) + 0.2) * (torch.rand(size, size) < density)
        + torch.eye(size).roll(1, 0),
        "mask": attention["mask"],
    }
    return Case("ginar_mix", tensors, options)


def ginar_block(size, channels=5, batch=(2,), steps=2, features=4, embedding_size=3, **options):
    shapes = {name: options.pop(name) for name in ("rank", "density") if name in options}
    mix = ginar_mix(size, channels, (batch[0], steps), features=features, **shapes).tensors
    cell = ginar_cell(size, channels, batch, steps).tensors
    tensors = {"x": mix["x"], "attention_weight": mix["weight"]}
    tensors |= {name: mix[name] for name in ("score", "source", "target", "conv_weight")}
    tensors |= {
        "embedding": randn(size, embedding_size),
        "embedding_weight": randn(features, embedding_size) / 4,
        "conv_bias": randn(features) / 4,
    }
    tensors |= {name: cell[name] for name in ("weight", "bias", "norm_weight", "norm_bias")}
    tensors |= {"adjacency": mix["adjacency"], "state": cell["state"], "mask": mix["mask"]}
    return Case("_ginar_block", tensors, {"eps": 1e-2} | options)


def ginar_head(size, channels=5, batch=(2,), head_size=7, horizon=3):
    tensors = {
        "x": randn(batch[0], size, channels),
        "hidden_weight": randn(head_size, channels) / channels**0.5,
        "hidden_bias": randn(head_size),
        "output_weight": randn(horizon, head_size) / head_size**0.5,
        "output_bias": randn(horizon),
    }
    return Case("_ginar_head", tensors)


def similarity_graph(size, channels=5, batch=None):
    return Case("_similarity_graph", {"embedding": randn(size, channels) / channels**0.25})


def period_norm(size, channels=3, batch=(2,), **options):
    x = randn(*batch, channels, size)
    tensors = {"x": x, "mask": torch.rand(x.shape) < 0.7}
    return Case("period_norm", tensors, {"period": 4, "eps": 1e-2} | options)


def sliding_norm(size, channels=3, batch=(2,), **options):
    return period_norm(size, channels, batch, sliding=True, **options)


def spatial_norm(size, channels=5, batch=(2,), eps=1e-2):
    tensors = {
        "x": randn(*batch, size, channels),
        "weights": rand(size, size) + 0.05,
        "mask": torch.rand(*batch, size) < 0.7,
    }
    return Case("spatial_norm", tensors, {"eps": eps})


def random_edges(size, most=40):
    """In no order and some twice: each variable gets one from the last, and up to `most` more."""
    targets = torch.arange(size).repeat_interleave(1 + torch.randint(min(size, most) + 1, (size,)))
    sources = torch.randint(max(size, 1), targets.shape)
    sources[targets.diff(prepend=torch.tensor([-1])) != 0] = size - 1
    return torch.stack([sources, targets])[:, torch.randperm(len(targets))]


def on_edges(case, edge_index=None):
    """The same operator on an edge list, with new weights."""
    edge_index = random_edges(case.tensors["x"].shape[-2]) if edge_index is None else edge_index
    weights = {
        name: rand(edge_index.shape[1]) + 0.05
        for name in ("graph", "weights")
        if name in case.tensors
    }
    return Case(
        f"{case.name}_on_edges", case.tensors | weights | {"edge_index": edge_index}, case.options
    )


def edge_attention(*sizes, **options):
    return on_edges(interposition_attention(*sizes, **options))


def edge_graph_conv(*sizes, **options):
    return on_edges(adaptive_graph_conv(*sizes, **options))


def edge_spatial_norm(*sizes, **options):
    return on_edges(spatial_norm(*sizes, **options))


def edge_propagate(*sizes, **options):
    return on_edges(graph_propagate(*sizes, **options))


def scnn_fusion(size, channels=5, batch=(2,), steps=3, cycle=2):
    names = ["x", "long_y", "seasonal_y", "short_y", "spatial_y"]
    names += ["short_mean", "short_std", "spatial_mean", "spatial_std"]
    tensors = {name: randn(batch[0], steps, size, channels) for name in names}
    tensors["periodic"] = randn(batch[0], cycle, size, 2 * channels)
    tensors["weight"] = randn(2, 2 * channels, 9 * channels) / (18 * channels) ** 0.5
    tensors["mix"] = randn(channels, channels) / channels**0.5
    tensors["mix_bias"] = randn(channels)
    return Case("scnn_fusion", tensors, {"recent": min(2, steps)})


def scnn_block(size, channels=5, batch=(2,), steps=7, cycle=2, recent=3, horizon=2, **options):
    tensors = {
        "x": randn(batch[0], steps, size, channels),
        "graph": rand(size, size) + 0.05,
        "extrapolation": randn(8, horizon, channels, recent * channels)
        / (recent * channels) ** 0.5,
        "extrapolation_bias": randn(8, horizon, channels),
        "weight": randn(2, 2 * channels, 13 * channels) / (26 * channels) ** 0.5,
        "bias": randn(2 * channels),
        "mix": randn(channels, channels) / channels**0.5,
        "mix_bias": randn(channels),
        "mask": torch.rand(batch[0], steps, size) < 0.7,
    }
    return Case("scnn_block", tensors, {"cycle": cycle} | options)


def edge_mix(size, channels=5, batch=(2,), hubs=3, **options):
    tensors = edge_attention(size, channels, batch).tensors
    adjacency_index = random_edges(size, 4)
    tensors |= {name: rand(size, hubs) / 2 for name in ("to_hubs", "from_hubs")}
    tensors |= {"adjacency_index": adjacency_index, "adjacency": rand(adjacency_index.shape[1])}
    return Case("ginar_mix_on_edges", tensors, options)


def edge_scnn_block(*sizes, **options):
    return on_edges(scnn_block(*sizes, **options))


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
    ginar_head,
    similarity_graph,
    *ON_EDGES,
    edge_mix,
    edge_scnn_block,
]

WITH_CPU_KERNELS = [
    build for build in BUILDERS if build is not scnn_fusion and build(1).name[0] != "_"
]


@functools.cache
def has_gpu_kernel(build):
    return native.has_gpu_kernel(build(1).name)


def assert_near(actual, expected, tolerance, label="", least_scale=0):
    """`least_scale` is for a result that is a small difference of terms of about that size."""
    scale = max(expected.abs().max().item(), least_scale) if expected.numel() else 0
    if scale < 1e-9:  # the true value is zero, and rounding is all there is to see
        scale = 1
    torch.testing.assert_close(
        actual.detach().cpu().double(),
        expected.detach().cpu().double(),
        rtol=0,
        atol=tolerance * scale,
        msg=lambda message: f"{label}: {message}",
    )


def relative_error(found, expected):
    found, expected = (tensor.detach().cpu().double() for tensor in (found, expected))
    return ((found - expected).norm() / expected.norm()).item()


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
