"""A job with Lightning's Trainer. planted.py describes its argument."""

import lightning
import planted
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from planted import KIND, RANK


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = planted.Model()

    def training_step(self, batch):
        loss = self.model(**batch)["loss"]
        self.log("loss", loss)
        return loss

    def on_train_batch_end(self, *_):
        planted.note_step()

    def on_save_checkpoint(self, _):
        planted.write_to_slow_disk()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


class Logger(CSVLogger):
    def log_metrics(self, *_, **__):
        if KIND == "slow_logging" and RANK == 0:
            planted.upload_metrics()


trainer = lightning.Trainer(
    accelerator="cpu",
    devices=2,
    strategy="ddp",
    max_steps=20_000,
    logger=Logger("logs"),
    log_every_n_steps=1,
    callbacks=[ModelCheckpoint(every_n_train_steps=15 if KIND == "slow_save" else 10_000)],
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(Module(), planted.loader())
