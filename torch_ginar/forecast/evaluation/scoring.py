"""A rolling test of the model beside two naive forecasts."""

from collections.abc import Iterable
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..._checks import require_numbers
from ...data import limits
from ...data.messages import blaming, warn
from ...data.names import listed
from ..pipeline.pipeline import Pipeline
from ..pipeline.quantiles import ends_of
from ..pipeline.windows import Batch, Windows
from ..training.fitted import Fitted
from ..training.given_covariates import Frames, require_future, warn_of_sparse
from .explaining import named_positions
from .results import GROUPS, METHODS, METRICS, Evaluation, is_significant


def notes_on(fitted: Fitted, table: pd.DataFrame, seen: int) -> list[str]:
    """What the scores of the table's rows from `seen` on leave in doubt."""
    notes = []
    is_numbered = not isinstance(table.index, pd.DatetimeIndex)
    if is_numbered and seen == 0 and table.index[0] <= fitted.recent.index[-1]:
        notes.append(
            "The rows have no times, and none has the values of one that the model has seen, so "
            "all are scored as new. Training rows that were edited since may be among them."
        )
    is_untrained = fitted.network.scaling.mean.isnan().numpy()
    if len(names := table.columns[is_untrained & table.iloc[seen:].notna().any().to_numpy()]):
        notes.append(
            f"The model has no forecast for {listed(names)}, which training never saw. They are "
            "scored with the last value's forecast, from their first value on."
        )
    return notes


def hidden_set(variables: int, share: float, seed: int) -> Tensor:
    return torch.tensor(
        np.random.default_rng(seed).permutation(variables)[: round(variables * share)]
    )


def chosen_to_hide(hide: Any, columns: pd.Index, seed: int) -> Tensor:
    """`hide` is a share of the variables, or their names."""
    if isinstance(hide, Real) or not isinstance(hide, Iterable):
        require_numbers(hide=hide, most=1)
        return hidden_set(len(columns), float(hide), seed)
    names = [hide] if isinstance(hide, str) else hide
    with blaming("hide"):
        positions = set(named_positions(names, columns))
    return torch.tensor(sorted(positions), dtype=torch.int64)


def last_value(fitted: Fitted, batch: Batch) -> Tensor:
    """A level without history follows the others' mean departure from their usual values."""
    scaling = fitted.network.scaling
    has_history = ~batch.history.isnan().all(1, keepdim=True)
    departures = ((batch.latest - scaling.mean) / scaling.spread).where(
        has_history & ~scaling.is_walk, torch.nan
    )
    shared = scaling.mean + scaling.spread * departures.nanmean(-1, keepdim=True).nan_to_num(0)
    return batch.latest.where(has_history | scaling.is_walk | shared.isnan(), shared)


def seasonal(fitted: Fitted, windows: Windows, index: pd.Index, starts: Tensor) -> Tensor:
    """The value a whole number of seasons earlier, or else the usual one for that phase."""
    steps, season = torch.arange(windows.horizon), fitted.season.rows
    earlier = starts[:, None] + steps % season - season
    values = windows.values[earlier.clamp_min(0)]
    usual = fitted.season.usual(index[(starts[:, None] + steps).flatten().numpy()]).view_as(values)
    usual = usual.where(~fitted.network.scaling.is_walk, torch.nan)
    return values.where((earlier >= 0)[..., None] & ~values.isnan(), usual)


@torch.no_grad()
def evaluation(
    fitted: Fitted, windows: Windows, index: pd.Index, starts: Tensor, batch_size: int, level: float
) -> Evaluation:
    # Sums over the windows, so that the batch size changes nothing.
    shape = (len(GROUPS), len(METHODS), windows.horizon, len(fitted.columns))
    count, nonzero, absolute, squared, relative = torch.zeros(5, *shape, dtype=torch.float64)
    covered, width = torch.zeros(2, shape[0], shape[3], dtype=torch.float64)
    by_window: list[list[Tensor]] = [[] for _ in GROUPS]
    pipeline = Pipeline(fitted.network, ends_of(level))
    for chosen in starts.split(batch_size):
        batch = windows.batch(chosen)
        found, last = pipeline.forecast(batch), last_value(fitted, batch)
        # A variable that training never saw is not forecast, and counts as its last value would.
        is_untrained = fitted.network.scaling.mean.isnan()
        ours = found.mean.where(~is_untrained, last)
        repeated = seasonal(fitted, windows, index, chosen)
        forecasts = torch.stack(
            [ours, last.expand_as(ours), repeated.where(~repeated.isnan(), last)]
        )
        errors = (forecasts - batch.target).abs()
        is_hidden = batch.history.isnan().all(1, keepdim=True)
        for group, members in enumerate((~is_hidden, is_hidden)):
            scored = members & ~batch.target.isnan() & ~(is_untrained & last.isnan())
            divisible = scored & (batch.target != 0)
            count[group] += scored.sum(0)
            nonzero[group] += divisible.sum(0)
            absolute[group] += errors.where(scored, 0).sum(1)
            squared[group] += errors.square().where(scored, 0).sum(1)
            relative[group] += (errors / batch.target.abs()).where(divisible, 0).sum(1)
            by_window[group].append(
                errors.where(scored, 0).sum((2, 3))[:, scored.flatten(1).any(1)]
            )
            if found.quantiles is not None:
                lower, upper = found.quantiles.unbind(-1)
                covered[group] += (scored & (lower <= batch.target) & (batch.target <= upper)).sum(
                    (0, 1)
                )
                width[group] += (upper - lower).where(scored & ~is_untrained, 0).sum((0, 1))

    def mean(total: Tensor, number: Tensor) -> Tensor:
        by_step, pooled = total.sum(-1) / number.sum(-1), total.sum((-2, -1)) / number.sum((-2, -1))
        return torch.cat([by_step, pooled[..., None]], -1).flatten()

    metrics = [mean(absolute, count), mean(squared, count).sqrt(), 100 * mean(relative, nonzero)]
    labels = [
        (g, m, step) for g in GROUPS for m in METHODS for step in (*range(1, shape[2] + 1), "all")
    ]
    levels = [
        pd.CategoricalIndex(level, list(dict.fromkeys(level)))
        for level in zip(*labels, strict=True)
    ]
    rows = pd.MultiIndex.from_arrays(levels, names=["group", "method", "step"])
    scores = pd.DataFrame(torch.stack(metrics, 1).numpy(), rows, list(METRICS))

    per_series = absolute.sum(2)
    ratios = (
        (per_series[:, :1] / per_series[:, 1:]).where(per_series[:, 1:] > 0, torch.nan).nanmean(-1)
    )
    present = {group: bool(count[position].any()) for position, group in enumerate(GROUPS)}
    ratio = pd.Series(ratios.flatten().numpy(), pd.MultiIndex.from_product([GROUPS, METHODS[1:]]))
    sums = [torch.cat(parts, 1).numpy() for parts in by_window]
    is_clear = [is_significant(s[0] - theirs, windows.horizon) for s in sums for theirs in s[1:]]

    def of_present(each: Any) -> Any:
        return each[[present[group] for group in each.index.get_level_values(0)]]

    counts = count[:, 0].sum(1)
    mae = absolute.sum((0, 2)) / counts.sum(0)
    by_variable = {
        "MAE": mae[0],
        "RMSE": (squared[:, 0].sum((0, 1)) / counts.sum(0)).sqrt(),
        "MAPE": 100 * relative[:, 0].sum((0, 1)) / nonzero[:, 0].sum((0, 1)),
        **{f"{method} MAE": errors for method, errors in zip(METHODS[1:], mae[1:], strict=True)},
    }
    intervals = pd.DataFrame()
    if found.quantiles is not None:
        totals = {"coverage": covered, "width": width}
        by_variable |= {name: total.sum(0) / counts.sum(0) for name, total in totals.items()}
        by_group = {name: (total.sum(1) / counts.sum(1)).numpy() for name, total in totals.items()}
        intervals = of_present(
            pd.DataFrame({"level": level, **by_group}, pd.Index(GROUPS, name="group"))
        )
    return Evaluation(
        of_present(scores),
        of_present(ratio),
        len(starts),
        hidden=[],
        by_variable=pd.DataFrame({k: v.numpy() for k, v in by_variable.items()}, fitted.columns),
        intervals=intervals,
        is_significant=of_present(pd.Series(is_clear, ratio.index)),
    )


def evaluate(
    fitted: Fitted,
    table: pd.DataFrame,
    covariates: Frames,
    hide: Any,
    seed: int,
    batch_size: int,
    level: float,
) -> Evaluation:
    hidden = chosen_to_hide(hide, table.columns, seed)
    windows, seen = fitted.windows(table, covariates), fitted.rows_seen(table)
    starts = windows.starts(seen, len(table))
    notes = check_test(fitted, table, covariates, seen, starts)
    limits.check_batch(
        min(batch_size, len(starts)), fitted.history_len + fitted.horizon, table.shape[1]
    )
    windows.hide(hidden)
    found = evaluation(fitted, windows, table.index, starts, batch_size, level)
    return replace(found, hidden=list(table.columns[hidden.numpy()]), notes=notes)


def check_test(
    fitted: Fitted, table: pd.DataFrame, covariates: Frames, seen: int, starts: Tensor
) -> list[str]:
    """Refuses a test that cannot be made, and warns of what its reader must know."""
    input_len = fitted.input_len
    if len(starts) == 0:
        raise ValueError(
            f"nothing to test on: the model has seen the rows up to "
            f"{table.index[seen - 1] if seen else fitted.recent.index[-1]}, "
            f"and a test needs {fitted.horizon} later ones with {input_len} of history. "
            "Give newer rows, or leave some out of training (fit --holdout 0.2)"
        )
    first, end = int(starts[0]), int(starts[-1]) + fitted.horizon
    require_future(covariates, fitted.covariates, table.iloc[first:end].dropna(how="all").index)
    warn_of_sparse(covariates, table.index[first:end])
    fitted.warn_of_outliers(table.iloc[first - input_len : end], "frame")
    notes = notes_on(fitted, table, seen)
    for note in notes:
        warn(note)
    return notes
