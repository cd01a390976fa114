"""Writes docs/api.md from the docstrings: python -m devtools.api_reference"""

import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch_ginar.forecast.estimator import Estimator

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
MODULES = [
    "",
    ".forecast",
    ".forecast.plots",
    ".ops",
    ".nn",
    ".models",
    ".models.published",
    ".graphs",
    ".bench",
]


def entries() -> Iterator[tuple[str, Any]]:
    """Each public function, class and member once, under its shortest name."""
    seen = set()
    for suffix in MODULES:
        module = importlib.import_module(f"torch_ginar{suffix}")
        for name in module.__all__:
            value = getattr(module, name)
            if callable(value) and value not in seen:
                seen.add(value)
                yield f"{module.__name__}.{name}", value
                yield from _members(name, value)


def _members(owner: str, value: Any) -> Iterator[tuple[str, Any]]:
    shared = vars(Estimator) if inspect.isclass(value) and issubclass(value, Estimator) else {}
    for name, member in {**vars(value), **shared}.items() if inspect.isclass(value) else ():
        is_code = inspect.isfunction(member) or isinstance(member, property | classmethod)
        if is_code and not name.startswith("_") and name not in ("reset_parameters", "extra_repr"):
            yield f"{owner}.{name}", getattr(value, name)


def parameters(value: Any) -> list[inspect.Parameter]:
    if isinstance(value, property) or (inspect.isclass(value) and issubclass(value, Exception)):
        return []
    found = inspect.signature(value).parameters.values()
    return [each.replace(annotation=each.empty) for each in found if each.name != "self"]


def described(value: Any) -> tuple[str, dict[str, str]]:
    """A docstring's prose, and its arguments by name."""
    prose, _, rest = inspect.cleandoc(value.__doc__ or "").partition("\nArgs:\n")
    pairs = re.findall(r"(?m)^ {4}(\w+): (.*(?:\n {8}.*)*)", rest)
    return prose.strip(), {name: " ".join(text.split()) for name, text in pairs}


def page() -> str:
    parts = [
        "# API reference",
        "Generated from the docstrings by `python -m devtools.api_reference`.",
    ]
    for name, value in entries():
        prose, arguments = described(value)
        parts.append(f"{'##' if name.startswith('torch_ginar') else '###'} `{name}`")
        if found := parameters(value):
            parts.append(f"```text\n{name.rpartition('.')[2]}{inspect.Signature(found)}\n```")
        parts += [prose, "\n".join(f"- `{each}`: {text}" for each, text in arguments.items())]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
