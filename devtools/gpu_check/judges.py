"""Reads what the tests and the benchmark left, since exit status 0 does not mean a pass."""

import json
from collections import Counter
from typing import Any
from xml.etree import ElementTree

from .jobs import Finished, by_status, tail
from .outcomes import Outcome, Verdict

# For an H100. Any other row must at least not lose to its fastest baseline.
STEP_SIZES = {("ginar", 207), ("ginar", 883), ("scnn", 321)}
OVER_EAGER, OVER_FASTEST, MEMORY_SHARE = 7, 3, 0.25
BANDWIDTH_WORKLOADS, BANDWIDTH_SHARE = {"local_softmax", "period_norm"}, 0.8
# A row counts four tensors once each, and its backward pass must read one of them again.
_REREAD = 5 / 4

Row = dict[str, Any]


def of_tests(finished: Finished) -> Verdict:
    verdict = by_status(finished)
    tests = list(ElementTree.parse(finished.result).iter("testcase"))
    skips = Counter(skip.get("message") for test in tests for skip in test.iter("skipped"))
    verdict.findings += [(Outcome.SKIPPED, f"{n} tests: {why}") for why, n in skips.items()]
    if not tests:
        verdict.findings.append((Outcome.SKIPPED, "no test ran"))
    verdict.summary = verdict.summary or finished.output.splitlines()[-1]
    return verdict


def with_output(finished: Finished) -> Verdict:
    return Verdict(by_status(finished).findings, tail(finished.output))


def with_result(finished: Finished) -> Verdict:
    verdict = by_status(finished)
    verdict.summary += "\n" + finished.result.read_text()
    return verdict


def _fastest(row: Row, ours: bool, ending: str = "") -> dict[str, Any] | None:
    timings = [
        timing | {"label": label, "ms": timing["quartiles_ms"][1]}
        for label, timing in row["contenders"].items()
        if timing["ours"] == ours and timing["agrees"] and label.endswith(ending)
    ]
    return min(timings, key=lambda timing: timing["ms"], default=None)


def missed_goals(row: Row) -> list[str]:
    ours, best, eager = _fastest(row, True), _fastest(row, False), _fastest(row, False, "eager")
    if ours is None or best is None:
        return []
    is_step = row["backward"] and (row["workload"], row["shape"]["nodes"]) in STEP_SIZES
    over_fastest: float = OVER_FASTEST if is_step else 1
    ratios = [(best["ms"] / ours["ms"], over_fastest, "the fastest baseline")]
    if is_step and eager is not None:
        ratios.append((eager["ms"] / ours["ms"], OVER_EAGER, "eager"))
    if row["workload"] in BANDWIDTH_WORKLOADS:
        share = _REREAD * row["bytes"] / row["copy_gb_per_s"] / 1e6 / ours["ms"]
        ratios.append((share, BANDWIDTH_SHARE, "a copy's bandwidth"))
    missed = [f"{found:.2f}x {of}, goal {goal}x" for found, goal, of in ratios if found < goal]
    if is_step and ours["peak_mb"] > MEMORY_SHARE * best["peak_mb"]:
        missed.append(f"{ours['peak_mb']:.0f} MB against {best['peak_mb']:.0f}, goal a quarter")
    return missed


def rows_of(finished: Finished) -> list[Row]:
    return json.loads(finished.result.read_text())["rows"]


def of_benchmark(finished: Finished) -> Verdict:
    verdict = by_status(finished)
    table = ["| Row | Ours | ms | MB | Fastest baseline | ms | MB | Speed-up |", "| --- " * 8 + "|"]
    for row in rows_of(finished):
        weights = ", trained" if row["trained"] else ""
        sizes = [*filter(None, row["shape"].values())]
        name = f"{row['workload']} {sizes}, {row['precision']}{weights}"
        for problem in row["problems"]:
            trouble = problem["trouble"]
            text = f"{name}: {problem['contender']} {trouble} {problem['detail']!r:.200}"
            if trouble in ("failed", "disagrees"):
                verdict.findings.append((Outcome.FAILED, text))
            elif trouble != "does not fit in memory":  # then no user could have it either
                verdict.findings.append((Outcome.SKIPPED, text))
        verdict.findings += [(Outcome.GOAL_MISSED, f"{name}: {why}") for why in missed_goals(row)]
        ours, best = _fastest(row, True), _fastest(row, False)
        if ours is None or best is None:
            verdict.findings.append((Outcome.SKIPPED, f"{name}: nothing to compare"))
        cells = [
            f"{t['label']} | {t['ms']:.3f} | {t['peak_mb']:.0f}" if t else "- | - | -"
            for t in (ours, best)
        ]
        ratio = f"{best['ms'] / ours['ms']:.2f}x" if ours and best else "-"
        table.append(f"| {name} | {' | '.join(cells)} | {ratio} |")
    verdict.summary = "\n".join([*table, "", verdict.summary])
    return verdict
