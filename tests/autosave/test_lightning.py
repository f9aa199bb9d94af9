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
    faults = "forward:6:0:kill step:12:1:kill forward:18:1:kill forward:114:0:kill"
    result = trainings.survive(train, faults)
    assert "were lost" not in result.stderr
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


def test_loaders_that_are_made_anew_and_a_noisy_stream(trainings):
    train = script("""
        class Stream(torch.utils.data.IterableDataset):
            def __init__(self, rows):
                self.rows = rows

            def __iter__(self):
                return ((row + torch.randn(8), torch.ones(1)) for row in self.rows)

        class Reloading(Model):
            def train_dataloader(self):
                rows = torch.randn(32, 8) + self.current_epoch
                return torch.utils.data.DataLoader(Stream(rows), batch_size=4)

            val_dataloader = train_dataloader

        model = Reloading()
        make_trainer(max_epochs=5, reload_dataloaders_every_n_epochs=2).fit(model)
        journal.declare(model)
    """)
    wanted = trainings.undisturbed(train, ranks=1)
    faults = "forward:7:0:raise forward:11:0:raise evaluation:12:0:raise forward:17:0:raise"
    result = trainings.survive(train, faults, ranks=1)
    assert (weights_of(result.stdout), steps_redone()) == (wanted, 0)


def test_the_figures_of_an_epoch_cover_its_batches_from_before_a_resume(trainings):
    train = script("""
        class Logging(Model):
            def training_step(self, batch, index):
                loss = super().training_step(batch, index)
                self.log("mean", loss, on_epoch=True, sync_dist=True)
                self.log("most", loss, on_step=False, on_epoch=True, reduce_fx="max")
                return loss

            def on_train_epoch_end(self):
                figures = [self.trainer.callback_metrics[name].item() for name in ("mean", "most")]
                with open(f"figures.{self.global_rank}.log", "a") as file:
                    print(*figures, file=file)

        make_trainer().fit(Logging(), *make_loaders())
    """)

    def take_figures():
        logs = sorted(Path().glob("figures.*.log"))
        figures = [log.read_text().splitlines() for log in logs]
        for log in logs:
            log.unlink()
        return figures

    trainings.run(train, "--autosave", "off")
    wanted = take_figures()
    faults = "forward:3:0:stop forward:6:0:stop evaluation:22:0:stop"
    ended = trainings.run(train, faults=faults, code=143)
    for code in (143, 143, 0):
        ended = trainings.resume(ended, faults=faults, code=code)
    assert take_figures() == wanted and list(map(len, wanted)) == [3, 3]


def test_the_command_line_of_lightning_resumes_without_a_logger(trainings):
    train = script("""
        from lightning.pytorch.cli import LightningCLI
        settings = {"logger": False, "max_epochs": 1, "accelerator": "cpu", "devices": 1}
        cli = LightningCLI(Model, trainer_defaults=settings, run=False)
        cli.trainer.fit(cli.model, *make_loaders())
    """)
    ended = trainings.run(train, ranks=1, faults="forward:5:0:stop", code=143)
    assert "expected" in trainings.run(train, ranks=1, code=1).stderr  # A new launch is refused.
    trainings.resume(ended)
    assert steps_taken() == list(range(1, 43))


def test_a_rescue_holds_nothing_of_the_hooks_that_a_resume_runs_again(trainings):
    train = script("""
        class Stepping(Model):
            def on_train_epoch_end(self):
                self.lr_schedulers().step()
                journal.at("epoch", self.global_step)

            def configure_optimizers(self):
                optimizer = torch.optim.Adam(self.parameters(), 1e-2)
                return [optimizer], [torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 9)]

        model = Stepping()
        averaging = lightning.pytorch.callbacks.StochasticWeightAveraging(1e-2, 3)
        trainer = make_trainer(max_epochs=5, callbacks=[averaging], enable_checkpointing=False)
        trainer.fit(model, *make_loaders())
        journal.declare(model)
    """)
    wanted = trainings.undisturbed(train, ranks=1)
    faults = "epoch:21:0:raise forward:43:0:raise forward:64:0:raise"
    result = trainings.survive(train, faults, ranks=1)
    assert re.findall(r"rescued step (\d+)", result.stderr) == ["21", "42", "63"]
    assert weights_of(result.stdout) == wanted


def test_the_checkpoint_of_a_resume_is_rotated_like_any_other(trainings):
    train = script("""
        newest = lightning.pytorch.callbacks.ModelCheckpoint("out", every_n_train_steps=10)
        make_trainer(max_epochs=1, callbacks=[newest]).fit(Model(), *make_loaders())
    """)
    result = trainings.survive(train, "forward:12:0:kill", ranks=1)
    assert "resuming at step 10" in result.stderr
    assert [each.name for each in Path("out").iterdir()] == ["epoch=0-step=20.ckpt"]
