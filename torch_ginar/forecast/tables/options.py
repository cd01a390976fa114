from dataclasses import dataclass

from ..._checks import require_choice


@dataclass(frozen=True)
class ReadOptions:
    """What settles an ambiguous table. None means: work it out."""

    time: str | None = None
    variable: str | None = None
    field: str | None = None
    dayfirst: bool | None = None
    decimal: str | None = None
    separator: str | None = None
    encoding: str | None = None
    header: bool | None = None
    repeats: str | None = None

    def __post_init__(self) -> None:
        require_choice("decimal", self.decimal, (None, ".", ","))
        require_choice("repeats", self.repeats, (None, "first", "last", "mean"))
        if self.separator is not None and len(self.separator) != 1:
            raise ValueError(f"separator must be one character, got {self.separator!r}")
