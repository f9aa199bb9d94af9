"""A job fails if Lightning or transformers takes each rank for the whole job, and only then."""

import os
from pathlib import Path

import pytest

from support.jobs import gpus, report_of, write

pytestmark = [pytest.mark.torch, pytest.mark.timeout(900)]

CPU = ["--cpu", "--num_processes", 2]
LIGHTNING = """
import os, torch, {package} as L
class Net(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.lr = torch.nn.Linear(1, 1), 0.1
    def configure_optimizers(self): return torch.optim.SGD(self.parameters(), self.lr)
    def training_step(self, batch, index):
        open("trained" + os.environ["RANK"], "w").close()
        return self.layer(batch).sum()
    def test_step(self, batch, index): pass
data = torch.utils.data.DataLoader(torch.ones(8, 1))
def trainer(**options): return L.Trainer(accelerator="cpu", max_epochs=1, logger=False, **options)
"""


def launch(accel, script, *flags, **options):
    python = os.environ["ACCEL_TEST_ECOSYSTEM_PYTHON"]
    return accel("launch", "--python", python, *flags, write("t.py", script), **options)


@pytest.mark.parametrize(
    "package", ["lightning", pytest.param("pytorch_lightning", marks=pytest.mark.ecosystem)]
)
def test_lightning_on_its_default_devices_fails(accel, package):
    script = LIGHTNING.format(package=package) + "trainer().fit(Net(), data)"
    report = report_of(launch(accel, script, *CPU, code=1))
    assert "unconnected copies" in report and 'Trainer(devices=2, strategy="ddp")' in report
    assert not Path("trained1").exists()


def test_lightning_may_use_one_device_before_and_after_ddp(accel):
    script = """
from lightning.pytorch.tuner import Tuner
trainer(devices=1).test(Net(), data)
Tuner(trainer(devices=1)).lr_find(Net(), data, num_training=4, update_attr=False)
trainer(devices=2, strategy="ddp").fit(Net(), data)
torch.distributed.destroy_process_group()
trainer(devices=1, enable_checkpointing=False).fit(Net(), data)
print("done")
"""
    result = launch(accel, LIGHTNING.format(package="lightning") + script, *CPU)
    assert result.stdout.count("done") == 2


@pytest.mark.ecosystem
@pytest.mark.parametrize(
    ("package", "call"),
    [("lightning", "launch()"), ("lightning_fabric", "setup(net, torch.optim.SGD([net.bias]))")],
)
def test_fabric_on_its_default_devices_fails(accel, package, call):
    script = f"import torch, {package} as L; net = torch.nn.Linear(1, 1); L.Fabric().{call}"
    assert 'Fabric(devices=2, strategy="ddp")' in report_of(launch(accel, script, *CPU, code=1))


@pytest.mark.ecosystem
def test_fabric_on_two_devices_runs(accel):
    script = "import lightning as L; f = L.Fabric(devices=2); f.launch(); f.barrier()"
    launch(accel, script + "; import torch; torch.distributed.destroy_process_group()", *CPU)


TRANSFORMERS = """
import torch
from accelerate import PartialState
from transformers import Trainer, TrainingArguments
PartialState()  # accelerate's logging asks for this.
trainer = Trainer(torch.nn.Linear(1, 1), TrainingArguments("out", report_to=[]))
print("processes:", trainer.accelerator.num_processes)
"""


@pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="torch may see this GPU")
def test_a_transformers_trainer_fails_without_its_gpus_and_runs_with_the_fix(accel):
    assert "pass --cpu" in report_of(launch(accel, TRANSFORMERS, env=gpus(2), code=1))
    assert launch(accel, TRANSFORMERS, *CPU, env=gpus(2)).stdout.count("processes: 2") == 2
