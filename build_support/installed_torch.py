"""Finds the torch to build against: the user's own, even from inside pip's isolated build."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass

SUPPORTED = "torch>=2.11,<2.15"

# Importing torch would take seconds, in each of the build's steps.
_DESCRIBE = """
import importlib.util, json, runpy
(root,) = importlib.util.find_spec("torch").submodule_search_locations
print(json.dumps([root, runpy.run_path(root + "/version.py")["__version__"]]))
"""


@dataclass(frozen=True)
class Torch:
    root: str
    version: str

    @property
    def release(self) -> str:
        return self.version.split("+")[0]


def _describe(environment: dict[str, str]) -> Torch | None:
    done = subprocess.run(
        [sys.executable, "-c", _DESCRIBE],
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    return Torch(*json.loads(done.stdout.splitlines()[-1])) if done.returncode == 0 else None


def find_torch() -> Torch | None:
    """The environment's torch, or else one that the build front end has fetched."""
    # pip isolates a build through these two variables, and runs it in the user's interpreter.
    hiding = ("PYTHONPATH", "PYTHONNOUSERSITE")
    users_own = {name: value for name, value in os.environ.items() if name not in hiding}
    return _describe(users_own) or _describe(dict(os.environ))
