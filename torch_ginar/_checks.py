"""Checks on constructor arguments, each naming the argument."""

import math
from numbers import Integral, Real
from typing import Any


def require_integers(**integers: object) -> None:
    for name, value in integers.items():
        if isinstance(value, bool) or not isinstance(value, Integral):
            raise TypeError(f"{name} must be an integer, got {value!r}")


def require_counts(*, least: int = 1, **counts: Any) -> None:
    for name, value in counts.items():
        require_integers(**{name: value})
        if value < least:
            raise ValueError(f"{name} must be at least {least}, got {value}")


def require_numbers(*, most: float = math.inf, **numbers: object) -> None:
    for name, value in numbers.items():
        if isinstance(value, bool) or not isinstance(value, Real):
            raise TypeError(f"{name} must be a number, got {value!r}")
        if not (0 <= float(value) <= most and math.isfinite(value)):
            limits = "finite and at least 0" if math.isinf(most) else f"between 0 and {most}"
            raise ValueError(f"{name} must be {limits}, got {value}")


def require_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
