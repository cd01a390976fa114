"""From counts and a card's published rates to an estimated time. Nothing here is measured."""

import math
from dataclasses import dataclass

from .machine_code import Code, Kernel
from .steps import AtenCall, Launch


@dataclass(frozen=True)
class Card:
    name: str
    architecture: str
    multiprocessors: int
    hertz: float
    bytes_per_second: float
    float_lanes: int  # of a multiprocessor
    shared_kib: int  # of a multiprocessor
    l2_bytes_per_cycle: int
    products_per_cycle: float  # a multiprocessor's dense peak, in m16n8k16 instructions

    @property
    def operations_per_second(self) -> float:
        return 2 * self.multiprocessors * self.float_lanes * self.hertz


# NVIDIA's published rates for the SXM boards. It gives the L2's for the A100 alone, and the others
# are taken to be like it.
CARDS = {
    card.name: card
    for card in (
        Card("H100", "sm_90", 132, 1.98e9, 3.35e12, 128, 228, 5120, 1),
        Card("H200", "sm_90", 132, 1.98e9, 4.8e12, 128, 228, 5120, 1),
        Card("A100", "sm_80", 108, 1.41e9, 2.039e12, 64, 164, 5120, 0.5),
    )
}
WARP, SCHEDULERS, MOST_WARPS, MOST_BLOCKS, REGISTERS = 32, 4, 64, 32, 65536

# Assumptions, which no data sheet gives.
LAUNCH_SECONDS = 2e-6  # from one kernel to the next in a CUDA graph
CYCLES_PER_INSTRUCTION = 2  # of a warp that runs alone
L2_SHARE = 0.5  # of its peak, since half of all reads come from its far partition
CYCLES_PER_READ = 64  # a latency of about 500, with eight reads in flight


@dataclass(frozen=True)
class Estimate:
    seconds: float
    bound: str


def resident_blocks(kernel: Kernel, threads: int, card: Card) -> int:
    """Registers come in 256 to a warp from each scheduler's own; a block reserves 1 KiB more."""
    warps = threads // WARP
    per_warp = math.ceil(kernel.registers * WARP / 256) * 256
    by_registers = REGISTERS // SCHEDULERS // per_warp * SCHEDULERS // warps
    by_shared = card.shared_kib * 1024 // (math.ceil(kernel.shared_bytes / 128) * 128 + 1024)
    return min(by_registers, by_shared, MOST_WARPS // warps, MOST_BLOCKS)


def occupancy(kernel: Kernel, threads: int, card: Card) -> float:
    return resident_blocks(kernel, threads, card) * threads / WARP / MOST_WARPS


def of_launch(launch: Launch, kernel: Kernel, card: Card) -> Estimate:
    """The slowest of six limits, on the busiest multiprocessor."""
    warps = launch.blocks * launch.threads / WARP
    # The loops run as often as it takes to move the words that the emulator counted.
    loops, rest = (
        Code([each for loop in kernel.loops for each in loop.opcodes]),
        kernel.outside_loops,
    )
    trips = max(0, launch.words / warps - rest.words) / max(loops.words, 1)
    if loops.products:  # these tell better, since such loops have loads for each type of tensor
        trips = max(0, launch.products / warps - rest.products) / loops.products
    instructions = len(rest) + trips * len(loops)
    arithmetic = rest.arithmetic + trips * loops.arithmetic
    shared = rest.shared_accesses + trips * loops.shared_accesses

    blocks_here = math.ceil(launch.blocks / card.multiprocessors)
    warps_here = blocks_here * launch.threads / WARP
    waves = math.ceil(blocks_here / resident_blocks(kernel, launch.threads, card))
    alone = CYCLES_PER_INSTRUCTION * instructions + CYCLES_PER_READ * launch.global_reads / warps
    cycles = {
        "issue": warps_here * max(instructions / SCHEDULERS, arithmetic * WARP / card.float_lanes),
        # It serves one pass over the banks, or four sectors, in a cycle.
        "first cache": warps_here * (shared + (launch.bank_conflicts + launch.sectors / 4) / warps),
        "tensor cores": warps_here * launch.products / warps / card.products_per_cycle,
        "L2": launch.moved_bytes / (L2_SHARE * card.l2_bytes_per_cycle),
        "latency": waves * alone,
        "memory": launch.least_bytes / card.bytes_per_second * card.hertz,
    }
    bound = max(cycles, key=cycles.__getitem__)
    seconds = cycles[bound] / card.hertz
    return Estimate(LAUNCH_SECONDS + seconds, bound if seconds > LAUNCH_SECONDS else "launch")


def of_aten_call(call: AtenCall, card: Card) -> float:
    """At the card's peak rates, which flatters ATen."""
    return LAUNCH_SECONDS + max(
        call.bytes / card.bytes_per_second, call.operations / card.operations_per_second
    )
