"""Runs stages until a deadline, and rewrites the report after each of their jobs."""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from .jobs import Job, Running
from .outcomes import Outcome, Verdict, worst_first
from .stages import Phases


@dataclass
class Record:
    """Of a stage. It counts as cut short until it has ended."""

    outcomes: list[Outcome] = field(default_factory=lambda: [Outcome.TIMED_OUT])
    seconds: float = 0
    sections: list[str] = field(default_factory=list)


def _names(outcomes: list[Outcome]) -> str:
    return ", ".join(each.value for each in outcomes)


def _section(job: Job, verdict: Verdict) -> str:
    findings = "".join(f"- {outcome.value}: {text}\n" for outcome, text in verdict.findings)
    parts = [f"### {job.title}: {_names(verdict.outcomes)}", findings, verdict.summary]
    return "".join(f"{part.strip()}\n\n" for part in parts if part.strip())


class Report:
    def __init__(
        self,
        heading: str,
        stages: list[str],
        out: Path,
        work: Path,
        variables: dict[str, str],
        deadline: float,
    ) -> None:
        self.heading, self.work, self.variables, self.deadline = heading, work, variables, deadline
        self.path, self.log = out / "gpu-report.md", out / "gpu-check.log"
        self.records = {name: Record([Outcome.NOT_RUN]) for name in stages}
        out.mkdir(parents=True, exist_ok=True)
        self.log.write_text("")

    def run(self, stage: str, phases: Phases) -> list[Outcome]:
        if (started := time.monotonic()) >= self.deadline:
            return self.records[stage].outcomes
        record = self.records[stage] = Record()
        self._write()
        outcomes: list[Outcome] = []
        for jobs in phases:
            for job, verdict in self._run_phase(jobs):
                outcomes += verdict.outcomes
                if job.title:
                    print(f"{stage}: {job.title}: {_names(verdict.outcomes)}", flush=True)
                    record.sections.append(_section(job, verdict))
                    self._write()
        record.outcomes, record.seconds = worst_first(outcomes), time.monotonic() - started
        self._write()
        return record.outcomes

    def has_fault(self, required: Iterable[str]) -> bool:
        """Whether anything failed, or time ran out before the `required` stages were done."""
        unfinished = {Outcome.TIMED_OUT, Outcome.NOT_RUN}
        return any(Outcome.FAILED in each.outcomes for each in self.records.values()) or any(
            unfinished.intersection(self.records[name].outcomes) for name in required
        )

    def overview(self) -> str:
        lines = [self.heading, "", "| Stage | Outcome | Seconds |", "| --- " * 3 + "|"]
        lines += [
            f"| {name} | {_names(each.outcomes)} | {each.seconds:.0f} |"
            for name, each in self.records.items()
        ]
        return "\n".join([*lines, ""])

    def _run_phase(self, jobs: list[Job]) -> Iterator[tuple[Job, Verdict]]:
        def end(running: Running) -> None:
            running.end()
            with self.log.open("a") as file:
                file.write(f"{running.output()}\n")

        started = []
        with ExitStack() as stack:  # also when this process is told to stop
            for number, job in enumerate(jobs):
                if job.obstacle is not None:
                    yield job, Verdict([job.obstacle])
                elif time.monotonic() >= self.deadline:
                    yield job, Verdict([(Outcome.NOT_RUN, "no time was left")])
                else:
                    started.append(Running(job, self.variables, self.work / str(number)))
                    stack.callback(end, started[-1])
            for running in started:
                yield running.job, running.verdict(self.deadline)

    def _write(self) -> None:
        sections = [
            f"## {name}\n\n{''.join(each.sections)}"
            for name, each in self.records.items()
            if each.sections
        ]
        self.path.write_text("".join([self.overview(), "\n", *sections]))
