"""Runs a job's command under a deadline, and leaves none of its processes behind."""

import contextlib
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..programs import ROOT
from .outcomes import Outcome, Verdict

RESULT = "{result}"  # in a command, stands for a fresh file that the judge is given
_SHOWN_LINES = 40


@dataclass
class Finished:
    status: int
    output: str
    result: Path


def tail(output: str) -> str:
    lines = [line[:200] for line in output.splitlines()[-_SHOWN_LINES:]]
    return "\n".join(["```", *lines, "```"])


def by_status(finished: Finished) -> Verdict:
    if finished.status == 0:
        return Verdict()
    return Verdict([(Outcome.FAILED, f"exit status {finished.status}")], tail(finished.output))


@dataclass
class Job:
    title: str  # without one, it only prepares other jobs and is left out of the report
    command: Sequence[str]
    judge: Callable[[Finished], Verdict] = by_status
    variables: dict[str, str] = field(default_factory=dict)
    obstacle: tuple[Outcome, str] | None = None  # why it cannot run


class Running:
    def __init__(self, job: Job, variables: dict[str, str], files: Path) -> None:
        """`files` is the stem of its log and its result."""
        self.job, self.log, self._result = job, files.with_suffix(".log"), files.with_suffix(".out")
        self._result.unlink(missing_ok=True)
        command = [word.replace(RESULT, str(self._result)) for word in job.command]
        with self.log.open("w") as log:
            print(f"$ {shlex.join(command)}", file=log, flush=True)
            self._process = subprocess.Popen(
                command,
                cwd=ROOT,
                env=os.environ | variables | job.variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # so that its descendants form a group of their own
            )

    def end(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def verdict(self, deadline: float) -> Verdict:
        try:
            status = self._process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            return Verdict([(Outcome.TIMED_OUT, "the deadline came")], tail(self.output()))
        try:
            return self.job.judge(Finished(status, self.output(), self._result))
        except (OSError, ValueError, SyntaxError) as error:  # it died before writing its result
            reason = f"exit status {status}, and no readable result: {error}"
            return Verdict([(Outcome.FAILED, reason)], tail(self.output()))
