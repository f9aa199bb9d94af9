"""Hooks that run again after a resume, and whose effects the checkpoint already holds."""

import pytest

from support.autosave import weights_of
from support.jobs import write

pytestmark = [pytest.mark.torch, pytest.mark.timeout(400)]

SHRINK = """
import journal, torch

def shrink(model, optimizer):
    optimizer.param_groups[0]["lr"] *= 0.9
    for parameter in model.parameters():
        parameter.data.mul_(0.9)
"""

LIGHTNING = """
import lightning
from lightning_job import Model, make_loaders, make_trainer

class Shrink(lightning.Callback):
    calls = 0

    def on_fit_start(self, trainer, model):
        self.calls += 1
        shrink(model, trainer.optimizers[0])
        model.net[4].bias.data.add_(self.calls)

    on_train_start = on_train_epoch_start = on_fit_start

    def state_dict(self):
        return {"calls": self.calls}

    def load_state_dict(self, state):
        self.calls = state["calls"]

lightning.seed_everything(0)
model = Model()
make_trainer(callbacks=[Shrink()]).fit(model, *make_loaders())
journal.declare(model)
"""

TRAINER = """
import transformers
from trainer_job import make_trainer

class Shrink(transformers.TrainerCallback):
    def on_train_begin(self, args, state, control, model, optimizer, **_):
        shrink(model, optimizer)

    on_epoch_begin = on_train_begin

trainer = make_trainer(load_best_model_at_end=False)
trainer.lr_scheduler = torch.optim.lr_scheduler.ExponentialLR(trainer.create_optimizer(), 0.99)
trainer.add_callback(Shrink())
trainer.train()
journal.declare(trainer.model)
"""


@pytest.mark.parametrize("text", [LIGHTNING, TRAINER], ids=["Lightning", "Trainer"])
def test_a_hook_changes_the_weights_and_the_rate_only_once(trainings, text):
    train = write("train.py", SHRINK + text)
    wanted = trainings.undisturbed(train, ranks=1)
    result = trainings.survive(train, "forward:6:0:raise forward:27:0:raise", ranks=1)
    assert result.stderr.count("resuming at step") == 2
    assert weights_of(result.stdout) == wanted
