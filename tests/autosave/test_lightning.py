"""Unmodified Lightning scripts."""

import re
from pathlib import Path

import pytest

from support.autosave import steps_redone, steps_taken, weights_of
from support.jobs import write

pytestmark = [pytest.mark.torch, pytest.mark.timeout(400)]

JOB = "lightning_job.py"
PRELUDE = """
import journal, lightning, torch
from lightning_job import Model, make_loaders, make_trainer
lightning.seed_everything(0)
"""


def script(text):
    write("train.py", text)
    return write("train.py", PRELUDE + Path("train.py").read_text())


def checkpoints():
    return sorted(str(path) for path in Path().rglob("*.ckpt"))


def test_kills_in_every_phase_change_nothing(trainings):
    wanted = trainings.undisturbed(JOB)
    faults = (
        "forward:2:1:kill update:4:0:kill evaluation:11:0:kill epoch:22:1:kill forward:23:0:kill "
        "save:33:0:kill end:0:1:kill"
    )
    result = trainings.survive(JOB, faults)
    assert (weights_of(result.stdout), steps_redone()) == (wanted, 0)
    best, last = checkpoints()
    assert re.fullmatch(r"lightning_logs/version_0/checkpoints/epoch=\d-step=\d+\.ckpt", best)
    assert last.endswith("/last.ckpt") and not Path("_accel").exists()


@pytest.mark.parametrize(
    ("ranks", "settings"), [(2, {"val_check_interval": 6}), (1, {"max_steps": 25})]
)
def test_stops_and_resumes(trainings, ranks, settings):
    wanted = trainings.undisturbed(JOB, ranks=ranks, settings=settings)
    evaluation = 14 if ranks == 2 else 21
    faults = f"forward:5:0:stop evaluation:{evaluation}:0:usr1"
    ended = trainings.run(JOB, ranks=ranks, settings=settings, faults=faults, code=143)
    assert "accel: saved step 5 to lightning_logs/version_0/checkpoints/accel-" in ended.stderr
    ended = trainings.resume(ended, faults=faults, code=138)
    assert f"to continue from step {evaluation}, " in ended.stderr and "weights" not in ended.stdout
    assert (weights_of(trainings.resume(ended).stdout), steps_redone()) == (wanted, 0)


def test_sigterm_to_one_rank_during_the_sanity_check_does_not_hang(trainings):
    result = trainings.survive(JOB, "evaluation:0:1:term", settings={"max_epochs": 1})
    assert "was killed by SIGTERM" in result.stderr and steps_taken() == list(range(1, 12))


def test_two_optimizers_a_stream_and_two_fits(trainings):
    train = script("""
        class Stream(torch.utils.data.IterableDataset):
            def __iter__(self):
                order = torch.randperm(40, generator=torch.Generator().manual_seed(rank))
                return ((torch.full((8,), i / 40), torch.ones(1)) for i in order)

        class Manual(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.automatic_optimization = False
                self.a, self.b = torch.nn.Linear(8, 8), torch.nn.Linear(8, 1)

            def training_step(self, batch, index):
                if index % 2 == 1:
                    journal.at("forward", self.global_step + 100 * fit)
                hidden = torch.nn.functional.dropout(self.a(batch[0]))
                self.manual_backward((self.b(hidden) - batch[1]).square().mean())
                if index % 2 == 1:
                    for optimizer in self.optimizers():
                        optimizer.step()
                        optimizer.zero_grad()
                    journal.at("step", self.global_step + 100 * fit)

            def configure_optimizers(self):
                return [torch.optim.Adam(part.parameters()) for part in (self.a, self.b)]

        model = Manual()
        for fit in range(2):
            trainer = make_trainer(max_epochs=2, accumulate_grad_batches=1, callbacks=[])
            rank = trainer.global_rank
            trainer.fit(model, torch.utils.data.DataLoader(Stream(), batch_size=4))
        journal.declare(model)
    """)
    wanted = trainings.undisturbed(train)
    result = trainings.survive(train, "forward:6:0:kill forward:18:1:kill forward:114:0:kill")
    assert (weights_of(result.stdout), steps_redone()) == (wanted, 0)


def test_fewer_ranks_go_on_at_the_same_place_in_the_data(trainings):
    train = script("""
        class Noting(Model):
            def training_step(self, batch, index):
                with open("samples.log", "a") as file:
                    print(*batch[2].tolist(), file=file)
                return super().training_step(batch, index)

        columns = torch.randn(96, 8), torch.ones(96, 1), torch.arange(96)
        data = torch.utils.data.TensorDataset(*columns)
        loader = torch.utils.data.DataLoader(data, batch_size=4, shuffle=True)
        make_trainer(max_epochs=1).fit(Noting(), loader, make_loaders()[1])
    """)
    ended = trainings.run(train, ranks=3, faults="forward:2:0:stop", code=143)
    assert "from 24 to 16" in trainings.resume(ended, "--num_processes", 2).stderr
    assert sorted(map(int, Path("samples.log").read_text().split())) == list(range(96))


def test_weights_that_are_swapped_for_a_validation_are_not_saved(trainings):
    train = script("""
        class Swapping(Model):
            def on_validation_start(self):
                for parameter in self.parameters():
                    parameter.data.neg_()

            on_validation_end = on_validation_start

        model = Swapping()
        make_trainer().fit(model, *make_loaders())
        journal.declare(model)
    """)
    wanted = trainings.undisturbed(train)
    ended = trainings.run(train, faults="evaluation:11:0:stop", code=143)
    failed = trainings.resume(ended, faults="evaluation:22:1:kill", code=137)
    assert "step 22 was not rescued: its weights were being changed" in failed.stderr
    assert weights_of(trainings.resume(failed).stdout) == wanted
    assert steps_taken()[:12] == list(range(1, 13))


OWN_STOP = """
    import signal

    class OnSignal(lightning.Callback):
        def on_train_batch_end(self, trainer, *_):
            trainer.should_stop |= bool(signals)

    signals = []
    signal.signal(signal.SIGTERM, lambda *_: signals.append(1))
    model = Model()
    make_trainer(callbacks=[OnSignal()], accumulate_grad_batches=1).fit(model, *make_loaders())
"""


def test_a_script_that_stops_itself_on_a_signal_has_not_finished(trainings):
    trainings.resume(trainings.run(script(OWN_STOP), faults="forward:5:0:stop", code=143))
    assert steps_taken() == list(range(1, 64))


def test_a_pruned_model_is_not_resumed_without_its_masks(trainings):
    train = script("""
        model = Model()
        pruning = lightning.pytorch.callbacks.ModelPruning("l1_unstructured", amount=0.3)
        trainer = make_trainer(callbacks=[pruning], max_epochs=2)
        trainer.fit(model, *make_loaders())
        journal.declare(model)
    """)
    wanted = trainings.undisturbed(train, ranks=1)
    result = trainings.survive(train, "forward:15:0:kill", ranks=1)
    assert "because Lightning cannot restore the masks of ModelPruning" in result.stderr
    assert weights_of(result.stdout) == wanted
