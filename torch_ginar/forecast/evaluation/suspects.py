"""Readings that disagree with their neighbours and with their own past."""

import numpy as np
import pandas as pd

_RUN = 9  # rows over which a shift, or a value that does not move, must last
_USUAL_SCORE = 0.845  # the median size of normal errors whose mean size is 1
_SPIKE, _SHIFT, _DRIFT = 8.0, 3.5, 3.0  # in expected errors


def suspects(
    table: pd.DataFrame,
    alone: tuple[pd.DataFrame, pd.DataFrame],
    throughout: tuple[pd.DataFrame, pd.DataFrame],
    strictness: float,
) -> pd.DataFrame:
    """The pairs are guesses and their expected errors, made without the reading `alone`, and
    without its variable `throughout` a window. The second still sees a fault that lasts.
    """
    point, lasting = ((table - guess) / doubt for guess, doubt in (alone, throughout))
    # Where the model is too sure of a variable, its ordinary scores would all be listed.
    point, lasting = (z / (z.abs().median() / _USUAL_SCORE).clip(lower=1) for z in (point, lasting))
    level = lasting.rolling(_RUN, center=True, min_periods=_RUN // 2 + 1).median()
    is_shifted = (level.abs() > strictness * _SHIFT) & (lasting / level > 0.4)
    # A spike drags the guesses beside it along, but only it disagrees with the neighbours too.
    is_spike = (point.abs() > strictness * _SPIKE) & (lasting / point > 0.25)
    moves = (throughout[0].diff().abs() / alone[1]).where(table.diff() == 0, 0)
    is_stuck = table.apply(lambda column: _is_stuck(column, moves[column.name], strictness))
    kinds = np.select([is_stuck, is_shifted, is_spike], ["stuck", "shift", "spike"], "")
    rows, columns = np.nonzero((kinds != "") & table.notna().to_numpy())
    is_point = kinds[rows, columns] == "spike"

    def at_suspects(of_point: pd.DataFrame, of_lasting: pd.DataFrame) -> np.ndarray:
        return np.where(
            is_point, *(each.to_numpy()[rows, columns] for each in (of_point, of_lasting))
        )

    return pd.DataFrame(
        {
            "time": table.index[rows],
            "variable": table.columns.to_flat_index()[columns],
            "kind": kinds[rows, columns],
            "value": table.to_numpy()[rows, columns],
            "expected": at_suspects(alone[0], throughout[0]),
            "score": at_suspects(point, lasting),
        }
    )


def _is_stuck(column: pd.Series, moves: pd.Series, strictness: float) -> pd.Series:
    """A long run of one value while the guess moves. A series' floor, such as 0, may well last."""
    values = column.dropna()
    runs = (values.diff() != 0).cumsum()
    is_long = runs.groupby(runs).transform("size") >= _RUN
    has_moved = moves[values.index].groupby(runs).transform("sum") > strictness * _DRIFT
    is_usual = values.map(values.value_counts(normalize=True)) > 0.1
    return (is_long & has_moved & ~is_usual).reindex(column.index, fill_value=False)
