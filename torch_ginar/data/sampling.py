"""Judging a column by a sample of its cells."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from .numbers import is_missing, is_value

_CELLS = 50


def sample_of(column: pd.Series) -> list[str]:
    def of(stored: Any) -> list[str]:
        cells = (stored[row] for row in range(0, len(stored), max(len(stored) // _CELLS, 1)))
        return [str(cell) for cell in cells if not (pd.isna(cell) is True or is_missing(str(cell)))]

    return of(column.array) or of(column.unique())  # its few filled cells may all be missed


def mostly(column: pd.Series, test: Callable[[str], bool]) -> bool:
    sample = sample_of(column)
    return 2 * sum(map(test, sample)) > len(sample)


def text_columns(cells: pd.DataFrame) -> pd.DataFrame:
    """Those that are not stored as numbers; a table may have too many others to look at each."""
    return cells.loc[:, [dtype.kind not in "biuf" for dtype in cells.dtypes]]


def word_columns(cells: pd.DataFrame) -> list[object]:
    return [
        name
        for name, column in text_columns(cells).items()
        if sample_of(column) and not mostly(column, is_value)
    ]
