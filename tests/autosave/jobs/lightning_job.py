"""A Lightning script that neither saves on a stop nor resumes, with much that makes both hard.

It has dropout, BatchNorm, random noise in its data, accumulation, two schedulers, validation and a
best checkpoint. Its one argument is JSON for the Trainer.
"""

import json
import os
import sys

import journal
import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Noisy(TensorDataset):
    def __getitem__(self, index):
        inputs, target = super().__getitem__(index)
        return inputs + 0.1 * torch.randn(8), target


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(
            nn.Linear(8, 32), nn.BatchNorm1d(32), nn.Dropout(0.2), nn.ReLU(), nn.Linear(32, 1)
        )
        self.noted = 0

    def loss(self, batch):
        return (self.net(batch[0]) - batch[1]).square().mean()

    def on_train_epoch_start(self):
        self.losses, self.noted = [], self.global_step
        self.shift = torch.randn(())
        self.trainer.optimizers[0].param_groups[0]["lr"] *= 0.9

    def training_step(self, batch, index):
        loss = self.loss((batch[0] + self.shift, batch[1]))
        self.losses.append(loss.detach())
        journal.at("forward", self.global_step + 1)
        return loss

    def on_before_optimizer_step(self, optimizer):
        journal.at("update", self.global_step + 1)

    def on_train_batch_end(self, *_):
        if self.global_step > self.noted:
            self.noted = self.global_step
            journal.at("step", self.global_step)

    def validation_step(self, batch, index):
        journal.at("evaluation", self.global_step)
        self.log("val_loss", self.loss(batch), sync_dist=True)

    def on_train_epoch_end(self):
        journal.at("epoch", self.global_step)
        self.print("mean loss", float(torch.stack(self.losses).mean()))

    def on_save_checkpoint(self, checkpoint):
        journal.at("save", self.global_step)

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), 1e-2)
        decay = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.99)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", 0.9, patience=0)
        return [optimizer], [
            {"scheduler": decay, "interval": "step"},
            {"scheduler": plateau, "monitor": "val_loss"},
        ]


def make_trainer(**settings):
    usual = {
        "accelerator": "cpu",
        "devices": int(os.environ.get("LOCAL_WORLD_SIZE", 1)),
        "num_nodes": int(os.environ.get("GROUP_WORLD_SIZE", 1)),
        "max_epochs": 3,
        "accumulate_grad_batches": 2,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "callbacks": [ModelCheckpoint(monitor="val_loss", save_last=True)],
    }
    return lightning.Trainer(**usual | settings)


def make_loaders():
    inputs = torch.randn(168, 8)
    data = Noisy(inputs, inputs.sum(1, keepdim=True))
    validation = TensorDataset(*(each[:32] for each in data.tensors))
    return DataLoader(data, batch_size=4, shuffle=True), DataLoader(validation, batch_size=4)


if __name__ == "__main__":
    journal.introduce()
    lightning.seed_everything(0)
    model = Model()
    trainer = make_trainer(**json.loads(sys.argv[1] if sys.argv[1:] else "{}"))
    trainer.fit(model, *make_loaders())
    journal.at("end", 0)
    trainer.strategy.barrier()
    journal.declare(model)
