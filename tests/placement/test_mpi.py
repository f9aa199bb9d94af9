"""Placement through the first mpirun on PATH, which may be Open MPI's or MPICH's."""

import itertools
import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.jobs import MISBEHAVE, ranks_ready, wait_for, write
from support.network import WHERE, built, finish, needs_store, tool

pytestmark = needs_store


@pytest.fixture(autouse=True)
def mpi(monkeypatch, login):
    tool("mpirun")
    monkeypatch.setenv("OMPI_ALLOW_RUN_AS_ROOT", "1")
    monkeypatch.setenv("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")
    monkeypatch.setenv("OMPI_MCA_oob_tcp_if_include", "10.77.0.0/24")
    monkeypatch.setenv("OMPI_MCA_plm_rsh_no_tree_spawn", "1")
    monkeypatch.setenv("PRTE_MCA_plm_ssh_no_tree_spawn", "1")


def is_open_mpi():
    return Path(tool("mpirun")).with_name("ompi_info").exists()


def layout_of(result):
    ranks = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]
    names = ["RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK"]
    return sorted((*(int(rank[name]) for name in names), rank["host"]) for rank in ranks)


def under_mpirun(machine, hosts, **variables):
    """Starts a task for each of `hosts`, or N tasks for an entry HOST:N."""
    if is_open_mpi():
        options = ["--host", hosts, "--bind-to", "none", "-x", "ACCEL_TEST_MARK"]
        options += [word for name in variables for word in ("-x", name)]
    else:
        options = ["-hosts", hosts]
        variables = {"MASTER_ADDR": "node-0", **variables}  # MPICH does not say where it runs.
    return {"through": [*machine.enter, tool("mpirun"), *options], "env": variables}


def test_a_task_for_each_rank(accel, cluster):
    mpirun = under_mpirun(cluster.nodes[0], "node-0:1,node-1:2")
    assert layout_of(accel("launch", "--cpu", *WHERE, **mpirun)) == [
        (0, 3, 0, 1, 0, "node-0"),
        (1, 3, 0, 2, 1, "node-1"),
        (2, 3, 1, 2, 1, "node-1"),
    ]


def test_a_task_for_each_machine_started_from_a_third(accel, cluster):
    mpirun = under_mpirun(cluster.login, "node-0,node-1", MASTER_ADDR="node-0")
    layout = layout_of(accel("launch", "--cpu", "--nproc_per_node", 2, *WHERE, **mpirun))
    assert [place[:3] for place in layout] == [(0, 4, 0), (1, 4, 1), (2, 4, 0), (3, 4, 1)]


def test_accel_test(accel, cluster):
    built("accel-check")
    accel("test", "--cpu", **under_mpirun(cluster.nodes[0], "node-0,node-1"))


@pytest.fixture
def accelerate_config():
    slots = " slots=2" if is_open_mpi() else ":2"
    write("hostfile", f"node-0{slots}\nnode-1{slots}\n")
    text = """
        distributed_type: MULTI_CPU
        main_process_ip: 127.0.0.1
        main_process_port: 29500
        mpirun_config:
          mpirun_hostfile: hostfile
        num_machines: 2
        num_processes: 4
        use_cpu: true
    """
    return ["launch", "--config_file", write("mpi.yaml", text)]


def test_mpirun_hostfile(accel, login, accelerate_config):
    assert layout_of(accel(*accelerate_config, *WHERE, **login)) == [
        (rank, 4, rank % 2, 2, rank // 2, f"node-{rank // 2}") for rank in range(4)
    ]


def test_mpirun_takes_none_of_the_programs_arguments(accel, login, accelerate_config):
    words = [":", "-np", "9", "--mca", "a b", ""]
    show = "import json, sys; print(json.dumps(sys.argv[1:]))"
    stdout = accel(*accelerate_config, sys.executable, "-Sc", show, *words, **login).stdout
    assert stdout.splitlines().count(json.dumps(words)) == 4


def test_a_failure_is_reported_once(accel, login, accelerate_config):
    stderr = accel(*accelerate_config, MISBEHAVE, "3:exit=7", "sleep", code=7, **login).stderr
    assert stderr.count("rank 3 (node-1") == 1


def test_stopping_accel_stops_the_tasks(accel, login, accelerate_config):
    process = accel.start(*accelerate_config, MISBEHAVE, "touch=up{}", "sleep", **login)
    wait_for(lambda: all(Path(f"up{rank}").exists() for rank in range(4)), "the ranks")
    process.terminate()
    assert finish([process])[0].returncode == 143
    wait_for(lambda: not accel.survivors(), "the end of every process")


@pytest.mark.parametrize("where", ["login", "node-1"])
def test_accel_stop_ends_the_job(accel, login, cluster, accelerate_config, where):
    process = accel.start(*accelerate_config, MISBEHAVE, "touch=up{}", "sleep", **login)
    ranks_ready(4, "up{}")
    [there] = [machine.enter for machine in cluster.machines if machine.name == where]
    [job] = json.loads(accel("ps", "--json", through=there).stdout)["jobs"]
    accel("stop", job["id"], through=there)
    assert finish([process])[0].returncode == 143, process.err
    wait_for(lambda: not accel.survivors(), "the end of every process")


def test_a_save_that_fails_after_a_stop_gives_its_exit_code(accel, login, accelerate_config):
    script = """
        trap '[ $RANK = 3 ] && echo "OSError: disk full" >&2 && exit 7; exit 143' TERM
        touch up$RANK; while :; do sleep 0.05; done
    """
    process = accel.start(*accelerate_config, "sh", "-c", script, **login)
    wait_for(lambda: all(Path(f"up{rank}").exists() for rank in range(4)), "the ranks")
    process.terminate()
    assert finish([process])[0].returncode == 7, process.err


def test_ctrl_c_reaches_the_ranks_and_leaves_them_time_to_save(accel, login, accelerate_config):
    actions = ["trap=2", "trap=15", "touch=up{}", "await=saved"]
    process = accel.start(*accelerate_config, MISBEHAVE, *actions, **login)
    ranks_ready(4, "up{}")
    process.send_signal(signal.SIGINT)
    told = sorted(itertools.islice((line for line in process.stdout if " got " in line), 4))
    assert told == [f"{rank} got 2\n" for rank in range(4)]
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(3)
    Path("saved").touch()
    assert (process.wait(), process.stderr.read().count("job stopped by SIGINT")) == (130, 1)


def test_a_cut_link_ends_the_job(accel, login, cluster, accelerate_config):
    flags = ["--heartbeat_timeout", 5, "--shutdown_timeout", 1]
    process = accel.start(*accelerate_config, *flags, MISBEHAVE, "touch=up{}", "sleep", **login)
    ranks_ready(4, "up{}")
    with cluster.cut_off(cluster.nodes[1]):
        assert finish([process])[0].returncode == 124
    assert "lost task" in process.err
    wait_for(lambda: not accel.survivors(), "the end of every process")


def test_open_mpi_5_tells_where_mpirun_runs_in_its_jobs_name(accel):
    layout = {"RANK": "1", "SIZE": "2", "LOCAL_RANK": "0", "LOCAL_SIZE": "1"}
    env = {f"OMPI_COMM_WORLD_{name}": value for name, value in layout.items()}
    plan = accel.plan("--cpu", "true", env={**env, "PMIX_NAMESPACE": "prterun-node-a-1234@1"})
    assert plan["ranks"][0]["env"]["MASTER_ADDR"] == "node-a"
