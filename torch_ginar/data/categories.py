"""A column of categories becomes one of 0 and 1 for each, named as "weather=rain" is."""

from typing import Any

import numpy as np
import pandas as pd

from .names import folded
from .numbers import as_text, is_missing, is_value
from .sampling import mostly, text_columns
from .times import is_clock, is_date

MOST_CATEGORIES = 32


def categories_of(column: pd.Series) -> list[str]:
    """In lower case. None, unless it has pandas' category type or holds only words."""
    is_declared = isinstance(column.dtype, pd.CategoricalDtype)
    if not is_declared and (column.dtype.kind != "O" or mostly(column, _is_no_word)):
        return []
    found = sorted({*_spelt(column)} - {""})
    return found if is_declared or not any(map(is_value, found)) else []


def with_indicators(cells: pd.DataFrame) -> pd.DataFrame:
    """An empty cell is of no category. Under two-level columns, a field has one set of them."""
    by_field: dict[Any, set[str]] = {}
    for name, column in text_columns(cells).items():
        by_field.setdefault(_parts(name)[0], set()).update(categories_of(column))
    if not any(by_field.values()):
        return cells
    columns = {}
    for name, column in cells.items():
        field, *variable = _parts(name)
        if not (categories := sorted(by_field.get(field, ()))):
            columns[name] = column.array
            continue
        if len(categories) > MOST_CATEGORIES:
            raise ValueError(
                f"column {str(field)!r} has {len(categories):,} categories; the limit is "
                f"{MOST_CATEGORIES}. Merge the rare ones"
            )
        spelt = _spelt(column)
        for category in categories:
            columns[_name(f"{field}={category}", variable)] = pd.array(spelt == category, float)
    return pd.DataFrame(columns, cells.index)


def with_absent_categories(frame: pd.DataFrame, known: pd.Index) -> pd.DataFrame:
    """Zeros for the `known` indicators of a column that the frame has, with other categories."""

    def source(name: Any) -> tuple[str, ...]:
        field, *variable = map(str, _parts(name))
        return field.partition("=")[0].casefold(), *variable

    indicators = [name for name in known if "=" in str(_parts(name)[0])]
    if not indicators:
        return frame
    given = {source(name): name for name in frame.columns}
    spelt = {str(name).casefold() for name in frame.columns}
    found, blank = frame.copy(deep=False), set()
    for name in indicators:
        sibling = given.get(source(name))
        if sibling is None or str(name).casefold() in spelt:
            continue
        if "=" in str(_parts(sibling)[0]):
            found[name] = 0 * frame[sibling]
        elif frame[sibling].isna().all():  # its cells were all empty, so it was read as numbers
            found[name] = 0.0
            blank.add(sibling)
    return found.drop(columns=[*blank])


def _is_no_word(cell: str) -> bool:
    return is_value(cell) or is_date(cell) or is_clock(cell)


def _spelt(column: pd.Series) -> np.ndarray:
    codes, texts = as_text(column)
    tidy = ["" if is_missing(text) else folded(text.strip()) for text in texts.to_pylist()]
    return np.array([*tidy, ""], object)[codes]


def _parts(name: Any) -> tuple[Any, ...]:
    return name if isinstance(name, tuple) else (name,)


def _name(field: str, variable: list[Any]) -> Any:
    return (field, *variable) if variable else field
