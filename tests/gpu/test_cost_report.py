"""The report's counts, on cases that can be worked out on paper."""

from functools import partial

import cases
import pytest
import torch
from processes import run_python
from tools import program

from devtools.cost_report import estimates, steps
from devtools.cost_report.budgets import Costs
from devtools.cost_report.machine_code import Code, Kernel, kernel_name, split_loops
from torch_ginar import ops
from torch_ginar._native import operators

H100 = estimates.CARDS["H100"]


def launches(call):
    program("cmake")
    return {launch.kernel: launch for launch in steps.record(call).launches}


@pytest.mark.parametrize("width", [128, 64 * 5000], ids=["every block", "a sample of blocks"])
def test_a_coalesced_kernel_moves_the_least(width):
    tensors = torch.rand(4, 1, 3, width)
    (scan,) = launches(lambda: ops.gated_scan(*tensors)).values()
    words = (5 * 3 + 1) * width  # four inputs and the output at each step, and the last state
    assert scan.blocks == width // 64
    assert scan.call_bytes == 4 * words
    counted = [scan.moved_bytes, scan.least_bytes, 32 * scan.sectors, 32 * scan.least_sectors]
    assert counted == pytest.approx([4 * words] * 4, rel=1e-5)
    assert scan.global_reads == pytest.approx(4 * 3 * width / 32)
    assert scan.shared_requests == 0


def test_the_attention_spends_no_products_on_keys_that_all_samples_mask():
    def products(observed):
        case = cases.interposition_attention(256, 16, (4,)).to(torch.float32)
        case = case.replacing(mask=(torch.randperm(256) < observed).expand(4, -1))
        found = launches(partial(cases.run_both_ways, case))
        return {name: found[f"attention_{name}/16/split"].products for name in ("forward", "pairs")}

    assert products(256) == {name: 4 * count for name, count in products(64).items()}


def test_threads_that_read_down_a_column_take_a_sector_each():
    embedding = torch.randn(64, 8)
    call = partial(operators._similarity_graph, embedding, backend="metered")
    (launch,) = launches(call).values()
    # A warp's requests: 8 factors of its columns, 8 of its row, and 6 passes along that row: to
    # write the scores, to sum them, and two each to scale and to copy them.
    warps = 2 * 64
    assert launch.sectors == warps * (8 * 32 + 8 * 1 + 6 * 4)
    assert launch.least_sectors == warps * (8 * 4 + 8 * 1 + 6 * 4)


@pytest.mark.parametrize(
    "shape", [(256, 24, 1), (64, 207, 1), (16, 168, 8), (2, 48, 200), (64, 96, 2)]
)
@pytest.mark.parametrize(
    "operator",
    [
        lambda x: ops.local_softmax(x, dim=1),
        lambda x: ops.period_norm(x, 24, dim=1)[0],
        lambda x: ops.period_norm(x, 24, dim=1, sliding=True)[0],
        lambda x: ops.period_norm(x, 40, dim=1, sliding=True)[0],
    ],
    ids=["softmax", "disjoint", "sliding", "long sliding"],
)
def test_windows_are_coalesced_along_any_dimension(operator, shape):
    x = torch.randn(shape, requires_grad=True)
    for launch in launches(lambda: operator(x).sum().backward()).values():
        assert launch.sectors < 2 * launch.least_sectors, (
            launch.kernel
        )  # a row may straddle sectors


@pytest.mark.parametrize("shape", [(64, 208, 1), (4, 168, 64)])
@pytest.mark.parametrize(
    "operator", [ops.local_softmax, lambda x, dim: ops.period_norm(x, dim=dim)[0]]
)
def test_a_window_that_fits_is_read_once_and_in_16_bytes(operator, shape):
    x, upstream = torch.randn(shape, requires_grad=True), torch.randn(shape)
    forward, backward = launches(lambda: operator(x, dim=1).backward(upstream)).values()
    for launch, inputs in ((forward, 1), (backward, 2)):
        assert 32 * launch.sectors == pytest.approx((inputs + 1) * x.nbytes, rel=0.05)
        assert 32 * 16 * launch.global_reads < 1.25 * inputs * x.nbytes  # some lanes are idle


def test_products_on_tensor_cores_are_counted():
    x = torch.randn(128, 16)
    with torch.autocast("cpu", torch.bfloat16):
        found = launches(lambda: ops.adaptive_graph_conv(x, x))
    # For each pair of tiles: two instructions for the scores, two for the sums, one for the totals.
    assert found["graph_conv_forward/16/bfloat16"].products == 8 * 8 * 5


def test_bank_conflicts():
    found = launches(lambda: ops.spatial_norm(torch.randn(16, 8), torch.rand(16, 16)))
    # A warp takes two rows of 16 that lie 17 apart, so its first and last lanes share a bank.
    transpose = found["transpose_square"]
    assert (transpose.shared_requests, transpose.bank_conflicts) == (16, 16)
    assert found["spatial_forward"].bank_conflicts == 0  # all lanes read one word


def test_aten_calls_count_inside_our_operators_too_but_views_do_not():
    case = cases.scnn_block(5, 3, (2,), steps=4, recent=2, horizon=1)
    step = steps.record(lambda: case.to(torch.float32).call()[1].mT.relu())
    products = [call for call in step.aten if call.operations]
    # On CUDA the graph's product and the extrapolation go to cuBLAS.
    assert [call.name for call in step.aten][-3:] == ["mm", "bmm", "relu"]
    assert [call.operations for call in products] == [2 * 5 * 5 * 8 * 7, 2 * 8 * 10 * 3 * 6]
    assert products[0].bytes > 4 * 2 * 5 * 8 * 7


LISTING = """
        /*0000*/                   LDG.E R1, desc[UR4][R2.64] ;
.L_x_1:
        /*0010*/                   LDS.128 R4, [R0] ;
.L_x_2:
        /*0020*/                   FFMA R8, R4, R1, R8 ;
        /*0030*/               @P0 BRA `(.L_x_2) ;
        /*0040*/              @!P1 BRA `(.L_x_1) ;
        /*0050*/               @P2 BRA `(.L_x_3) ;
.L_x_4:
        /*0060*/                   STG.E.64 desc[UR4][R2.64], R8 ;
        /*0070*/                   EXIT ;
.L_x_3:
        /*0080*/                   BRA `(.L_x_4) ;
"""


def test_loops_are_found_and_a_rare_paths_way_back_is_not_one():
    (loop,), rest = split_loops(LISTING)
    assert loop.opcodes == ["LDS.128", "FFMA", "BRA", "BRA"]
    assert (loop.words, loop.shared_accesses, rest.words, len(rest)) == (4, 1, 3, 4)
    assert Kernel(32, 0, 0, [loop], rest).arithmetic_share == 0.5  # the inner loop has it all
    with_more = Code([*loop.opcodes, "FADD"], loop.loops)
    assert Kernel(32, 0, 0, [with_more], rest).arithmetic_share == 0.4


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        (
            "_ZN11torch_ginar7kernels4cuda12_GLOBAL__N_17width3217attention_forwardEPKf",
            "attention_forward/32",
        ),
        ("torch_ginar::kernels::mma::(anonymous namespace)::restore(mma::Restore)", "restore"),
        ("_ZN11torch_ginar7kernels4cuda12_GLOBAL__N_18multiplyEPKfS4_", "multiply"),
        (
            "cuda::(anonymous namespace)::width32::graph_conv_forward(float*)",
            "graph_conv_forward/32",
        ),
        ("torch_ginar::kernels::cuda::(anonymous namespace)::sum_parts(float const*)", "sum_parts"),
    ],
)
def test_kernel_names(symbol, name):
    assert kernel_name(symbol) == name


@pytest.mark.parametrize(
    ("registers", "shared", "warps"), [(32, 0, 64), (242, 0, 8), (117, 0, 16), (32, 48 * 1024, 8)]
)
def test_occupancy(registers, shared, warps):
    assert estimates.occupancy(Kernel(registers, 0, shared, [], Code([])), 64, H100) == warps / 64


def test_an_estimate_meets_the_cards_rates_at_both_ends():
    def estimate(loop, trips, **counts):
        blocks = 132 * 3200
        fields = dict.fromkeys(steps.Launch.__annotations__, 0) | {"blocks": blocks, "threads": 64}
        launch = steps.Launch(**fields | counts | {"words": 2 * blocks * trips})
        return estimates.of_launch(launch, Kernel(32, 0, 0, [Code(loop)], Code([])), H100)

    copying = estimate(["LDG"], 1, least_bytes=3.35e9)
    assert (copying.bound, copying.seconds) == ("memory", pytest.approx(1e-3, rel=0.01))
    # Blocks that share their data find it in L2, and are bound by that.
    sharing = estimate(["LDG"], 1, least_bytes=1e6, moved_bytes=5.07e9)
    assert (sharing.bound, sharing.seconds) == ("L2", pytest.approx(1e-3, rel=0.01))
    multiplying = estimate(["HMMA"], 0, products=132 * 1.98e6)
    assert (multiplying.bound, multiplying.seconds) == ("tensor cores", pytest.approx(1e-3, 0.01))
    computing = estimate(["LDS", *["FFMA"] * 999], 10)
    operations = 2 * 999 * 10 * 64 * 132 * 3200
    assert (computing.bound, operations / computing.seconds) == (
        "issue",
        pytest.approx(67e12, 0.01),
    )


def test_budgets():
    budgets = Costs({"step": {"ours": 10}}, {"sm_90": {}}, {"step": {"kernel": 100}})
    assert Costs({"step": {"ours": 9}}, {}, {"step": {"kernel": 104}}).beyond(budgets) == []
    over = Costs({"step": {"ours": 11}}, {"sm_90": {"kernel": 8}}, {"step": {"kernel": 106}})
    assert over.beyond(budgets) == [
        "step, ours: 11 launches, with a budget of 10",
        "sm_90, kernel: 8 spills, with a budget of 0",
        "step, kernel: 106 kilobytes, with a budget of 100",
    ]


def test_the_meter_counts_after_the_emulator_has_run():
    source = """
import torch, torch_ginar
from devtools import programs
from devtools.cost_report import steps
scan = lambda: torch_ginar.ops.gated_scan(*torch.rand(4, 1, 3, 64))
programs.load_emulator()
with torch_ginar.use_backend("emulated-forward"):
    scan()
print(steps.record(scan).launches[0].moved_bytes)
"""
    assert float(run_python(source)) == 4 * 16 * 64
