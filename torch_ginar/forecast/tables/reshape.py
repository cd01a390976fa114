"""From wide, long or bar columns to one float column per variable."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from . import limits
from .names import is_counter_name, is_time_name, is_variable_name, key, unescaped
from .numbers import is_missing, is_number, to_numbers
from .options import ReadOptions
from .text import joined_with_clock
from .times import is_date, parse_times, times_from_numbers

_BAR_FIELDS = ["open", "high", "low", "close", "volume", "real volume", "spread"]


def listed(names: Any, most: int = 8) -> str:
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def require_distinct(columns: pd.Index) -> None:
    repeated = columns[pd.Index([str(column) for column in columns]).duplicated()]
    if len(repeated):
        raise ValueError(f"it has more than one column named {listed(repeated.unique())}")


def to_wide(
    cells: pd.DataFrame,
    options: ReadOptions,
    symbol: str | None = None,
    separator: str | None = None,
) -> pd.DataFrame:
    """The index of `cells` names its rows in errors. `symbol` names a lone series of bars."""
    require_distinct(cells.columns)
    if isinstance(cells.columns, pd.MultiIndex):
        cells = _one_field(cells, options.field)
    index, cells = _split_index(cells, options, separator)
    if cells.shape[1] == 0:
        raise ValueError("it has no column of values")

    def numbers(columns: pd.DataFrame) -> pd.DataFrame:
        return to_numbers(columns, options.decimal, separator)

    variable = _variable_column(cells, index, options)
    if variable is not None:
        values = numbers(cells[[_value_column(cells.columns.drop(variable), options.field)]])
        return _pivoted(index, cells[variable], values.iloc[:, 0], options.repeats)

    is_headerless = symbol is not None and separator is not None and cells.columns.dtype.kind == "i"
    if is_headerless and isinstance(index, pd.DatetimeIndex) and _are_bars(numbers(cells)):
        cells = cells.set_axis(_BAR_FIELDS[: cells.shape[1]], axis=1)
    elif is_headerless:
        cells = cells.set_axis([str(i) for i in range(cells.shape[1])], axis=1)
    if symbol is not None and {"high", "low", "close"} <= set(map(key, cells.columns)):
        wide = numbers(cells[[_value_column(cells.columns, options.field)]]).set_axis(
            [symbol], axis=1
        )
    else:
        wide = numbers(cells if symbol is None else _without_remarks(cells))
    limits.check_table(*wide.shape)
    _check_repeats(pd.DataFrame({"time": index}, cells.index), options.repeats)
    wide.index = index
    if index.has_duplicates:
        wide = wide.groupby(level=0).agg(options.repeats)
    return wide.sort_index() if index.dtype.kind in "Miuf" else wide


def _column(columns: pd.Index, name: str, option: str) -> Any:
    exact = [column for column in columns if str(column) == name]
    found = exact or [column for column in columns if key(column) == key(name)]
    if not found:
        raise ValueError(f"{option} is {name!r}, but the choices are {listed(columns)}")
    return found[0]


def _one_field(cells: pd.DataFrame, field: str | None) -> pd.DataFrame:
    """From (field, ticker) columns, the first of which holds the times."""
    fields = cells.columns.get_level_values(0)
    chosen = cells[_column(fields[1:].unique(), field or "close", "field")]
    return pd.concat([cells.iloc[:, 0].rename(fields[0]), chosen], axis=1)


def _sample(column: pd.Series) -> list[str]:
    cells = column.iloc[:: max(len(column) // 50, 1)].dropna()
    return [text for text in map(str, cells) if not is_missing(text)]


def _mostly(column: pd.Series, test: Any) -> bool:
    sample = _sample(column)
    return 2 * sum(map(test, sample)) > len(sample)


def time_column(cells: pd.DataFrame) -> Any:
    """The name of the first column of dates, or None."""
    for name, column in cells.items():
        if column.dtype.kind == "M" or (column.dtype.kind == "O" and _mostly(column, is_date)):
            return name
    return None


def _split_index(
    cells: pd.DataFrame, options: ReadOptions, separator: str | None
) -> tuple[pd.Index, pd.DataFrame]:
    name = _column(cells.columns, options.time, "time") if options.time else time_column(cells)
    first = cells.columns[0]
    if name is None:
        named = [c for c in cells.columns if is_time_name(c) or key(c) in ("ds", "step")]
        name = named[0] if named else None
    if name is None and cells.shape[1] > 1 and (is_counter_name(first) or is_variable_name(first)):
        labels = cells[first].astype(str)
        is_text = not _mostly(labels, is_number) or labels.str.fullmatch(r"0\d+").any()
        if labels.is_unique and (is_variable_name(first) or (is_text and not key(first))):
            # One row per variable.
            return pd.Index(labels, name=first or None), cells.drop(columns=first)
        name = first if is_counter_name(first) else None
    if name is None:
        return pd.RangeIndex(len(cells)), cells

    stamps, position = cells[name], list(cells.columns).index(name)
    rest = cells.drop(columns=name)
    if position > 0 and first == "":  # the row numbers that pandas writes
        rest, position = rest.drop(columns=first), position - 1
    if (
        position < rest.shape[1]
        and (both := joined_with_clock(stamps, rest.iloc[:, position])) is not None
    ):
        stamps, rest = both, rest.drop(columns=rest.columns[position])
    index: pd.Index
    if stamps.dtype.kind == "M" and stamps.notna().all():
        index = pd.DatetimeIndex(stamps)
    elif _mostly(stamps, is_number):
        numbers = to_numbers(stamps.to_frame(), options.decimal, separator)[name]
        index = times_from_numbers(numbers, is_time_name(name))
    else:
        index = parse_times(stamps.astype(object), options.dayfirst)
    return index.rename(name if isinstance(name, str) and name else None), rest


def _variable_column(cells: pd.DataFrame, index: pd.Index, options: ReadOptions) -> Any:
    """The column that names each row's variable, if the table is long."""
    if options.variable:
        return _column(cells.columns, options.variable, "variable")
    if cells.shape[1] < 2:
        return None
    is_long = index.nunique() <= 0.75 * len(index)
    texts = [
        name for name, column in cells.items() if _sample(column) and not _mostly(column, is_number)
    ]
    named = [
        name for name in cells.columns if is_variable_name(name) and (is_long or name in texts)
    ]
    candidates = named or (texts if is_long else [])
    if not candidates and is_long and cells.shape[1] == 2 and key(cells.columns[1]) == "value":
        candidates = [cells.columns[0]]
    if len(candidates) > 1:
        raise ValueError(
            f"{listed(candidates)} could each name the variables; "
            "choose one with variable= (--variable)"
        )
    return candidates[0] if candidates else None


def _value_column(columns: pd.Index, field: str | None) -> Any:
    if field:
        return _column(columns, field, "field")
    usual = [column for column in columns if key(column) in ("close", "value", "y")]
    if len(columns) != 1 and not usual:
        raise ValueError(
            f"{listed(columns)} could each hold the values; choose one with field= (--field)"
        )
    return usual[0] if usual else columns[0]


def _without_remarks(cells: pd.DataFrame) -> pd.DataFrame:
    """A file's column with words and without a single digit is no variable."""
    remarks = [
        name
        for name, column in cells.items()
        if (sample := _sample(column))
        and not any(map(is_number, sample))
        and not column.astype(str).str.contains(r"\d").any()
    ]
    if not remarks or len(remarks) == cells.shape[1]:
        return cells
    warnings.warn(f"ignoring columns that hold only text: {listed(remarks)}", stacklevel=5)
    return cells.drop(columns=remarks)


def _are_bars(values: pd.DataFrame) -> bool:
    if not 4 <= values.shape[1] <= len(_BAR_FIELDS):
        return False
    prices = values.iloc[:, :4].dropna().to_numpy()
    fits = (prices[:, 1] == prices.max(1)) & (prices[:, 2] == prices.min(1))
    return len(fits) > 0 and bool(fits.mean() > 0.95)


def _check_repeats(keys: pd.DataFrame, repeats: str | None) -> None:
    repeated = keys.duplicated().to_numpy()
    if repeats is None and repeated.any():
        row = int(repeated.argmax())
        raise ValueError(
            f"row {keys.index[row]} repeats {' for '.join(map(str, keys.iloc[row]))}; settle "
            "repeated timestamps with repeats='first', 'last' or 'mean' (--repeats)"
        )


def _pivoted(
    index: pd.Index, variables: pd.Series, values: pd.Series, repeats: str | None
) -> pd.DataFrame:
    unnamed = variables.isna() | (variables == "")
    if unnamed.any():
        raise ValueError(f"column {str(variables.name)!r} has no name at row {unnamed.idxmax()}")
    codes, distinct = pd.factorize(variables)
    names = [unescaped(name) if isinstance(name, str) else name for name in distinct]
    limits.check_table(index.nunique(), len(names))
    _check_repeats(
        pd.DataFrame({"time": index, "variable": variables.to_numpy()}, values.index), repeats
    )
    wide = values.groupby([index, np.asarray(codes)]).agg(repeats or "first").unstack()
    return wide.set_axis(names, axis=1).rename_axis(index.names)
