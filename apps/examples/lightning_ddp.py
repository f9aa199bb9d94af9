"""Trains a small network with Lightning.

accel launch --num_processes 2 lightning_ddp.py
"""

import os

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Regressor(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 1))

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        inputs, targets = batch
        loss = nn.functional.mse_loss(self.network(inputs), targets)
        self.log("loss", loss, on_step=False, on_epoch=True, sync_dist=True)
        return loss

    def on_train_epoch_end(self) -> None:
        loss = self.trainer.callback_metrics["loss"]
        ranks = self.trainer.world_size
        self.print(f"epoch {self.current_epoch} on {ranks} ranks: loss {loss:.3f}")

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.03)


def main() -> None:
    torch.manual_seed(0)
    inputs = torch.randn(8192, 8)
    data = TensorDataset(inputs, inputs.sum(1, keepdim=True).sin())
    trainer = lightning.Trainer(
        accelerator="cpu" if os.environ.get("ACCELERATE_USE_CPU") == "true" else "auto",
        # Lightning uses the launcher's ranks, but has to be told how many there are.
        devices=int(os.environ.get("LOCAL_WORLD_SIZE", 1)),
        num_nodes=int(os.environ.get("GROUP_WORLD_SIZE", 1)),
        max_epochs=3,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(Regressor(), DataLoader(data, batch_size=64, shuffle=True))


if __name__ == "__main__":
    main()
