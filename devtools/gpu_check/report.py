"""Runs stages, and keeps each one's findings and log so that stages can run apart."""

import json
import time
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .jobs import Job, Running
from .outcomes import Outcome, Verdict, worst_first
from .stages import Phases


@dataclass
class Record:
    """Of a stage. It counts as cut short until it has ended."""

    started: str
    outcomes: list[Outcome] = field(default_factory=lambda: [Outcome.TIMED_OUT])
    seconds: float = 0
    sections: list[str] = field(default_factory=list)


def _names(outcomes: list[Outcome]) -> str:
    return ", ".join(Outcome(each).value for each in outcomes)


def _section(job: Job, verdict: Verdict) -> str:
    findings = "".join(f"- {outcome.value}: {text}\n" for outcome, text in verdict.findings)
    parts = [f"### {job.title}: {_names(verdict.outcomes)}", findings, verdict.summary]
    return "".join(f"{part.strip()}\n\n" for part in parts if part.strip())


@dataclass
class Report:
    heading: str
    stages: list[str]
    out: Path
    work: Path
    variables: dict[str, str]

    @property
    def path(self) -> Path:
        return self.out / "gpu-report.md"

    def run(self, stage: str, phases: Phases, seconds: float) -> list[Outcome]:
        record, started = Record(time.strftime("%Y-%m-%d %H:%M")), time.monotonic()
        log = self.out / "gpu-logs" / f"{stage}.log"
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_text("")
        self._keep(stage, record)
        outcomes: list[Outcome] = []
        for jobs in phases:
            for job, verdict in self._run_phase(jobs, started + seconds, log):
                print(f"{stage}: {job.title}: {_names(verdict.outcomes)}", flush=True)
                record.sections.append(_section(job, verdict))
                outcomes += verdict.outcomes
            self._keep(stage, record)
        record.outcomes, record.seconds = worst_first(outcomes), time.monotonic() - started
        self._keep(stage, record)
        return record.outcomes

    def _run_phase(self, jobs: list[Job], deadline: float, log: Path) -> list[tuple[Job, Verdict]]:
        def end(running: Running) -> None:
            running.end()
            with log.open("a") as file:
                file.write(f"{running.output()}\n")

        verdicts, started = [], []
        with ExitStack() as stack:  # also when this process is told to stop
            for number, job in enumerate(jobs):
                if job.obstacle is not None:
                    verdicts.append((job, Verdict([job.obstacle])))
                elif time.monotonic() >= deadline:
                    verdicts.append((job, Verdict([(Outcome.NOT_RUN, "no time was left")])))
                else:
                    started.append(Running(job, self.variables, self.work / f"{log.stem}-{number}"))
                    stack.callback(end, started[-1])
            return verdicts + [(running.job, running.verdict(deadline)) for running in started]

    def _keep(self, stage: str, record: Record) -> None:
        (self.work / f"{stage}.json").write_text(json.dumps(asdict(record)))
        sections = [
            f"## {name}\n\n{''.join(each.sections)}" for name, each in self._records().items()
        ]
        self.path.write_text("".join([self.overview(), "\n", *sections]))

    def _records(self) -> dict[str, Record]:
        paths = {name: self.work / f"{name}.json" for name in self.stages}
        return {n: Record(**json.loads(p.read_text())) for n, p in paths.items() if p.exists()}

    def overview(self) -> str:
        records = self._records()
        lines = [self.heading, "", "| Stage | Outcome | Started | Seconds |", "| --- " * 4 + "|"]
        for name in self.stages:
            each = records.get(name, Record("", [Outcome.NOT_RUN]))
            lines.append(
                f"| {name} | {_names(each.outcomes)} | {each.started} | {each.seconds:.0f} |"
            )
        return "\n".join([*lines, ""])
