import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.jobs import ACCEL, BIN, MISBEHAVE, ROOT, TEST_BIN, gpus, ranks_ready, wait_for, write
from support.live import status_of
from support.network import (
    FORKED,
    NAMESPACES,
    WHERE,
    built,
    finish,
    needs_store,
    tool,
)
from support.slurm import open_slurm
from support.terminal import Terminal

pytestmark = needs_store


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    """The words that run a command where Slurm's clients find a controller and two nodes."""
    with open_slurm(tmp_path_factory.mktemp("slurm")) as network:
        conf = f"SLURM_CONF={network.slurm_conf}"
        yield lambda *command: [*network.login.enter, conf, *map(str, command)]


def layout_of(stdout):
    names = ["RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK"]
    ranks = map(json.loads, stdout.splitlines())
    return sorted((*(int(rank[name]) for name in names), rank["host"]) for rank in ranks)


def test_a_task_for_each_node(accel, slurm):
    result = accel("launch", "--cpu", "--nproc_per_node", 2, *WHERE, through=slurm("srun", "-N2"))
    assert layout_of(result.stdout) == [
        (rank, 4, rank % 2, 2, rank // 2, f"node-{rank // 2}") for rank in range(4)
    ]


def test_a_task_for_each_rank_overrules_the_config_file(accel, slurm):
    write("config/accel/default_config.yaml", "num_machines: 1\nnum_processes: 8\n")
    result = accel("launch", *WHERE, through=slurm("srun", "-N2", "-n3", "-m", "cyclic"))
    assert layout_of(result.stdout) == [
        (0, 3, 0, 2, 0, "node-0"),
        (1, 3, 0, 1, 1, "node-1"),
        (2, 3, 1, 2, 0, "node-0"),
    ]


GPU_OF_RANK = "echo $(hostname) $(echo $CUDA_VISIBLE_DEVICES | cut -d, -f$((LOCAL_RANK + 1)))"


@pytest.mark.parametrize(
    "binding",
    [
        "--gpus-per-node=4",
        "--gpus-per-task=1",
        "--gpus-per-node=4 --gpu-bind=mask_gpu:0x3,0x3,0xc,0xc",
        "--gpus-per-node=4 --gpu-bind=mask_gpu:0x3,0xc,0x3,0xc --mpi=pmi2",
        "--gpus-per-node=4 --gpu-bind=closest",
    ],
)
def test_each_task_gets_a_gpu_of_its_own(accel, slurm, binding):
    srun = slurm("srun", "-N2", "--ntasks-per-node=4", *binding.split())
    result = accel("launch", "sh", "-c", GPU_OF_RANK, through=srun, env=gpus(4))
    assert sorted(result.stdout.splitlines()) == [
        f"node-{n} {gpu}" for n in (0, 1) for gpu in range(4)
    ]


@pytest.mark.parametrize("flags", [[], ["--preload_modules", "json"]], ids=["exec", "preload"])
@pytest.mark.parametrize(
    ("binding", "view"),
    [("--gpus-per-task=1", "0,1,2"), ("--gpus-per-node=3 --gpu-bind=map_gpu:2,0,1", "2,0,1")],
)
def test_bound_tasks_keep_their_true_local_rank(accel, slurm, binding, view, flags):
    script = "import os; print(os.environ['LOCAL_RANK'], os.environ['CUDA_VISIBLE_DEVICES'])"
    words = ["--python", sys.executable, *flags, write("t.py", script)]
    srun = slurm("srun", "-N1", "-n3", *binding.split())
    result = accel("launch", *words, through=srun, env=gpus(4))
    assert sorted(result.stdout.splitlines()) == [f"{rank} {view}" for rank in range(3)]


def test_more_tasks_than_gpus_stop_at_once(accel, slurm):
    srun = slurm("srun", "-N1", "-n3", "--gpus-per-node=2")
    assert "have only 2 GPUs" in accel("launch", "true", through=srun, env=gpus(4), code=2).stderr


def test_a_python_job_is_refused_where_tasks_cannot_open_each_others_gpus(accel, slurm):
    # Under a cgroup for each task, NVML shows a task only its own GPU, as number 0.
    srun = slurm("srun", "-N1", "-n2", "--gpus-per-task=1", "env", "CUDA_VISIBLE_DEVICES=0")
    script = write("t.py", "import os; print(os.environ['LOCAL_RANK'])")
    words = ["--python", sys.executable, script]
    refused = accel("launch", *words, through=srun, env=gpus(1), code=2)
    assert "--virtual_local_rank" in refused.stderr and refused.stdout == ""
    allowed = accel("launch", "--virtual_local_rank", *words, through=srun, env=gpus(1))
    assert allowed.stdout == "0\n0\n"


def test_a_task_that_refuses_stops_all(accel, slurm):
    wrapper = [
        "sh",
        "-c",
        'exec "$@" $([ $SLURM_PROCID = 2 ] && echo absent.py || echo true)',
        "sh",
    ]
    result = accel("launch", "--cpu", through=slurm("srun", "-N2", "-n4", *wrapper), code=127)
    assert "refused to start: cannot find the script 'absent.py'" in result.stderr


def test_tasks_keep_their_cores(accel, slurm):
    result = accel(
        "launch", "printenv", "OMP_NUM_THREADS", through=slurm("srun", "-N1", "-n2", "-c2")
    )
    assert result.stdout.split() == [str(min(2, len(os.sched_getaffinity(0))))] * 2


WORKER = TEST_BIN / "runtime_worker"
needs_worker = pytest.mark.skipif(not WORKER.exists(), reason="the runtime is not built")
EXPORTING = ["sh", "-c", 'RANK=$SLURM_PROCID WORLD_SIZE=$SLURM_NTASKS exec "$@"', "sh"]


@needs_worker
@pytest.mark.parametrize(
    "words",
    [["--mpi=pmi2"], EXPORTING, ["--gpus-per-task=1", ACCEL, "launch", "--quiet"]],
    ids=["pmi2", "wrapper", "bound"],
)
def test_the_runtime_reads_the_step(accel, slurm, words):
    srun = slurm("srun", "-N2", "--ntasks-per-node=2", *words, WORKER, "identify")
    lines = subprocess.check_output(srun, env=accel.environment(gpus(4)), text=True).splitlines()
    assert sorted(lines) == [f"rank {rank} of 4, local {rank % 2}, fp32" for rank in range(4)]


@needs_worker
def test_the_shell_of_srun_pty_is_a_world_of_one(accel, slurm):
    srun = slurm("srun", "-N1", "-n4", "--mpi=pmi2", "--pty", "bash", "--norc")
    shell = Terminal(srun, accel.environment())
    shell.type(f"{ACCEL} launch {WORKER} identify; {WORKER} identify; exit\n")
    shell.expect("rank 0 of 1, local 0", times=2)
    assert shell.finish() == 0


def test_a_failure_is_reported_once_on_each_node(accel, slurm):
    srun = slurm("srun", "-N2", "--ntasks-per-node=2")
    stderr = accel("launch", MISBEHAVE, "3:exit=7", "sleep", code=7, through=srun).stderr
    assert stderr.count("rank 3 (node-1") == 2


@pytest.mark.parametrize("tasks_per_node", [1, 2])
def test_accel_stop_on_one_node_ends_the_step(accel, slurm, tasks_per_node):
    srun = slurm("srun", "-N2", f"--ntasks-per-node={tasks_per_node}")
    words = ["--cpu", "--max_restarts", 2, MISBEHAVE, "touch=up{}", "sleep"]
    step = accel.start("launch", *words, through=srun)
    last_rank = ranks_ready(2 * tasks_per_node, "up{}")[-1]
    on_its_node = [tool("nsenter"), f"--target={last_rank}", *NAMESPACES]
    job_id = status_of(accel, through=on_its_node)["id"]
    accel("stop", job_id, through=on_its_node)
    assert finish([step])[0].returncode == 143
    status = status_of(accel, job_id)
    assert (status["state"], status["exit_code"], status["attempt"]) == ("stopped", 143, 0)


def test_a_batch_script_is_not_a_step(accel, slurm):
    script = f"{ACCEL} launch --quiet --num_processes 2 sh -c 'echo $WORLD_SIZE'; touch done"
    sbatch = slurm("sbatch", "-N2", "-n4", "-o", "out", "--wrap", script)
    subprocess.run(sbatch, check=True, env=accel.environment(), capture_output=True)
    wait_for(Path("done").exists, "the batch job")
    assert Path("out").read_text() == "2\n2\n"
    wait_for(lambda: not accel.survivors(), "the end of the script")


def test_accel_test(accel, slurm):
    built("accel-check")
    accel("test", "--cpu", through=slurm("srun", "-N2", "-n3"))


def test_preload_with_a_task_for_each_rank(accel, slurm):
    words = ["--cpu", "--preload", "--python", sys.executable, write("train.py", FORKED)]
    result = accel("launch", *words, through=slurm("srun", "-N2", "-n3"))
    assert result.stdout.split() == ["3"] * 3


SAVES_ON_SIGTERM = """
    import os, signal, sys, time
    rank = os.environ["RANK"]
    if os.path.exists("saved" + rank): sys.exit()

    def save(*_):
        time.sleep(1)
        sys.exit(open("saved" + rank, "w").close())

    signal.signal(signal.SIGTERM, save)
    open("up" + rank, "w").close()
    time.sleep(600)
"""


@pytest.mark.parametrize(
    ("ender", "state", "requeues"),
    [
        ("scancel --batch --signal USR1 {job}", "COMPLETED", 1),  # As before the time limit.
        ("sbatch --partition urgent --nodes 2 --exclusive --wrap true", "COMPLETED", 1),
        ("scancel {job}", "CANCELLED", 0),
        ("srun --jobid {job} --overlap --nodes 1 --ntasks 1 accel stop {id}", "FAILED", 0),
    ],
    ids=["time limit", "preemption", "scancel", "accel stop"],
)
def test_the_manuals_requeue(accel, slurm, ender, state, requeues):
    env = accel.environment({"PATH": f"{BIN}:{os.environ['PATH']}"})

    def run(command):
        return subprocess.check_output(slurm(*command.split()), env=env, text=True)

    guide = (ROOT / "docs/guides/slurm.md").read_text()
    write("job.sh", re.search(r"```bash\n(.*?)```", guide, re.S)[1])
    write("train.py", SAVES_ON_SIGTERM)
    job = run("sbatch --parsable job.sh").strip()
    wait_for(lambda: Path("up0").exists() and Path("up1").exists(), "the ranks")
    status = json.loads(run(f"srun --jobid {job} --overlap -N1 -n1 accel status --json"))
    # `accel stop` is itself a step of the job, so Slurm may end it before it returns.
    subprocess.run(slurm(*ender.format(job=job, id=status["id"]).split()), env=env, check=False)

    wait_for(lambda: f"JobState={state} " in run(f"scontrol show job {job}"), state, 150)
    wait_for(lambda: not accel.survivors(), "the end of the script")
    assert Path("saved0").exists() and Path("saved1").exists()
    assert f" Restarts={requeues} " in run(f"scontrol show job {job}")
    assert run(f"squeue --noheader --jobs {job} --states PENDING,RUNNING") == ""
