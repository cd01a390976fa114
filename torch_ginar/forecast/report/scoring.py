"""A rolling test of the model beside two naive forecasts."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..learning.fitted import Fitted
from ..pipeline.windows import Batch, Windows
from ..tables.names import listed

METHODS = ("model", "last value", "seasonal")
GROUPS = ("observed", "hidden")
METRICS = ("MAE", "RMSE", "MAPE")
_CLEAR_WIN = 0.995


@dataclass
class Evaluation:
    """A variable counts as hidden in each window whose history has no value of it."""

    scores: pd.DataFrame  # METRICS by (group, method, step); the step "all" pools the horizon
    # By (group, baseline): the model's MAE over the baseline's, averaged over the series.
    relative: pd.Series
    windows: int
    hidden: list[Any]
    notes: list[str] = field(default_factory=list)  # what a reader of the scores must know

    def verdicts(self) -> list[str]:
        lines = []
        for (group, baseline), ratio in zip(self.relative.index, self.relative, strict=True):
            ours, theirs = (
                self.scores["MAE"][group, method, "all"] for method in ("model", baseline)
            )
            outcome = "is NO BETTER than"
            if not np.isfinite(ours):
                outcome = "gave NaN forecasts, and so LOSES to"
            elif ours > theirs and not ratio <= 1:
                outcome = "LOSES to"
            elif ours < _CLEAR_WIN * theirs and ratio < _CLEAR_WIN:
                outcome = "beats"
            lines.append(
                f"On {group} variables the model {outcome} the {baseline} forecast: "
                f"MAE {ours:.4g} against {theirs:.4g}, and {ratio:.3f} times its error per series."
            )
        return lines

    def as_record(self) -> dict[str, Any]:
        def number(value: float) -> float | None:
            return float(value) if np.isfinite(value) else None

        scores = self.scores.reset_index().to_dict("records")
        return {
            "windows": self.windows,
            "hidden": [str(name) for name in self.hidden],
            "scores": [row | {metric: number(row[metric]) for metric in METRICS} for row in scores],
            "relative_mae": [
                {"group": group, "baseline": baseline, "ratio": number(ratio)}
                for (group, baseline), ratio in zip(self.relative.index, self.relative, strict=True)
            ],
            "verdicts": self.verdicts(),
            "notes": self.notes,
        }

    def __str__(self) -> str:
        parts = [
            f"{self.windows:,} windows, {len(self.hidden)} variables hidden; MAPE is in percent"
        ]
        for group in self.scores.index.unique("group"):
            columns = {method: self.scores.xs((group, method)) for method in METHODS}
            table = pd.concat(columns, axis=1).to_string(float_format="{:.4g}".format)
            parts.append(f"{group.capitalize()} variables\n{table}")
        return "\n\n".join([*parts, "\n".join([*self.verdicts(), *self.notes])])


def notes_on(fitted: Fitted, table: pd.DataFrame, seen: int) -> list[str]:
    """What the scores of the table's rows from `seen` on leave in doubt."""
    notes = []
    is_numbered = not isinstance(table.index, pd.DatetimeIndex)
    if is_numbered and seen == 0 and table.index[0] <= fitted.recent.index[-1]:
        notes.append(
            "The rows have no times, and none has the values of one that the model has seen, so "
            "all are scored as new. It cannot tell rows that were rounded or rescaled since."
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


def score(
    fitted: Fitted, windows: Windows, index: pd.Index, starts: Tensor, batch_size: int
) -> tuple[pd.DataFrame, pd.Series]:
    # Sums over the windows, so that the batch size changes nothing.
    shape = (len(GROUPS), len(METHODS), windows.horizon, len(fitted.columns))
    count, nonzero, absolute, squared, relative = torch.zeros(5, *shape, dtype=torch.float64)
    for chosen in starts.split(batch_size):
        batch = windows.batch(chosen)
        ours, last = fitted.network.forecast(batch).mean, last_value(fitted, batch)
        # A variable that training never saw is not forecast, and counts as its last value would.
        is_untrained = fitted.network.scaling.mean.isnan()
        ours = ours.where(~is_untrained, last)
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
    return tuple(each[[present[label[0]] for label in each.index]] for each in (scores, ratio))  # type: ignore[return-value]
