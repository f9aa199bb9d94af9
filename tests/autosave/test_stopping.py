"""What is the same for all frameworks: signals, timeouts, failed saves and `accel resume`."""

import json
import os
import re
import signal
from pathlib import Path

import pytest

from support.autosave import await_step, listing, steps_redone, steps_taken
from support.jobs import write
from support.live import status_when
from support.records import job_ids

pytestmark = [pytest.mark.torch, pytest.mark.timeout(400)]

LOOP = """
import os, signal, sys, time, journal, torch, torch.distributed as dist
from accel_launch import Checkpointer
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.Adam(model.parameters())
extra = {{}}
{before}
checkpointer = Checkpointer("out", model=model, optimizer=optimizer, extra=extra)
for _, step in checkpointer.enumerate(range(1, 41)):
    journal.at("forward", step)
    model(torch.ones(4)).sum().backward()
    {each_step}
    optimizer.step()
    journal.at("step", step)
print("the rest of the script")
"""


def loop(before="", each_step="pass"):
    return write("train.py", LOOP.format(before=before, each_step=each_step))


def test_accel_stop_and_the_status(trainings, accel):
    job = trainings.start(loop(), "--autosave", 0.3, pause=0.2)
    status = status_when(accel, job.pid, lambda now: now["checkpoint"] and now["step"])
    assert status["checkpoint"]["path"] == os.path.abspath(
        f"out/step-{status['checkpoint']['step']}"
    )
    accel("stop", status["id"])
    assert "the rest of the script" not in job.communicate()[0]
    last = max(steps_taken())
    assert listing() == ["_accel", f"step-{last}"]
    shown = accel("status", status["id"]).stdout
    assert f"\nstep {last}   " in shown and f"Z saved step {last} to out/step-{last} in " in shown


def test_ctrl_c_saves_nothing(trainings):
    result = trainings.run(loop(), faults="step:5:0:interrupt", pause=0.05, code=130)
    assert "KeyboardInterrupt" in result.stderr and not Path("out").exists()


def test_autosave_off_saves_nothing(trainings):
    trainings.run(loop(), "--autosave", "off", faults="forward:5:0:stop", code=143)
    assert not Path("out").exists()


HANDLER = """
def handle(*_):
    print("handled with", sorted(os.listdir("out")), flush=True)
    {}
signal.signal(signal.SIGTERM, handle)
"""


@pytest.mark.parametrize(
    ("reaction", "last"), [("sys.exit(0)", 5), ("pass", 6), ("extra['stop'] = True", 5)]
)
def test_the_scripts_handler_runs_once_after_the_save(trainings, reaction, last):
    train = loop(HANDLER.format(reaction), each_step="if extra: break")
    result = trainings.run(train, faults="forward:5:0:stop", code=143)
    assert result.stdout.count("handled with ['_accel', 'step-5']") == 2
    stops_itself = "extra" in reaction
    assert max(steps_taken()) == last
    assert ("the rest of the script" in result.stdout) == stops_itself


def test_sigusr1_belongs_to_a_script_that_handles_it(trainings):
    train = loop("signal.signal(signal.SIGUSR1, lambda *_: print('handled', flush=True))")
    result = trainings.run(train, faults="forward:5:0:usr1")
    assert result.stdout.count("handled") == 2 and "saved" not in result.stderr


def test_a_forked_child_still_dies_of_sigterm(trainings):
    train = loop(
        "import multiprocessing\nfork = multiprocessing.get_context('fork')",
        "if step == 3: c = fork.Process(target=time.sleep, args=[99]); c.start(); "
        "time.sleep(0.5); c.terminate(); c.join(); assert c.exitcode == -15",
    )
    trainings.run(train)


def test_a_scheduler_signals_every_process(trainings, accel):
    job = trainings.start(loop(), pause=0.1)
    await_step(3)
    for process in accel.survivors():
        process.send_signal(signal.SIGTERM)
    stderr = job.communicate()[1]
    assert job.returncode == 143
    assert re.findall(r"saved step (\d+)", stderr) == [str(max(steps_taken()))]


SLOW_DISK = """
from torch.distributed.checkpoint import filesystem
write = filesystem._write_item
def slowly(*arguments, **options):
    time.sleep(1 if dist.get_rank() == 0 else 0)
    return write(*arguments, **options)
filesystem._write_item = slowly
"""


def test_the_shutdown_timeout_does_not_cut_a_save(trainings):
    train = loop(SLOW_DISK)
    result = trainings.run(train, "--shutdown_timeout", 1.5, faults="forward:5:0:stop", code=143)
    assert "waiting past --shutdown_timeout" in result.stderr
    assert "saved step 5 to out/step-5" in result.stderr


@pytest.mark.parametrize(
    ("flags", "faults", "code"),
    [
        (["--hang_timeout", 3], "forward:5:1:hang", 124),
        (["--shutdown_timeout", 2], "forward:5:0:stop forward:5:1:hang", 143),
    ],
)
def test_ranks_that_are_stuck_are_rescued(trainings, flags, faults, code):
    result = trainings.run(loop(), *flags, faults=faults, code=code)
    assert "rescued step 4 to out/step-4" in result.stderr
    assert "killing" not in result.stderr


def test_weights_that_are_not_finite_are_not_rescued(trainings):
    train = loop(each_step="model.module.bias.grad /= step - 3")
    result = trainings.run(train, faults="forward:5:1:kill", code=137)
    assert "step 4 was not rescued: the weights or the optimizer's state are not" in result.stderr
    assert not list(Path().glob("out/step*"))


def test_a_half_finished_update_is_not_rescued(trainings):
    train = loop(each_step="optimizer.step(); journal.at('update', step); dist.barrier()")
    result = trainings.run(train, faults="update:5:1:kill", code=137)
    assert "rescued step" not in result.stderr and not list(Path().glob("out/step*"))


def test_a_full_disk_keeps_the_last_checkpoint(trainings):
    limit = "resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))"
    train = loop("import resource", f"if step == 7 and os.environ['FAULTS']: {limit}")
    first = trainings.run(train, faults="forward:5:0:stop", code=143)
    flags = ["--autosave", 0.5]
    failed = trainings.resume(first, *flags, faults="forward:20:0:stop", pause=0.1, code=1)
    assert ", and the training goes on: " in failed.stderr
    assert "accel could not save step 20: " in failed.stderr
    assert "File too large" in failed.stderr and listing() == ["_accel", "step-5"]
    assert "resuming at step 5" in trainings.resume(failed).stderr


def test_a_damaged_checkpoint_is_not_loaded(trainings):
    ended = trainings.run(loop(), faults="forward:5:0:stop", code=143)
    os.truncate("out/step-5/__0_0.distcp", 100)
    assert "out/step-5 is missing or has been changed" in trainings.resume(ended).stderr
    assert steps_taken() == [*range(1, 6), *range(1, 41)]


def test_restarts_stop_when_they_get_nowhere(trainings):
    train = loop(each_step="assert step != 7, 'a bad batch'")
    result = trainings.run(train, "--preload", "--max_restarts", 20, code=1)
    assert re.findall(r"restart (\d+) of 20", result.stderr) == ["1", "2", "3"]
    assert (
        "the last 3 restarts failed in this same way without reaching a new step" in result.stderr
    )
    assert "to continue from step 6, run: accel resume" in result.stderr
    assert steps_redone() == 0


def test_steps_that_were_redone_are_not_productive(trainings):
    def productive_seconds(*flags):
        trainings.survive(loop(), "forward:39:1:raise", "--log_dir", "logs", *flags, pause=0.1)
        os.remove("forward:39:1:raise.log")
        report = json.loads(Path("logs/latest/report.json").read_text())
        return report["productive"] * report["total_seconds"], report["attempts"][-1]["seconds"]

    productive, last_attempt = productive_seconds("--autosave", "off")
    assert productive <= last_attempt
    productive, last_attempt = productive_seconds()
    assert productive > last_attempt


def test_what_cannot_be_resumed_is_refused(trainings, accel):
    assert "no record of a job 'abc'" in accel("resume", "abc", code=2).stderr
    job = trainings.start(loop(), pause=0.1, arguments=["--hf_token", "hf_" + "x" * 30])
    await_step(2)
    (first,) = job_ids()
    assert "is still running" in accel("resume", first, code=2).stderr
    accel("stop", first)
    job.communicate()
    assert f"add --resume {first} to accel's flags" in accel("resume", first, code=2).stderr
    assert "resuming at step" in trainings.run("train.py", "--resume", first).stderr
    assert f"which resumed job {first}, has finished" in (
        trainings.run("train.py", "--resume", first, code=2).stderr
    )


def test_resume_repeats_the_flags_and_arguments_from_any_directory(trainings, accel, monkeypatch):
    arguments = ["a b", "$HOME; é", "--", "-x", ""]
    train = loop("print(os.environ['OWN'], sys.argv[1:], flush=True)")
    flags = ["--env", "OWN=x=y z", "-t", "3"]
    ended = trainings.run(train, *flags, arguments=arguments, faults="forward:5:0:stop", code=143)
    monkeypatch.chdir("out")
    assert f"[default1]:x=y z {arguments}" in trainings.resume(ended).stdout
