"""How a job can end. Only PASSED is a pass."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum


class Outcome(str, Enum):
    """From the best to the worst."""

    PASSED = "passed"
    GOAL_MISSED = "SPEED GOAL MISSED"
    SKIPPED = "SKIPPED"
    MISSING_BACKEND = "MISSING BACKEND"
    NOT_RUN = "NOT RUN"
    TIMED_OUT = "TIMED OUT"
    FAILED = "FAILED"


def worst_first(outcomes: Iterable[Outcome]) -> list[Outcome]:
    """Each kind once; a pass only if there is nothing else."""
    found = set(outcomes) - {Outcome.PASSED}
    return [each for each in reversed(Outcome) if each in found] or [Outcome.PASSED]


@dataclass
class Verdict:
    findings: list[tuple[Outcome, str]] = field(default_factory=list)
    summary: str = ""  # Markdown

    @property
    def outcomes(self) -> list[Outcome]:
        return worst_first(outcome for outcome, _ in self.findings)
