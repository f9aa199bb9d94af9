"""Unmodified scripts for transformers' Trainer and TRL."""

import json
import os
import re
from pathlib import Path

import pytest

from support.autosave import listing, steps_redone, steps_taken, weights_of
from support.jobs import write

pytestmark = [pytest.mark.torch, pytest.mark.timeout(400)]

JOB = "trainer_job.py"
PRELUDE = "import journal, trainer_job, transformers\nfrom trainer_job import make_trainer\n"


def script(text):
    write("train.py", text)
    return write("train.py", PRELUDE + Path("train.py").read_text())


@pytest.fixture(params=["transformers 5", "transformers 4"])
def both_versions(request, trainings):
    if request.param.endswith("4"):
        trainings.python = os.environ["ACCEL_TEST_TRANSFORMERS_4_PYTHON"]


def test_kills_in_every_phase_change_nothing(trainings, both_versions):
    wanted = trainings.undisturbed(JOB)
    faults = (
        "forward:2:1:kill evaluation:4:0:kill save:8:0:kill update:10:1:kill epoch:11:1:kill "
        "save:16:1:kill forward:19:0:raise step:22:0:kill forward:23:0:kill evaluation:32:1:kill "
        "end:0:1:kill"
    )
    result = trainings.survive(JOB, faults, "--log_dir", "logs")
    assert (weights_of(result.stdout), steps_redone()) == (wanted, 0)
    assert "accel: rescued step 1 to out/checkpoint-1 in " in result.stderr
    assert "accel: resuming at step 1 from out/checkpoint-1\n" in result.stderr
    # The best checkpoint and the last are left, as without any fault.
    state = json.loads(Path("out/checkpoint-33/trainer_state.json").read_text())
    assert set(listing()) >= {Path(state["best_model_checkpoint"]).name, "checkpoint-33"}
    assert len(listing()) == 2
    evaluated = [entry["step"] for entry in state["log_history"] if "eval_loss" in entry]
    assert evaluated[:8] == list(range(4, 33, 4))
    report = json.loads(Path("logs/latest/report.json").read_text())
    events = [(each["event"], each["step"]) for each in report["checkpoints"]]
    assert events[:2] == [("rescue", 1), ("resumed", 1)] and ("script", 24) in events
    assert (report["step"], report["total_steps"]) == (33, 33)


def test_stops_save_one_step_and_skip_the_rest_of_the_script(trainings, both_versions):
    train = script("""
        trainer = make_trainer()
        try:
            trainer.train()
        finally:
            print("published")
        journal.declare(trainer.model)
    """)
    wanted = trainings.undisturbed(train)
    faults = "forward:3:1:stop evaluation:12:0:hup forward:21:1:usr1"
    ended = trainings.run(train, "--preload", faults=faults, code=143)
    assert listing() == ["_accel", "checkpoint-3"]
    assert {"optimizer.pt", "rng_state_1.pth"} < set(listing("out/checkpoint-3"))
    for code, step in [(129, 12), (138, 21)]:
        assert "published" not in ended.stdout
        ended = trainings.resume(ended, faults=faults, code=code)
        assert f"accel: saved step {step} to out/checkpoint-{step} in " in ended.stderr
        assert max(steps_taken()) == step
    assert (weights_of(trainings.resume(ended).stdout), steps_redone()) == (wanted, 0)
    assert "_accel" not in listing()


def test_trl_with_lora(trainings):
    wanted = trainings.undisturbed("trl_job.py")
    faults = "forward:2:1:kill evaluation:11:0:kill step:16:0:kill evaluation:33:1:kill"
    result = trainings.survive("trl_job.py", faults)
    assert (weights_of(result.stdout), steps_redone()) == (wanted, 0)


def test_three_ranks_round_their_sums_as_without_a_resume(trainings):
    wanted = trainings.undisturbed(JOB, ranks=3)
    result = trainings.survive(JOB, "update:1:0:kill forward:9:2:kill", ranks=3)
    assert weights_of(result.stdout) == wanted


def test_a_rescued_checkpoint_is_an_ordinary_one(trainings):
    trainings.run(JOB, faults="forward:6:0:kill", code=137)
    by_hand = script("make_trainer().train(resume_from_checkpoint=True)")
    trainings.run(by_hand, "--autosave", "off")
    assert steps_taken(rank=1) == list(range(1, 34))


def test_a_new_launch_starts_afresh_and_keeps_the_old_jobs_checkpoint(trainings):
    first = trainings.run(JOB, faults="forward:3:0:stop", code=143)
    saved = Path("out/checkpoint-3/optimizer.pt").stat().st_mtime_ns
    second = trainings.run(JOB, faults="forward:3:1:stop", code=143)
    assert steps_taken() == [1, 2, 3, 1, 2, 3]
    assert (
        "resuming at step 3" in trainings.resume(second, faults="forward:5:1:stop", code=143).stderr
    )
    assert Path("out/checkpoint-3/optimizer.pt").stat().st_mtime_ns == saved
    assert "at step 3 from out/checkpoint-3\n" in trainings.resume(first).stderr


def test_checkpoints_that_are_off_are_made_only_for_a_restart(trainings):
    off = {"save_strategy": "no", "load_best_model_at_end": False}
    stopped = trainings.run(JOB, settings=off, faults="forward:3:0:stop", code=143)
    assert "resume" not in stopped.stderr and not list(Path().glob("out/*"))
    os.remove("steps.0.log")
    trainings.survive(JOB, "forward:6:1:kill end:0:1:kill", settings=off)
    assert steps_taken() == list(range(1, 34))
    assert listing() == []


def test_a_script_that_resumes_by_itself_is_kept_from_a_half_written_checkpoint(trainings):
    train = script("""
        import os
        from transformers.trainer_utils import get_last_checkpoint
        last = get_last_checkpoint("out") if os.path.isdir("out") else None
        trainer = make_trainer(save_total_limit=1)
        trainer.train(resume_from_checkpoint=last)
        journal.declare(trainer.model)
    """)
    wanted = trainings.undisturbed(train, ranks=1)
    result = trainings.survive(train, "save:8:0:kill save:24:0:kill", ranks=1)
    assert weights_of(result.stdout) == wanted
    assert re.findall(r"resuming at step (\d+)", result.stderr) == ["16"]


@pytest.mark.parametrize("second_directory", ["out", "out2"])
def test_a_script_that_trains_twice(trainings, second_directory):
    train = script(f"""
        first = make_trainer(max_steps=6, save_steps=4, save_total_limit=1)
        first.train()
        second = make_trainer(output_dir={second_directory!r}, max_steps=20, save_total_limit=1)
        second.model.load_state_dict(first.model.state_dict())
        second.train()
        journal.declare(second.model)
    """)
    wanted = trainings.undisturbed(train)
    result = trainings.survive(train, "forward:3:1:kill forward:15:0:kill")
    assert weights_of(result.stdout) == wanted
    assert steps_taken(rank=1).count(14) == 1
    assert second_directory == "out" or steps_redone(rank=1) == 6  # Both have steps 1 to 6.


def test_a_fold_is_not_resumed_from_the_fold_before_it(trainings):
    train = script("""
        import os
        for fold in range(2):
            if os.path.exists(f"done{fold}"):
                continue
            trainer = make_trainer(max_steps=4)
            trainer.train_dataset = trainer.train_dataset[40 * fold :][:40]
            journal.at("fold", fold)
            trainer.train()
            open(f"done{fold}", "w").close()
        journal.declare(trainer.model)
    """)
    wanted = trainings.undisturbed(train)
    result = trainings.survive(train, "fold:1:0:kill")
    assert weights_of(result.stdout) == wanted
    assert "starts afresh and not from " in result.stderr


def test_an_output_directory_that_changes_with_each_start(trainings):
    train = script("""
        import os
        trainer = make_trainer(output_dir="run-" + os.environ["TORCHELASTIC_RESTART_COUNT"])
        trainer.train()
    """)
    assert "from run-0/checkpoint-5" in trainings.survive(train, "forward:6:0:kill").stderr
    assert steps_redone() == 0 and not list(Path().glob("run-*/_accel"))


@pytest.mark.parametrize("length", [{}, {"max_steps": 30}])
def test_fewer_ranks_go_on_at_the_same_place_in_the_data(trainings, length):
    train = script(f"""
        import os
        trainer = make_trainer(num_train_epochs=2, **{length})
        rows = {{tuple(row.tolist()): index for index, row in enumerate(trainer.train_dataset)}}
        step = trainer.training_step
        trainer.data_collator = lambda batch: {{
            "input_ids": trainer_job.torch.stack(batch), "labels": trainer_job.torch.stack(batch)
        }}
        def note(model, inputs, *rest):
            with open("samples.log", "a") as file:
                print(*(rows[tuple(row.tolist())] for row in inputs["input_ids"]), file=file)
            return step(model, inputs, *rest)
        trainer.training_step = note
        trainer.train()
    """)
    ended = trainings.run(train, faults="forward:5:0:stop", code=143)
    ended = trainings.resume(ended, "--num_processes", 1, faults="forward:19:0:stop", code=143)
    assert "; the global batch changes from 8 to 4" in ended.stderr
    trainings.resume(ended)
    samples = list(map(int, Path("samples.log").read_text().split()))
    assert sorted(samples[:84]) == list(range(84))
    # 5 steps of 8 samples, 11 more to end the first epoch, and 21 in the second.
    assert steps_taken() == list(range(1, (length.get("max_steps") or 37) + 1))
    assert len(set(samples[84:])) == len(samples[84:])


def test_early_stopping_keeps_its_count(trainings):
    train = script("""
        trainer = make_trainer(metric_for_best_model="loss", greater_is_better=True)
        trainer.add_callback(transformers.EarlyStoppingCallback(3, early_stopping_threshold=100))
        trainer.train()
        journal.declare(trainer.model)
    """)
    wanted = trainings.undisturbed(train)
    result = trainings.survive(train, "forward:10:1:kill evaluation:16:0:kill")
    assert (weights_of(result.stdout), steps_taken()) == (wanted, list(range(1, 17)))


def test_a_script_that_stops_itself_on_a_signal_has_not_finished(trainings):
    train = script("""
        import signal
        class OnSignal(transformers.TrainerCallback):
            def on_step_end(self, args, state, control, **_):
                if signals:
                    control.should_save = control.should_training_stop = True
        signals = []
        signal.signal(signal.SIGTERM, lambda *_: signals.append(1))
        trainer = make_trainer()
        trainer.add_callback(OnSignal())
        trainer.train()
        print("the script's own ending")
    """)
    ended = trainings.run(train, faults="forward:5:0:stop", code=143)
    assert "the script's own ending" in ended.stdout and max(steps_taken()) == 6
    trainings.resume(ended)
    assert steps_taken() == list(range(1, 34))


def test_a_finished_training_returns_its_loss_and_a_new_rate_is_named(trainings):
    train = script("""
        import sys
        trainer = make_trainer(max_steps=8, learning_rate=float(sys.argv[1]))
        print(f"loss {trainer.train().training_loss:.3f}.", flush=True)
        trainer.accelerator.wait_for_everyone()
        journal.at("end", 0)
    """)
    ended = trainings.run(train, ranks=1, arguments=[0.01], faults="forward:2:0:stop", code=143)
    (job,) = re.findall(r"accel resume (\w+)", ended.stderr)
    result = trainings.survive(train, "end:0:0:kill", "--resume", job, ranks=1, arguments=[0.5])
    assert "the learning rate stays that of the checkpoint, and 0.5 is not used" in result.stderr
    first, second = re.findall(r"loss (\S+)\.\n", result.stdout)
    assert first == second != "0.000"


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ('sys.modules["transformers"].__version__ = "9.0.0"', "trainings of transformers 9.0.0"),
        ("trainer.args.sync_ref_model = True", "this training, because no checkpoint holds"),
    ],
)
def test_what_cannot_be_resumed_is_left_alone(trainings, change, warning):
    train = script(f"""
        import sys
        trainer = make_trainer()
        {change}
        trainer.train()
    """)
    result = trainings.run(train, faults="forward:3:0:stop", code=143)
    assert result.stderr.count(f"does not save or resume {warning}") == 1
    assert not list(Path().glob("out/*"))
