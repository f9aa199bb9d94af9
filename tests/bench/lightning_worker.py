"""Lightning on a small MLP. Its argument is one of those in stamps.py."""

import os

import lightning  # type: ignore[import-not-found]
import torch
from torch import nn

from bench import stamps


class Model(lightning.LightningModule):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.network = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1))

    def training_step(self, batch: torch.Tensor) -> torch.Tensor:
        return torch.square(self.network(batch)).mean()

    def on_train_batch_end(self, *_: object) -> None:
        stamps.after_step(self.global_step)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters())


trainer = lightning.Trainer(
    accelerator="cpu",
    devices=int(os.environ["WORLD_SIZE"]),
    max_steps=stamps.STEPS,
    barebones=True,
)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(1024, 64), batch_size=32))  # type: ignore[arg-type]
