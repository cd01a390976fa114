"""GinAR as a LightningModule, trained with half its sensors hidden."""

import lightning
import torch
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

from torch_ginar.models import GinAR
from torch_ginar.synthetic import sensor_network

SENSORS, HISTORY, HORIZON = 12, 8, 4


class Module(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.model = GinAR(SENSORS, HORIZON)

    def error(self, windows: Tensor) -> Tensor:
        history, target = windows.split([HISTORY, HORIZON], 1)
        observed = torch.rand(len(windows), 1, SENSORS, device=self.device) < 0.5
        return (self.model(history, observed) - target).abs().mean()

    def training_step(self, batch: list[Tensor]) -> Tensor:
        return self.error(batch[0])

    def validation_step(self, batch: list[Tensor]) -> None:
        self.log("error", self.error(batch[0]))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 0.005)


def main() -> float:
    """The error on the last days, in deviations; forecasting each sensor's mean gives about 0.8."""
    lightning.seed_everything(0)
    speeds = sensor_network(SENSORS)
    values = torch.tensor(((speeds - speeds.mean()) / speeds.std()).to_numpy()).float()
    training, validation = (
        DataLoader(TensorDataset(rows.unfold(0, HISTORY + HORIZON, 1).mT), 32, shuffle=shuffle)
        for rows, shuffle in ((values[:-500], True), (values[-500:], False))
    )
    trainer = lightning.Trainer(max_epochs=3, logger=False, enable_checkpointing=False)
    trainer.fit(Module(), training, validation)
    return float(trainer.callback_metrics["error"])


if __name__ == "__main__":
    print(f"validation error: {main():.3f}")
