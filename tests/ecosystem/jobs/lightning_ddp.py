"""Fits with Lightning's DDP strategy, which must join accel's ranks and start none of its own."""

import lightning
import torch
from verdict import declare, loss_of, regression


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch):
        return torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


model = Model()
before = loss_of(model.layer)
trainer = lightning.Trainer(
    accelerator="cpu", devices=2, strategy="ddp", max_epochs=2, barebones=True
)
trainer.fit(model, torch.utils.data.DataLoader(regression(), batch_size=16))
assert trainer.strategy.cluster_environment.creates_processes_externally
assert (trainer.world_size, trainer.global_step) == (2, 2 * 256 // (16 * 2))
declare(model, before, loss_of(model.layer))
