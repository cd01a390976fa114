"""Judging a column by a sample of its cells."""

from collections.abc import Callable

import pandas as pd

from .numbers import is_missing, is_number

_CELLS = 50


def sample_of(column: pd.Series) -> list[str]:
    stored = column.array
    cells = (stored[row] for row in range(0, len(column), max(len(column) // _CELLS, 1)))
    return [str(cell) for cell in cells if not (pd.isna(cell) is True or is_missing(str(cell)))]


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
        if sample_of(column) and not mostly(column, is_number)
    ]
