"""What settles a table that can be read in several ways."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from .._checks import require_choice, require_counts
from .spacing import checked_freq
from .zones import checked_zone

# Under this key of a frame's `attrs`, `read_table` notes how it read the files.
READING = "torch_ginar"


@dataclass(frozen=True)
class ReadOptions:
    """None means: work it out. docs/files.md describes each option."""

    time: str | Literal[False] | None = None
    variable: str | Sequence[str] | None = None
    field: str | Sequence[str] | None = None
    dayfirst: bool | None = None
    yearfirst: bool | None = None
    decimal: str | None = None
    separator: str | None = None
    encoding: str | None = None
    header: bool | None = None
    repeats: str | None = None
    na_values: Any = None
    freq: Any = None
    timezone: Any = None
    transpose: bool | None = None
    per_file: bool | None = None
    sheet: str | None = None
    skip_rows: int | None = None
    skip_footer: int | None = None
    # What earlier files made plain. It settles an ambiguous file, and the reader adds to it.
    evidence: dict[str, Any] = dataclasses.field(default_factory=dict, compare=False)
    # A model's variables, as text. A column of such a name is one, whatever it looks like.
    variables: frozenset[str] = frozenset()
    # For covariates: a long table's columns of values are all read, and none need be chosen.
    takes_all_fields: bool = False
    # For covariates too: a column of words gives a column of 0 and 1 for each word.
    takes_categories: bool = False

    def __post_init__(self) -> None:
        require_choice("decimal", self.decimal, (None, ".", ","))
        require_choice("repeats", self.repeats, (None, "first", "last", "mean"))
        for name in ("dayfirst", "yearfirst", "header", "transpose", "per_file"):
            require_choice(name, getattr(self, name), (None, True, False))
        require_counts(least=0, skip_rows=self.skip_rows or 0, skip_footer=self.skip_footer or 0)
        if self.separator is not None and len(self.separator) != 1:
            raise ValueError(f"separator must be one character, got {self.separator!r}")
        if isinstance(self.na_values, dict):
            raise TypeError("na_values must be a value or a list; it applies to every column")
        object.__setattr__(self, "freq", checked_freq(self.freq))
        object.__setattr__(self, "timezone", checked_zone(self.timezone))

    @property
    def fields(self) -> list[str]:
        return as_texts(self.field)

    @property
    def markers(self) -> list[str]:
        return as_texts(self.na_values)

    def given(self) -> dict[str, Any]:
        """As plain data."""
        values = {name: getattr(self, name) for name in OPTION_NAMES}
        lists = {
            name: as_texts(values[name]) or None for name in ("variable", "field", "na_values")
        }
        return {name: value for name, value in (values | lists).items() if value is not None}


_INTERNAL = ("evidence", "variables", "takes_all_fields", "takes_categories")
OPTION_NAMES = [each.name for each in dataclasses.fields(ReadOptions) if each.name not in _INTERNAL]


def as_texts(names: Any) -> list[str]:
    """Of None, one value or several. An empty text clears what a model remembers."""
    if names is None:
        return []
    is_one = isinstance(names, str) or not hasattr(names, "__iter__")
    return list(dict.fromkeys(filter(None, map(str, [names] if is_one else names))))
