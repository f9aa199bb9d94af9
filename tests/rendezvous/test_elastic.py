"""Machines that come, go, wait and sit out, as launchers on loopback."""

import json
import re
import sys
import time
from pathlib import Path

import psutil
import pytest
import yaml

from support.elastic import (
    REPORTER,
    await_world,
    destroy,
    end_well,
    final_report,
    loopback_machines,
    store_of,
)
from support.jobs import FAKE_TORCH, MISBEHAVE, ROOT, read_until, wait_for, write
from support.live import status_of
from support.network import SHORT_TIMEOUT, codes, finish, free_port, needs_store

pytestmark = needs_store


@pytest.fixture
def machine(accel):
    return loopback_machines(accel)


def in_turn(machine, names, *args, **options):
    """Starts each launcher once the previous one has been admitted, which fixes their order."""
    started = []
    for name in names:
        started.append(machine(name, *args, "--verbose", **options))
        read_until(started[0], "admitting")
    return started


def test_arrivals_are_free_and_departures_cost_a_restart(accel, machine):
    flags = ["1:3", "--max_restarts", 1]
    a = machine("a", *flags, "--log_dir", "logs")
    await_world(0, "a")
    b = machine("b", *flags)
    await_world(0, "a", "b")
    assert Path("saved.a").exists()
    c = machine("c", *flags)
    await_world(0, "a", "b", "c")
    destroy(b)
    await_world(1, "a", "c")
    status = status_of(accel, c.pid)
    assert (status["attempt"], status["restarts"], len(status["ranks"])) == (3, 1, 2)
    assert "the job continues on 2 machines" in status["changes"][-1]
    end_well(a, c)

    report = final_report("logs")
    attempts = [(each["result"], each["world_size"], each["cause"]) for each in report["attempts"]]
    assert attempts == [
        ("regrouped", 1, None),
        ("regrouped", 2, None),
        ("failed", 3, None),
        ("succeeded", 2, None),
    ]
    assert all(a.err.count(change["text"]) >= 1 for change in report["changes"])
    assert a.err.count("lost machine 1 (") == 1


def test_the_budget_is_the_jobs(machine):
    flags = ["1:2", "--max_restarts", 1]
    a = machine("a", *flags)
    await_world(0, "a")
    Path("fail.a").touch()
    await_world(1, "a")
    b = machine("b", *flags)
    await_world(1, "a", "b")
    Path("fail.b").touch()
    assert codes(finish([a, b])) == [3, 3]


def test_the_last_call_waits_for_more_until_the_most_are_there(machine):
    a = machine("a", "1:2", last_call=600)
    read_until(a, "1 machine here")
    assert not Path("at.a").exists()
    b = machine("b", "1:2", last_call=600)
    await_world(0, "a", "b")
    end_well(a, b)


def test_below_the_least_it_says_for_whom_it_waits(machine):
    flags = ["2:3", "--max_restarts", 1]
    a, b = in_turn(machine, "ab", *flags)
    await_world(0, "a", "b")
    destroy(b)
    read_until(a, "waiting for 1 more in place of machine 1")
    impatient = machine("c", *flags, "--health_check", "false", "--rdzv_timeout", SHORT_TIMEOUT)
    assert codes(finish([a, impatient])) == [124, 124]
    assert "failed the health check; gave up at --rdzv_timeout" in a.err


def test_a_stop_signal_takes_one_machine_out_after_a_save(machine):
    a, b, c = in_turn(machine, "abc", "1:3", "--max_restarts", 2, last_call=600)
    await_world(0, "a", "b", "c")
    b.terminate()
    assert codes(finish([b])) == [143]
    await_world(1, "a", "c")
    assert all(Path(f"saved.{name}").exists() for name in "abc")
    for launcher in (a, c):
        launcher.terminate()
    assert codes(finish([a, c])) == [143, 143]


@pytest.mark.parametrize("victim", [0, 1])
def test_a_fixed_job_waits_for_a_replacement(machine, victim):
    names, flags = ["a", "b"], [2, "--max_restarts", 1]
    started = [machine(name, *flags, static_rank=rank) for rank, name in enumerate(names)]
    await_world(0, *names)
    destroy(started[victim])
    names[victim], started[victim] = "new", machine("new", *flags, static_rank=victim)
    await_world(1, *names)
    destroy(started.pop())
    assert codes(finish(started)) == [124]


@pytest.mark.parametrize("static", [True, False])
@pytest.mark.parametrize("victim", [0, 1])
def test_a_launcher_that_restarts_before_the_start_joins_again(machine, static, victim):
    def start(rank):
        return machine("abc"[rank], 3, static_rank=rank if static else None)

    started = [start(0), start(1)]
    read_until(started[1], "2 of 3 machines here")
    destroy(started[victim])
    started[victim] = start(victim)
    started.append(start(2))
    end_well(*started)


def test_a_spare_steps_in_and_all_exit_alike(accel, machine):
    flags = [2, "--max_restarts", 1]
    a, b = in_turn(machine, "ab", *flags)
    await_world(0, "a", "b")
    c = machine("c", *flags)
    read_until(c, "waits as a spare")
    d = machine("d", *flags)
    read_until(d, "waits as a spare")
    assert [rank["rank"] for rank in status_of(accel, d.pid)["ranks"]] == [0, 1]
    destroy(b)
    (chosen,) = wait_for(lambda: [*Path().glob("at.[cd]")], "a spare to step in")
    await_world(1, "a", chosen.suffix[1:])
    Path(f"fail{chosen.suffix}").touch()
    assert codes(finish([a, c, d])) == [3, 3, 3]
    assert [*Path().glob("at.[cd]")] == [chosen]


def test_a_spare_may_leave_unnoticed(machine):
    a, b = in_turn(machine, "ab", 2)
    await_world(0, "a", "b")
    spares = [machine(name, 2) for name in "cde"]
    for spare in spares:
        read_until(spare, "spare")
    spares[0].terminate()
    destroy(spares[1])
    assert codes(finish(spares[:1])) == [143]
    end_well(a, b, spares[2])
    assert not Path("saved.a").exists()


def test_a_replacement_for_the_stores_host_carries_the_job_on(machine):
    flags = ["1:3", "--max_restarts", 3, "--on_failure", "echo $NAME >> hooks"]
    a, b, c = in_turn(machine, "abc", *flags, last_call=600)
    await_world(0, "a", "b", "c")
    Path("fail.b").touch()
    await_world(1, "a", "b", "c")
    destroy(a)
    read_until(c, "restart 2 of 3")
    new = machine("new", *flags, "--log_dir", "logs", last_call=600, hosts=True)
    await_world(2, "b", "c", "new")
    end_well(b, c, new)
    assert Path("hooks").read_text() == "a\nb\n"
    assert final_report("logs")["attempts"][-1]["attempt"] >= 2


def test_a_launcher_that_was_frozen_comes_back(machine):
    flags = ["1:2", "--max_restarts", 1, "--heartbeat_timeout", SHORT_TIMEOUT]
    a = machine("a", *flags)
    await_world(0, "a")
    b = machine("b", *flags)
    await_world(0, "a", "b")
    (supervisor,) = psutil.Process(b.pid).children()
    supervisor.suspend()
    await_world(1, "a")
    supervisor.resume()
    await_world(1, "a", "b")
    end_well(a, b)


def test_a_launcher_that_slept_through_the_end_does_not_run_the_job_again(machine):
    flags = ["1:2", "--max_restarts", 3, "--heartbeat_timeout", SHORT_TIMEOUT]
    a = machine("a", *flags)
    await_world(0, "a")
    b = machine("b", *flags, "--rdzv_timeout", SHORT_TIMEOUT, hosts=True)
    await_world(0, "a", "b")
    (supervisor,) = psutil.Process(b.pid).children()
    store = store_of(a)
    # The reply to the launcher's last heartbeat stays unread while the launcher is suspended.
    store.suspend()
    time.sleep(SHORT_TIMEOUT / 8)  # This is the time of two heartbeats.
    supervisor.suspend()
    store.resume()
    await_world(1, "a")
    end_well(a)
    supervisor.resume()
    assert codes(finish([b])) == [124]
    assert Path("at.b").read_text() == "1/2/0\n"


def test_a_rank_that_fails_to_save_for_an_arrival_is_named(machine):
    program = [*REPORTER[:2], REPORTER[2].replace("exit 143", "exit 9")]
    a = machine("a", "1:2", program=program)
    await_world(0, "a")
    b = machine("b", "1:2", program=program)
    await_world(0, "a", "b")
    end_well(a, b)
    assert "exited with code 9 while it was stopping to let a new machine join" in a.err


def test_a_machine_sits_out_until_it_is_healthy(machine):
    flags = ["1:2", "--health_check", "[ ! -e sick.$NAME ] || { echo GPU 3 is gone; exit 2; }"]
    Path("sick.b").touch()
    a, b = in_turn(machine, "ab", *flags)
    read_until(a, "cannot take part: its health check exited with code 2: GPU 3 is gone")
    await_world(0, "a")
    Path("sick.b").unlink()
    await_world(0, "a", "b")
    end_well(a, b)


@pytest.mark.parametrize("flapping", ["b", "ab"])
def test_a_health_check_that_flaps_interrupts_the_job_once(machine, flapping):
    every_second_time = "echo >> checks.$NAME; [ $(($(wc -l < checks.$NAME) % 2)) = 0 ]"

    def start(name):
        check = every_second_time if name in flapping else "true"
        return machine(name, "1:2", "--health_check", check, "--log_dir", f"logs.{name}")

    a = start("a")
    await_world(0, "a")
    b = start("b")
    await_world(0, "a", "b")
    end_well(a, b)
    results = [attempt["result"] for attempt in final_report("logs.a")["attempts"]]
    assert results == ["regrouped", "succeeded"]


def test_health_is_checked_again_after_a_failure(machine):
    flags = ["1:2", "--max_restarts", 1, "--health_check", "[ ! -e sick.$NAME ]"]
    a = machine("a", *flags)
    await_world(0, "a")
    b = machine("b", *flags)
    await_world(0, "a", "b")
    Path("sick.b").touch()
    Path("fail.b").touch()
    await_world(1, "a")
    end_well(a, b)


def test_a_machine_that_is_the_cause_twice_running_is_swapped(machine):
    flags = [2, "--max_restarts", 5]
    a, b = in_turn(machine, "ab", *flags)
    await_world(0, "a", "b")
    c = machine("c", *flags)
    read_until(a, "spare")
    for restarts in range(2):
        await_world(restarts, "a", "b")
        Path("fail.b").touch()
    await_world(2, "a", "c")
    read_until(a, "caused two failures in a row")
    end_well(a, b, c)


def test_hooks_on_one_machine(accel):
    hook = 'cat "$ACCEL_REPORT" > report.$(ls | wc -l); echo told'
    flags = ["--max_restarts", 1, "--on_failure", hook]
    result = accel("launch", *flags, MISBEHAVE, "err=$(touch pwned)", "exit=3", code=3)
    reports = [json.loads(file.read_text()) for file in sorted(Path().glob("report.*"))]
    assert [(each["final"], each["exit_code"]) for each in reports] == [(False, 3), (True, 3)]
    assert result.stderr.count("told\n") == 2
    assert not Path("pwned").exists()

    flags = ["--max_restarts", 1, "--hook_timeout", 0.1, "--on_failure", "sleep 1000"]
    result = accel("launch", *flags, MISBEHAVE, "exit=3", code=3)
    assert result.stderr.count("took over 0.1 s") == 2

    flags = ["--health_check", "sleep 1000", "--hook_timeout", 0.1, "--rdzv_timeout", 0.1]
    result = accel("launch", *flags, MISBEHAVE, "touch=ran", code=124)
    assert "its health check took over 0.1 s" in result.stderr
    assert not Path("ran").exists()


def test_the_hook_runs_once_when_a_loss_ends_the_job(machine):
    a, b, c = in_turn(machine, "abc", 3, "--on_failure", 'grep -c lost "$ACCEL_REPORT" >> hooks')
    await_world(0, "a", "b", "c")
    destroy(c)
    assert codes(finish([a, b])) == [124, 124]
    assert Path("hooks").read_text() == "1\n"


def test_a_spare_has_imported(machine, monkeypatch):
    write("site-packages/torch/__init__.py", FAKE_TORCH + "open('imports', 'a').write('x')")
    write("site-packages/torch/_dynamo.py", "")
    script = f"import os, torch; os.execvp('sh', {REPORTER!r})"
    monkeypatch.setenv("PYTHONPATH", "site-packages")
    flags = [2, "--max_restarts", 1, "--preload", "--python", sys.executable]
    options = {"program": [write("train.py", script)]}
    a, b = in_turn(machine, "ab", *flags, **options)
    await_world(0, "a", "b")
    c = machine("c", *flags, **options)
    read_until(c, "spare")
    assert Path("imports").read_text() == "xxx"
    destroy(b)
    await_world(1, "a", "c")
    end_well(a, c)
    assert Path("imports").read_text() == "xxx"


def test_the_manuals_pytorchjob(accel):
    manual = (ROOT / "docs/guides/containers.md").read_text()
    spec = yaml.safe_load(re.search(r"```yaml\n(.*?)```", manual, re.S)[1])["spec"]
    policy, worker = spec["elasticPolicy"], spec["pytorchReplicaSpecs"]["Worker"]
    command = worker["template"]["spec"]["containers"][0]["command"]
    write(command[-1], f"import os; os.execvp('sh', {REPORTER!r})")
    variables = {
        "PET_NNODES": f"{policy['minReplicas']}:{policy['maxReplicas']}",
        "PET_NPROC_PER_NODE": "1",
        "PET_MAX_RESTARTS": str(policy["maxRestarts"]),
        "PET_RDZV_BACKEND": policy["rdzvBackend"],
        "PET_RDZV_ENDPOINT": f"localhost:{free_port()}",
        "PET_RDZV_CONF": "last_call_timeout=0",
    }
    pods = {name: accel.start(*command[1:], env={**variables, "NAME": name}) for name in "abc"}

    def places():
        return sorted(file.read_text() for file in Path().glob("at.*"))

    wait_for(lambda: places() == [f"{rank}/3/0\n" for rank in range(3)])
    # Evict a pod, as Kubernetes would. It probably hosts the store, which another pod takes over.
    pods["a"].terminate()
    assert codes(finish([pods.pop("a")])) == [143]
    Path("at.a").unlink()
    wait_for(lambda: places() == [f"{rank}/2/1\n" for rank in range(2)])
    end_well(*pods.values())
    assert all("left the job" in pod.err and "died" not in pod.err for pod in pods.values())
