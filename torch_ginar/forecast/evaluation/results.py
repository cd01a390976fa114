"""The scores of a rolling test, and what they allow one to say."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ...data.names import label

METHODS = ("model", "last value", "seasonal")
GROUPS = ("observed", "hidden")
METRICS = ("MAE", "RMSE", "MAPE")
_CLEAR_WIN = 0.995
_LISTED_VARIABLES = 10


@dataclass
class Evaluation:
    """A variable counts as hidden in each window whose history has no value of it.

    Args:
        scores: MAE, RMSE and MAPE by (group, method, step). The step "all" pools the horizon.
        relative: By (group, baseline), the model's MAE over the baseline's, averaged over the
            series.
        windows: How many were scored.
        hidden: The variables that were withheld.
        notes: What a reader of the scores must know.
        by_variable: Each variable's scores, the baselines' MAE, and its interval's coverage and
            width.
        intervals: The level, coverage and width, by group.
        is_significant: By (group, baseline), whether chance is unlikely to explain the difference
            in MAE.
    """

    scores: pd.DataFrame
    relative: pd.Series
    windows: int
    hidden: list[Any]
    notes: list[str] = field(default_factory=list)
    by_variable: pd.DataFrame = field(default_factory=pd.DataFrame)
    intervals: pd.DataFrame = field(default_factory=pd.DataFrame)
    is_significant: "pd.Series[bool] | None" = None

    def verdicts(self) -> list[str]:
        """A sentence for each group and baseline."""
        lines = []
        for (group, baseline), ratio in zip(self.relative.index, self.relative, strict=True):
            ours, theirs = (
                self.scores["MAE"][group, method, "all"] for method in ("model", baseline)
            )
            is_clear = self.is_significant is None or self.is_significant[group, baseline]
            outcome = "is NO BETTER than"
            if not np.isfinite(ours):
                outcome = "gave NaN forecasts, and so LOSES to"
            elif _CLEAR_WIN * ours > theirs and not ratio <= 1 and is_clear:
                outcome = "LOSES to"
            elif ours < _CLEAR_WIN * theirs and ratio < _CLEAR_WIN:
                outcome = "beats" if is_clear else "may be only by chance better than"
            lines.append(
                f"On {group} variables the model {outcome} the {baseline} forecast: "
                f"MAE {ours:.4g} against {theirs:.4g}, and {ratio:.3f} times its error per series."
            )
        return lines

    def as_record(self) -> dict[str, Any]:
        """As plain data, for JSON."""

        def rows(frame: pd.DataFrame) -> list[dict[Any, Any]]:
            found = frame.reset_index().to_dict("records")
            return [{name: _plain(value) for name, value in row.items()} for row in found]

        relative = self.relative.rename_axis(["group", "baseline"]).to_frame("ratio")
        if self.is_significant is not None:
            relative["significant"] = self.is_significant.to_numpy()
        return {
            "windows": self.windows,
            "hidden": [str(name) for name in self.hidden],
            "scores": rows(self.scores),
            "relative_mae": rows(relative),
            "by_variable": rows(self._by_name()),
            "intervals": rows(self.intervals),
            "verdicts": self.verdicts(),
            "notes": self.notes,
        }

    def __str__(self) -> str:
        def table(frame: pd.DataFrame) -> str:
            return frame.to_string(float_format="{:.4g}".format)

        parts = [
            f"{self.windows:,} windows, {len(self.hidden)} variables hidden; MAPE is in percent"
        ]
        for group in self.scores.index.unique("group"):
            columns = {method: self.scores.xs((group, method)) for method in METHODS}
            parts.append(f"{group.capitalize()} variables\n{table(pd.concat(columns, axis=1))}")
        if len(self.by_variable):
            worst = self._by_name().sort_values("MAE", ascending=False).iloc[:_LISTED_VARIABLES]
            parts.append(f"The variables with the largest error\n{table(worst)}")
        coverage = [
            f"On {group} variables the {row['level']:.0%} interval holds {row['coverage']:.1%} "
            f"of the values, and is {row['width']:.4g} wide."
            for group, row in self.intervals.iterrows()
        ]
        return "\n\n".join([*parts, "\n".join([*coverage, *self.verdicts(), *self.notes])])

    def _by_name(self) -> pd.DataFrame:
        return self.by_variable.set_axis(
            pd.Index([*map(label, self.by_variable.index)], name="variable")
        )


def is_significant(differences: np.ndarray, horizon: int) -> bool:
    """A two-sided t-test at 5% on the means of blocks of windows.

    Windows that overlap share their errors, so a block spans at least two horizons.
    """
    blocks = min(len(differences) // (2 * horizon), 20)
    if blocks < 4:
        return False
    means = np.array([block.mean() for block in np.array_split(differences, blocks)])
    freedom = blocks - 1
    critical = 1.96 + 2.373 / freedom + 2.823 / freedom**2 + 2.556 / freedom**3  # Cornish-Fisher
    return bool(abs(means.mean()) > critical * means.std(ddof=1) / np.sqrt(blocks))


def _plain(value: Any) -> Any:
    return None if isinstance(value, float) and not np.isfinite(value) else value
