"""Scripts that unfreeze layers, and add them to the optimizer, while they train."""

import re

import pytest

from support.autosave import weights_of
from support.jobs import write

pytestmark = [pytest.mark.torch, pytest.mark.timeout(400)]

LIGHTNING = """
import journal, lightning, torch
from lightning.pytorch.callbacks import BackboneFinetuning
from lightning_job import Model, make_loaders, make_trainer

class Tuned(Model):
    def __init__(self):
        super().__init__()
        self.backbone = self.net[:3]
        self.net[2].eval()

    def on_train_epoch_start(self):
        super().on_train_epoch_start()
        if self.current_epoch == 1:
            self.net[2].train()
        if self.current_epoch == 2:
            self.optimizers().add_param_group({"params": self.net[4].bias})

    def configure_optimizers(self):
        return torch.optim.Adam([self.net[4].weight], 1e-2)

lightning.seed_everything(0)
model = Tuned()
unfreezing = BackboneFinetuning(1, lambda epoch: 1.5, train_bn=False)
trainer = make_trainer(callbacks=[unfreezing], max_epochs=4, enable_checkpointing=False)
trainer.fit(model, *make_loaders())
journal.declare(model)
"""

TRAINER = """
import journal, torch, transformers
from trainer_job import make_trainer

class Unfreeze(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, optimizer, **_):
        if state.global_step == 25:
            layers.requires_grad_(True)
            optimizer.add_param_group({"params": layers.parameters()})

trainer = make_trainer(load_best_model_at_end=False)
layers = trainer.model.bert.encoder.requires_grad_(False)
trainer.lr_scheduler = torch.optim.lr_scheduler.ExponentialLR(trainer.create_optimizer(), 0.99)
trainer.add_callback(Unfreeze())
trainer.train()
journal.declare(trainer.model)
"""

LOOP = """
import journal, torch
from accel_launch import Checkpointer

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 4).requires_grad_(False), torch.nn.Linear(4, 1))
optimizer = torch.optim.Adam(model[1].parameters())
checkpointer = Checkpointer("out", model=model, optimizer=optimizer)
for epoch in checkpointer.epochs(4):
    if epoch == 1:
        optimizer.add_param_group({"params": model[0].requires_grad_().parameters(), "lr": 0.1})
    for _ in checkpointer.enumerate(range(21)):
        journal.at("forward", checkpointer.step + 1)
        optimizer.zero_grad()
        model(torch.randn(4)).square().backward()
        optimizer.step()
journal.declare(model)
"""


@pytest.mark.parametrize("text", [LIGHTNING, TRAINER, LOOP], ids=["Lightning", "Trainer", "loop"])
def test_unfrozen_layers_go_on_training(trainings, text):
    train = write("train.py", text)
    wanted = trainings.undisturbed(train, ranks=1)
    # Steps 22 and 43 are the first of an epoch whose start has added a group.
    steps = [22, 30, 43, 46, 50]
    faults = " ".join(f"forward:{step}:0:raise" for step in steps)
    result = trainings.survive(train, faults, ranks=1)
    assert re.findall(r"resuming at step (\d+)", result.stderr) == [str(n - 1) for n in steps]
    assert weights_of(result.stdout) == wanted
