"""GinAR as a model of neuralforecast, which marks missing values in `available_mask`."""

from typing import Any

from neuralforecast import NeuralForecast
from neuralforecast.losses.pytorch import MAE
from neuralforecast.models import MLPMultivariate
from torch import Tensor, nn

from torch_ginar.models import GinAR
from torch_ginar.synthetic import sensor_network

SENSORS, HISTORY, HORIZON = 12, 8, 4


class NeuralGinAR(MLPMultivariate):  # type: ignore[misc]
    """It keeps that model's windows and training loop, and replaces its network."""

    EXOGENOUS_FUTR = EXOGENOUS_HIST = EXOGENOUS_STAT = False

    def __init__(self, h: int, input_size: int, n_series: int, **options: Any) -> None:
        super().__init__(h, input_size, n_series, **options)
        self.mlp, self.out = nn.Identity(), nn.Identity()
        self.ginar = GinAR(n_series, h)

    def forward(self, windows_batch: dict[str, Tensor]) -> Tensor:
        """[B, input_size, n_series] -> [B, h, n_series]"""
        return self.ginar(windows_batch["insample_y"], windows_batch["insample_mask"] > 0)


def main() -> float:
    """The error on the last days, in deviations; forecasting each sensor's mean gives about 0.8."""
    speeds = sensor_network(SENSORS)
    speeds = (speeds - speeds.mean()) / speeds.std()
    rows = speeds.melt(ignore_index=False, var_name="unique_id", value_name="y").reset_index(
        names="ds"
    )
    rows["available_mask"] = (rows.index % 7 != 0).astype(float)
    model = NeuralGinAR(
        HORIZON, HISTORY, SENSORS, loss=MAE(), max_steps=150, learning_rate=0.005, logger=False
    )
    tested = NeuralForecast([model], freq="15min").cross_validation(
        rows, n_windows=100, step_size=4
    )
    return float((tested["NeuralGinAR"] - tested["y"]).abs().mean())


if __name__ == "__main__":
    print(f"test error: {main():.3f}")
