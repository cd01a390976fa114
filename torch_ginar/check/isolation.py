"""Runs trials in a process of their own, so that a crash or a hang is a finding like any other."""

import multiprocessing
import signal
import warnings
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

import torch

from .. import opencl
from .trials import Comparison, Setting, Trial

# An OpenCL driver builds a trial's kernels within it, which can take it a minute.
PATIENCE_SECONDS = 180


def _serve(connection: Connection, libraries: list[str], device: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends this process
    warnings.simplefilter("ignore")
    for library in libraries:  # they may add backends
        torch.ops.load_library(library)
    opencl.resolved(device)  # before a trial that names it is unpickled
    while True:
        trial, setting = connection.recv()
        try:
            connection.send(trial.run(setting))
        except Exception as error:
            connection.send(f"{type(error).__name__}: {error}".splitlines()[0])


class Worker:
    def __init__(self) -> None:
        self._running: tuple[BaseProcess, Connection] | None = None

    def run(self, trial: Trial, setting: Setting) -> Comparison | str:
        """The comparison, or what prevented it."""
        process, connection = self._running = self._running or self._started(setting.device)
        answer: Comparison | str = f"no answer in {PATIENCE_SECONDS} s"
        try:
            connection.send((trial, setting))
            if connection.poll(PATIENCE_SECONDS):
                answer = connection.recv()
        except (EOFError, ConnectionError):
            process.join()
            status = process.exitcode or 0
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            answer = f"the process crashed ({cause})"
        if isinstance(answer, str):
            self.close()  # after a fault on the device, all later work there would fail too
        return answer

    def close(self) -> None:
        if self._running is not None:
            process, connection = self._running
            process.kill()
            process.join()
            connection.close()
        self._running = None

    @staticmethod
    def _started(device: torch.device) -> tuple[BaseProcess, Connection]:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(
            target=_serve,
            args=(theirs, sorted(torch.ops.loaded_libraries), str(device)),
            daemon=True,
        )
        process.start()
        theirs.close()
        return process, ours
