"""What is known of each variable and never changes, such as a road's lanes or a shop's region."""

from typing import Any

import pandas as pd

from .._files import AnyPath
from . import blaming_file
from .categories import with_indicators
from .messages import blaming
from .names import matched
from .numbers import to_numbers
from .options import ReadOptions
from .side_tables import names_of, rows_for, text_cells


def read_static_features(path: AnyPath, variables: pd.Index) -> pd.DataFrame:
    """From a file with a header, and a row for each variable."""
    names = names_of(variables)
    with blaming_file(path):
        cells, options = text_cells(path, ReadOptions())
        if len(cells) > 1 and not _are_names(cells.iloc[0]):  # it may group the names below it
            cells = cells.iloc[1:]
            if not _are_names(cells.iloc[0]) or matched(cells.iloc[0], names).max() >= 0:
                raise ValueError("its header must give each column a name of its own")
        cells = cells.iloc[1:].set_axis(cells.iloc[0].tolist(), axis=1)
        cells = rows_for(cells, names)
        return to_numbers(with_indicators(cells), None, options.separator)


def _are_names(row: pd.Series) -> bool:
    return all(row.iloc[1:]) and row.is_unique


def standardised_features(features: Any, variables: pd.Index) -> pd.DataFrame:
    """A row for each variable, at mean 0 and deviation 1. A missing value stands at the mean."""
    if not isinstance(features, pd.DataFrame | pd.Series):
        raise TypeError(
            "static_features must be a DataFrame with a row for each variable, "
            f"got {type(features).__name__}"
        )
    cells = pd.DataFrame(features).copy()
    cells.insert(0, "", cells.index.map(str), allow_duplicates=True)
    with blaming("static_features"):
        rows = rows_for(cells.reset_index(drop=True), names_of(variables))
        values = to_numbers(with_indicators(rows), ".", None)
        if values.empty:
            raise ValueError("it has no column besides the variables' names")
    values = values.fillna(values.mean())
    values = ((values - values.mean()) / values.std(ddof=0).where(values.nunique() > 1)).fillna(0)
    return values.loc[[*map(str, variables.get_level_values(-1))]].rename(columns=str)
