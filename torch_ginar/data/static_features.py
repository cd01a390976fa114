"""What is known of each variable and never changes, such as a road's lanes or a shop's region."""

from typing import Any

import pandas as pd

from .._files import AnyPath
from . import blaming
from .categories import with_indicators
from .graph_files import names_of, rows_for, text_cells
from .names import listed
from .numbers import to_numbers
from .options import ReadOptions


def read_static_features(path: AnyPath, variables: pd.Index) -> pd.DataFrame:
    """From a file with a header, and a row for each variable."""
    with blaming(path):
        cells, options = text_cells(path, ReadOptions())
        cells = cells.iloc[1:].set_axis(cells.iloc[0].tolist(), axis=1)
        cells = rows_for(cells, names := names_of(variables)).set_axis(names)
        return to_numbers(with_indicators(cells), None, options.separator)


def standardised_features(features: Any, variables: pd.Index) -> pd.DataFrame:
    """A row for each variable, at mean 0 and deviation 1. A missing value stands at the mean."""
    if not isinstance(features, pd.DataFrame | pd.Series):
        raise TypeError(
            "static_features must be a DataFrame with a row for each variable, "
            f"got {type(features).__name__}"
        )
    try:
        rows = _by_variable(pd.DataFrame(features), names_of(variables))
        values = to_numbers(with_indicators(rows), ".", None)
    except ValueError as error:
        raise ValueError(f"static_features: {error}") from None
    values = values.fillna(values.mean())
    values = ((values - values.mean()) / values.std(ddof=0).where(values.nunique() > 1)).fillna(0)
    return values.loc[[*map(str, variables.get_level_values(-1))]].rename(columns=str)


def _by_variable(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Its index names the variables, or else a column does."""
    options = [frame, *(frame.set_index(name) for name in frame.columns[:30])]
    named = (each.set_axis([*map(str, each.index)]) for each in options)
    frame = max(named, key=lambda each: pd.Index(names).isin(each.index).sum())
    if absent := [name for name in names if name not in frame.index]:
        raise ValueError(f"it has no row for {listed(absent)}")
    frame = frame.loc[names]
    if frame.index.has_duplicates:
        raise ValueError(
            f"it has more than one row for {frame.index[frame.index.duplicated()][0]!r}"
        )
    if frame.shape[1] == 0:
        raise ValueError("it has no column besides the variables' names")
    return frame
