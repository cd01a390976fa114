"""From wide, long, turned or bar columns to one float column per variable."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .categories import MOST_CATEGORIES, categories_of, with_indicators
from .long import key_columns, pivoted, series_of
from .messages import warn
from .names import is_identifier_name, is_time_name, is_variable_name, key, listed, named, unescaped
from .numbers import as_text, is_number, to_numbers
from .options import ReadOptions, as_texts
from .sampling import mostly, word_columns
from .time_columns import header_times, split_index, time_column, time_parts, times_across
from .times import is_clock, is_date

# Under this key of its `attrs`, a table of one station's fields holds that station's name.
STATION = "station"

_BAR_FIELDS = ["open", "high", "low", "close", "volume", "real volume", "spread"]
_CLOSE = ("close", "closelast", "last", "price")


def require_distinct(columns: pd.Index) -> None:
    names = [*map(str, columns.tolist())]
    if len(set(names)) < len(names):
        repeated = columns[pd.Index(names).duplicated()]
        raise ValueError(f"it has more than one column named {listed(repeated.unique())}")


def to_wide(cells: pd.DataFrame, options: ReadOptions, symbol: str | None = None) -> pd.DataFrame:
    """The index of `cells` names its rows in errors. `symbol` names a lone series of bars."""
    cells = _stacked_hours(_without_repeated_notes(cells), options)
    require_distinct(cells.columns)
    if is_turned(cells, options):
        return _turned(cells, options)
    if isinstance(cells.columns, pd.MultiIndex):
        return _with_two_levels(cells, options)
    is_headerless = options.separator is not None and cells.columns.dtype.kind == "i"
    index, cells = split_index(cells, options)
    if cells.shape[1] == 0:
        raise ValueError("it has no column of values")
    if keys := key_columns(cells, index, options):
        return _from_long(index, cells[keys], cells.drop(columns=keys), options)

    if is_headerless:
        may_be_bars = isinstance(index, pd.DatetimeIndex) and "0" not in options.variables
        are_bars = may_be_bars and _are_bars(cells, options)
        names = [str(i) for i in range(cells.shape[1])]
        names = _BAR_FIELDS + names[len(_BAR_FIELDS) :] if are_bars else names
        cells = cells.set_axis(names[: cells.shape[1]], axis=1)
    is_bars = symbol is not None and _close_column(cells.columns) is not None
    if is_bars and options.variables.isdisjoint(map(str, cells.columns)):
        fields = _chosen(cells.columns, options) or [_close_column(cells.columns)]
        return _table(index, cells[fields], options, names=pd.Index([symbol]))
    if options.fields:
        return _table(index, cells[_chosen(cells.columns, options)], options)
    return _table(index, _measured(cells, index, options, keep_words=symbol is None), options)


def _without_repeated_notes(cells: pd.DataFrame) -> pd.DataFrame:
    """Such as a column "Unit" or "Flag" after each column of values."""
    if cells.columns.is_unique:
        return cells
    repeated = np.flatnonzero(cells.columns.duplicated(keep=False)).tolist()
    is_value = np.ones(cells.shape[1], bool)
    for place in repeated:
        column = cells.iloc[:, place]
        is_value[place] = (
            column.dtype.kind in "biufM" or mostly(column, is_date) or not _is_remark(column)
        )
    if not is_value.all():
        names = listed(cells.columns[~is_value].unique())
        warn(f"ignoring columns that hold only text: {names}")
    return cells.loc[:, is_value]


def _stacked_hours(cells: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    """From a row for each day and a column for each time of day, to a row for each time."""
    if cells.columns.nlevels > 1 or options.time is False or options.transpose is not None:
        return cells
    middle = cells.columns[len(cells.columns) // 2]
    hours = [name for name in cells.columns if is_clock(name)] if is_clock(middle) else []
    others = cells.drop(columns=hours)
    if len(hours) < 2 or others.shape[1] == 0:
        return cells
    day = named(others.columns, options.time, "time") if options.time else time_column(others)
    day = next(filter(is_time_name, others.columns), None) if day is None else day
    if day is None:
        return cells
    keys = [
        name
        for name in others.columns
        if name != day and (is_variable_name(name) or name in as_texts(options.variable))
    ]
    rows = others[[day, *keys]].iloc[np.arange(len(cells)).repeat(len(hours))]
    rows.insert(1, "time of day", hours * len(cells))
    is_text = any(kind.kind not in "biuf" for kind in cells[hours].dtypes)
    values = (
        to_numbers(
            cells[hours], options.decimal, options.separator, options.markers, options.evidence
        )
        if is_text
        else cells[hours]
    )
    return rows.assign(value=values.to_numpy().ravel())


def is_turned(cells: pd.DataFrame, options: ReadOptions) -> bool:
    """Whether each row is a variable, and each column a time."""
    if options.transpose is not None:
        return options.transpose
    across = times_across(cells.columns)
    if not across or options.time is not None or len(across) == cells.shape[1]:
        return False
    labels = cells.drop(columns=cells.columns[across])
    has_dates = is_date(cells.columns[across[0]])
    return has_dates or (time_column(labels) is None and bool(word_columns(labels)))


def _table(
    index: pd.Index,
    cells: pd.DataFrame,
    options: ReadOptions,
    series: Any = None,
    names: pd.Index | None = None,
) -> pd.DataFrame:
    """With `names`, the columns of `cells` are the fields of those series."""
    fields, cells = cells.columns, with_indicators(cells) if options.takes_categories else cells
    values = to_numbers(
        cells, options.decimal, options.separator, options.markers, options.evidence
    )
    series = np.zeros(len(cells), np.intp) if series is None else series
    times, wide = pivoted(index, series, values, options)
    if names is None or (len(fields) == 1 and fields.equals(cells.columns)):
        columns = cells.columns if names is None else names
    else:
        columns = pd.MultiIndex.from_product([cells.columns, names])
    return pd.DataFrame(wide.reshape(len(times), -1), times, columns, copy=False)


def _chosen(columns: Any, options: ReadOptions) -> list[Any]:
    return [named(columns, field, "field") for field in options.fields]


def _of_fields(table: pd.DataFrame, fields: list[Any]) -> pd.DataFrame:
    """Of two-level columns. One field leaves one level."""
    return table[fields[0] if len(fields) == 1 else fields] if fields else table


def _with_two_levels(cells: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    """From (field, variable) columns, the first of which holds the times."""
    if options.variable:
        raise ValueError("variable is for long tables; this one has a column for each variable")
    stamps = cells.iloc[:, :1].set_axis([cells.columns[0][0]], axis=1)
    others = cells.iloc[:, 1:].set_axis(range(cells.shape[1] - 1), axis=1)
    index, others = split_index(pd.concat([stamps, others], axis=1), options)
    others = others.iloc[:, 1 - cells.shape[1] :].set_axis(cells.columns[1:], axis=1)
    fields = others.columns.unique(0)
    close = [field for field in fields if key(field) == "close"]
    return _table(index, _of_fields(others, _chosen(fields, options) or close), options)


def _from_long(
    index: pd.Index, keys: pd.DataFrame, cells: pd.DataFrame, options: ReadOptions
) -> pd.DataFrame:
    series, names = series_of(keys, index)
    own = set(map(key, cells.columns))
    by_key = replace(options, field=[f for f in options.fields if key(f) not in own])
    fields = _chosen(
        cells.columns, replace(options, field=[f for f in options.fields if key(f) in own])
    )
    if by_key.fields and names.nlevels == 1:
        _chosen(cells.columns, by_key)  # says what the choices are
    if not fields:
        usual = [name for name in cells.columns if key(name) in ("close", "value", "y")]
        fields = usual[:1] if not options.takes_all_fields else []
        fields = fields or [*_measured(cells, index, options, series=series).columns]
        if len(fields) > 1 and len(names) == 1:
            table = _table(index, cells[fields], options)
            table.attrs[STATION] = names[0]
            return table
        if len(fields) > 1 and not options.takes_all_fields:
            raise ValueError(
                f"{listed(fields)} could each hold the values; "
                "choose one or several with field= (--field)"
            )
    if names.nlevels == 1:
        return _table(index, cells[fields], options, series, names)
    if len(fields) > 1:
        raise ValueError(f"a table with two keys has one column of values, got {listed(fields)}")
    table = _table(index, cells[fields], options, series, names)
    return _of_fields(table, _chosen(names.unique(0), by_key))


def _turned(cells: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    if options.time or options.fields:
        raise ValueError("time and field do not apply where the times run across the columns")
    words = word_columns(cells)
    chosen = [named(cells.columns, name, "variable") for name in as_texts(options.variable)]
    across = times_across(cells.columns)
    if across:
        values, labels = cells.iloc[:, across], cells.drop(columns=cells.columns[across])
    else:
        front = {*words, *chosen, *filter(is_identifier_name, cells.columns[:1])}
        values, labels = (cells.loc[:, cells.columns.isin(front) == side] for side in (False, True))
    if values.empty:
        raise ValueError("it has no column of values")
    is_filled = ~(labels.isna() | (labels.astype(str) == "")).all(axis=1) | labels.empty
    values, labels = values[is_filled], labels[is_filled].astype(str).replace("nan", "")
    names = _row_names(labels[chosen] if chosen else labels, words, bool(chosen))
    numbers = to_numbers(values, options.decimal, options.separator, options.markers)
    index = header_times(values.columns, options)
    return _table(index, pd.DataFrame(numbers.to_numpy().T, columns=names), options)


def _row_names(labels: pd.DataFrame, words: list[Any], is_chosen: bool) -> pd.Index:
    """From the first column that tells all rows apart, or else from all the words in a row."""
    if labels.shape[1] == 0:
        return pd.Index([str(row) for row in range(len(labels))])
    named_ones = [name for name in labels if is_chosen or name in words] or [labels.columns[0]]
    telling = [name for name in named_ones if labels[name].is_unique and labels[name].ne("").all()]
    used = labels[telling[:1] if telling and not is_chosen else named_ones]
    names = pd.Index([unescaped(" / ".join(filter(None, row))) for row in used.to_numpy()])
    if names.has_duplicates:
        raise ValueError(
            f"its times run across the columns, and more than one row is named "
            f"{listed(names[names.duplicated()][:1])}; choose the names with variable= (--variable)"
        )
    return names


def _measured(
    cells: pd.DataFrame,
    index: pd.Index,
    options: ReadOptions,
    keep_words: bool = False,
    series: Any = None,
) -> pd.DataFrame:
    """Without the columns that describe the rows: remarks, identifiers and parts of the time."""
    words = [] if keep_words else [name for name in word_columns(cells) if _is_remark(cells[name])]
    if options.takes_categories:
        words = [
            each for each in words if not 0 < len(categories_of(cells[each])) <= MOST_CATEGORIES
        ]
    has_index = not isinstance(index, pd.RangeIndex)
    identifiers = [
        name
        for name in filter(is_identifier_name, cells.columns)
        if name not in words and _identifies(cells[name], series, has_index)
    ]
    if isinstance(index, pd.DatetimeIndex):
        identifiers += [
            name
            for part, name in time_parts(cells.columns).items()
            if pd.to_numeric(cells[name], errors="coerce").astype(float).tolist()
            == [*getattr(index, part, [])]
        ]
    words = [name for name in words if str(name) not in options.variables]
    identifiers = [
        name
        for name in dict.fromkeys(identifiers)
        if name not in words and str(name) not in options.variables
    ]
    if len({*words, *identifiers}) in (0, cells.shape[1]):
        return cells
    said = {"hold only text": words, "only number or place the rows": [*filter(None, identifiers)]}
    for what, names in said.items():
        if names:
            override = "" if names is words else "; field= (--field) chooses the columns"
            warn(f"ignoring columns that {what}: {listed(names)}{override}")
    return cells.drop(columns=[*words, *identifiers])


def _is_remark(column: pd.Series) -> bool:
    """A column in which a cell so much as begins with a number may be a misspelt variable."""
    if mostly(column, is_date) or mostly(column, is_clock):
        return True
    texts = pd.Series(as_text(column)[1].to_pandas())
    return not texts.str.match(r"(?i)\W{0,3}\d|(true|false)$").any()


def _identifies(column: pd.Series, series: Any, has_index: bool) -> bool:
    """Whether it counts the rows, or is the same throughout each series."""
    if len(column) < 2 or not mostly(column, is_number):
        return False
    numbers = pd.to_numeric(column, errors="coerce").astype(float)
    counts = bool((numbers.diff().iloc[1:].abs() == 1).all()) and numbers.is_unique
    is_fixed = (column.nunique() if series is None else column.groupby(series).nunique().max()) == 1
    is_a_gas = column.name == "NO" and not (counts and len(column) > 5)
    return (counts or is_fixed or (has_index and column.name == "")) and not is_a_gas


def _close_column(columns: pd.Index) -> Any:
    """Of a table of bars; None for any other."""
    by_key = {key(name): name for name in columns[:30]}
    closes = [name for name in _CLOSE if name in by_key and (name == "close" or "open" in by_key)]
    return by_key[closes[0]] if closes and {"high", "low"} <= by_key.keys() else None


def _are_bars(cells: pd.DataFrame, options: ReadOptions) -> bool:
    if not 4 <= cells.shape[1] <= 12 or word_columns(cells):
        return False
    prices = to_numbers(cells.iloc[:, :4], options.decimal, options.separator, options.markers)
    bars = prices.dropna().to_numpy()
    fits = (bars[:, 1] == bars.max(1)) & (bars[:, 2] == bars.min(1))
    return len(fits) > 0 and bool(fits.mean() > 0.95)
