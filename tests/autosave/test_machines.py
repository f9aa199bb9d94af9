"""Saving and resuming on several machines: elastic jobs, ssh and Slurm."""

import re
import subprocess
from pathlib import Path

import pytest

from support.autosave import JOBS, await_step, steps_redone, steps_taken, weights_of
from support.elastic import destroy
from support.jobs import BIN, ROOT, wait_for, write
from support.network import free_port, needs_store
from support.slurm import open_slurm
from support.ssh import open_cluster

pytestmark = [needs_store, pytest.mark.torch, pytest.mark.timeout(400)]

JOB = JOBS / "trainer_job.py"


@pytest.fixture
def machine(trainings, accel):
    """Starts one more launcher of an elastic job. Each has a home directory of its own."""
    port = free_port()

    def start(name, nodes, pause=0.15):
        conf = f"last_call_timeout=0,is_host={name == 'a'}"
        layout = ["--nnodes", nodes, "--rdzv_endpoint", f"127.0.0.1:{port}", "--rdzv_id", "job"]
        flags = [*layout, "--rdzv_backend", "c10d", "--rdzv_conf", conf, "--max_restarts", 2]
        home = {"XDG_STATE_HOME": str(Path(name).resolve())}
        with open(f"{name}.log", "w") as log:
            environment = trainings.environment(pause=pause) | home
            return accel.start("launch", "--cpu", *flags, JOB, env=environment, stderr=log)

    return start


@pytest.mark.parametrize("lost", ["a", "b"])
def test_a_lost_machine_is_replaced(trainings, machine, lost):
    wanted = trainings.undisturbed(JOB)
    launchers = {name: machine(name, 2) for name in "ab"}
    await_step(5)
    destroy(launchers.pop(lost))
    launchers["c"] = machine("a" if lost == "a" else "c", 2)
    outputs = [launcher.communicate()[0] for launcher in launchers.values()]
    assert [launcher.returncode for launcher in launchers.values()] == [0, 0]
    assert max(steps_redone(0), steps_redone(1)) <= 1
    # The ranks' store, which has their random states, is lost with the first machine. Both ranks
    # of this script draw the same numbers, though.
    assert weights_of("".join(outputs)) == wanted


def test_a_machine_that_arrives_costs_no_step(machine):
    first = machine("a", "1:2", pause=0.2)
    await_step(4)
    second = machine("b", "1:2")
    for launcher in (first, second):
        launcher.communicate()
        assert launcher.returncode == 0
    assert "the global batch changes from 4 to 8, so the training ends" in Path("a.log").read_text()
    assert steps_taken() == list(range(1, max(steps_taken()) + 1))


def test_a_slow_save_through_ssh(trainings, accel, tmp_path_factory, monkeypatch):
    train = write(
        "train.py",
        """
        import time, journal, trainer_job
        trainer = trainer_job.make_trainer()
        save = trainer._save_rng_state
        def slowly(self, directory):
            save(directory)
            if self.args.process_index == 1 and self.state.global_step % 8 and self.state.epoch < 3:
                with open(f"{directory}/large.bin", "wb", buffering=0) as file:
                    for _ in range(70):
                        file.write(bytes(1000))
                        time.sleep(0.1)
        type(trainer)._save_rng_state = slowly
        trainer.train()
        """,
    )
    with open_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        monkeypatch.setenv("PATH", f"{cluster.folder}/bin", prepend=":")
        variables = trainings.environment(pause=0.2)
        flags = [f"--env={name}={value}" for name, value in variables.items() if value]
        flags += ["--cpu", "--hosts", "node-0,node-1", "--shutdown_timeout", 1]
        login = {"through": cluster.login.enter}
        job = accel.start("launch", *flags, "--python", trainings.python, train, **login)
        await_step(1)
        job.terminate()
        stderr = job.communicate()[1]
        assert job.returncode == 143 and "killing" not in stderr
        assert f"saved step {max(steps_taken())} to " in stderr
        (job_id,) = re.findall(r"accel resume (\w+)", stderr)
        accel("resume", job_id, "--env", "PAUSE=0", **login)
    assert steps_taken() == list(range(1, 34))


def test_a_job_that_slurm_requeues(trainings, accel, tmp_path_factory):
    wanted = trainings.undisturbed(JOB)
    guide = (ROOT / "docs/guides/slurm.md").read_text()
    batch = re.search(r"```bash\n(.*?)```", guide, re.S)[1]
    write("job.sh", batch.replace("train.py", f"--cpu {JOB}"))
    environment = accel.environment(trainings.environment(pause=0.2))
    environment["PATH"] = f"{BIN}:{environment['PATH']}"
    with open_slurm(tmp_path_factory.mktemp("slurm")) as network:

        def run(command):
            words = [*network.login.enter, f"SLURM_CONF={network.slurm_conf}", *command.split()]
            return subprocess.check_output(words, env=environment, text=True)

        job = run("sbatch --parsable --output job.log job.sh").strip()
        await_step(3)
        run(f"scancel --batch --signal USR1 {job}")
        wait_for(lambda: "JobState=COMPLETED" in run(f"scontrol show job {job}"), "the end", 200)
    log = Path("job.log").read_text()
    (step,) = re.findall(r"resuming at step (\d+)", log)
    assert int(step) >= 3 and steps_taken() == list(range(1, 34))
    assert weights_of(log) == wanted
