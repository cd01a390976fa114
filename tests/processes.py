"""Python in a process of its own. It is forked from one that has only imported the libraries,
which is far quicker than importing them again."""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

import torch

_CONTEXT = multiprocessing.get_context("forkserver")
if not torch.cuda.is_available():  # a GPU's driver does not survive a fork
    _CONTEXT.set_forkserver_preload(["torch._dynamo", "torch_ginar.forecast"])


def run_python(source, *arguments, environment=None, timeout=600):
    """Its output; it must succeed. Unlike `tools.run_fresh_python`, it runs no exit handler."""
    with tempfile.TemporaryDirectory() as folder:
        output, errors = Path(folder, "output"), Path(folder, "errors")
        words, variables = [*map(str, arguments)], dict(os.environ) | (environment or {})
        process = _CONTEXT.Process(target=_run, args=(source, words, variables, [output, errors]))
        process.start()
        process.join(timeout)
        process.kill()
        assert process.exitcode == 0, output.read_text() + errors.read_text()
        return output.read_text()


def _run(source, arguments, environment, streams):
    for number, path in enumerate(streams, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), number)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["-c", *arguments]
    exec(source, {"__name__": "__main__"})
