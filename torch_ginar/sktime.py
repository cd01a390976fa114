"""The Forecaster as an sktime forecaster. It needs `pip install "torch_ginar[sktime]"`."""
# ruff: noqa: N803 (sktime calls its covariates X)

from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sktime.forecasting.base import BaseForecaster, ForecastingHorizon

from .forecast import Forecaster

__all__ = ["GinARForecaster"]


class GinARForecaster(BaseForecaster):  # type: ignore[misc]
    """Forecasts all columns of `y` together, and takes `X` as future covariates.

    The horizon is needed in `fit`. `update` trains gently on the new rows, as `Forecaster.update`
    does. The fitted `Forecaster` is `forecaster_`.

    Args:
        model: "ginar" or "scnn".
        input_len: Rows of history. By default it follows from the table.
        epochs: By default enough for about 2,500 steps.
        random_state: The seed, which decides every random choice in training.
        options: Any other arguments of `Forecaster`, in a dict.

    Examples:
        >>> from sktime.datasets import load_airline
        >>> from torch_ginar.sktime import GinARForecaster
        >>> forecaster = GinARForecaster(epochs=1).fit(load_airline(), fh=[1, 2, 3])
        >>> forecaster.predict().index.astype(str).tolist()
        ['1961-01', '1961-02', '1961-03']
    """

    _tags: ClassVar[dict[str, Any]] = {
        "authors": "torch_ginar",
        "maintainers": "torch_ginar",
        "capability:multivariate": True,
        "capability:missing_values": True,
        "capability:insample": False,
        "capability:pred_int": True,
        "capability:pred_int:insample": False,
        "capability:update": True,
        "capability:random_state": True,
        "property:randomness": "derandomized",
        "y_inner_mtype": "pd.DataFrame",
        "X-y-must-have-same-index": False,
    }

    def __init__(
        self,
        model: str = "ginar",
        input_len: int | None = None,
        epochs: int | None = None,
        random_state: int = 0,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.model, self.input_len, self.epochs = model, input_len, epochs
        self.random_state, self.options = random_state, options
        super().__init__()

    def _fit(self, y: pd.DataFrame, X: pd.DataFrame | None, fh: ForecastingHorizon) -> Any:
        # sktime counts its steps on the index's own frequency, so no hour is closed.
        options: dict[str, Any] = {"progress": False, "closures": False} | (self.options or {})
        horizon = int(self._steps(fh).max())
        self.forecaster_ = Forecaster(
            self.model,
            self.input_len,
            horizon,
            seed=self.random_state,
            epochs=self.epochs,
            **options,
        )
        self._history, self._known = _plain(y), None if X is None else _plain(X)
        self._columns = y.columns
        self.forecaster_.fit(self._history, future_covariates=self._known)
        return self

    def _update(
        self, y: pd.DataFrame, X: pd.DataFrame | None = None, update_params: bool = True
    ) -> Any:
        self._history, self._known = _joined(self._history, y), self._covariates(X)
        if update_params:
            self.forecaster_.update(self._history, future_covariates=self._known)
        return self

    def _predict(self, fh: ForecastingHorizon, X: pd.DataFrame | None) -> pd.DataFrame:
        found = self.forecaster_.predict(self._past(), future_covariates=self._covariates(X))
        return self._at(fh, found)

    def _predict_quantiles(
        self,
        fh: ForecastingHorizon,
        X: pd.DataFrame | None,
        alpha: list[float],
    ) -> pd.DataFrame:
        found = self.forecaster_.predict_quantiles(
            self._past(), alpha, future_covariates=self._covariates(X)
        )
        values = np.stack([self._at(fh, found[level]) for level in alpha], -1)
        columns = self._get_columns(method="predict_quantiles", alpha=alpha)
        return pd.DataFrame(
            values.reshape(len(values), -1), fh.to_absolute_index(self.cutoff), columns
        )

    def _past(self) -> pd.DataFrame:
        """sktime may move the cutoff back."""
        return self._history.loc[: _plain(pd.DataFrame(index=self.cutoff)).index[-1]]

    def _covariates(self, given: pd.DataFrame | None) -> pd.DataFrame | None:
        return self._known if self._known is None or given is None else _joined(self._known, given)

    def _steps(self, fh: ForecastingHorizon) -> np.ndarray:
        return np.asarray(fh.to_relative(self.cutoff).to_numpy(), np.int64)

    def _at(self, fh: ForecastingHorizon, rows: pd.DataFrame) -> pd.DataFrame:
        values = rows.to_numpy()[self._steps(fh) - 1]
        return pd.DataFrame(values, fh.to_absolute_index(self.cutoff), self._columns)

    @classmethod
    def get_test_params(cls, parameter_set: str = "default") -> list[dict[str, Any]]:
        """Small models, for sktime's own checks.

        Args:
            parameter_set: sktime's name for a set. All are the same here.
        """
        small = {"epochs": 1, "input_len": 2}
        layers = {"channels": 4, "layers": 1}
        scnn = layers | {"cycle": 1, "short_period": 2}
        return [small | {"options": layers}, small | {"model": "scnn", "options": scnn}]


def _plain(frame: pd.DataFrame) -> pd.DataFrame:
    """With times for periods, and text for names."""
    index = frame.index.to_timestamp() if isinstance(frame.index, pd.PeriodIndex) else frame.index
    return frame.set_axis(index.rename(None)).rename(columns=str)


def _joined(earlier: pd.DataFrame, later: pd.DataFrame) -> pd.DataFrame:
    later = _plain(later)
    return pd.concat([earlier[~earlier.index.isin(later.index)], later]).sort_index()
