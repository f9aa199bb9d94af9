"""Breakpoints in a job that was launched from a terminal."""

import os
import signal
from pathlib import Path

import psutil
import pytest

from support.debugging import STOPS, Debugging, at_breakpoint, await_files, is_cooked
from support.jobs import ACCEL, wait_for, write
from support.terminal import Terminal

TWO = ("launch", "--cpu", "--num_processes", 2)


def stopped_in_rank_1(accel, *flags, script=STOPS, **options):
    terminal = Debugging(accel, *TWO, *flags, write("t.py", script), 1, **options)
    terminal.expect("(Pdb) ")
    return terminal


@pytest.mark.parametrize("flags", [(), ("--preload_modules", "pdb")])
def test_any_rank_gets_the_terminal_although_its_output_is_filtered(accel, flags):
    terminal = stopped_in_rank_1(accel, "--local_ranks_filter", 0, *flags)
    assert "debugging rank 1" in terminal.seen and "attach with" not in terminal.seen
    terminal.enter("p secret * 7", "7007")
    terminal.enter("secret = 5", "(Pdb) ")
    terminal.enter("until 7", "rank 1 went on with 5")
    terminal.type("c\n")
    assert terminal.finish() == 0


def test_ranks_take_turns_and_what_is_typed_ahead_goes_to_the_next(accel):
    terminal = Debugging(accel, "launch", "--num_processes", 3, write("t.py", STOPS), 0, 1, 2)
    at_breakpoint(accel, terminal.process, 0, 1, 2)
    terminal.expect("(Pdb) ")
    assert terminal.seen.count("debugging rank") == 1
    terminal.type("p secret * 7\nc\n" * 3)
    assert terminal.finish() == 0
    for turn in terminal.seen.split("debugging rank ")[1:]:
        assert str((1000 + int(turn[0])) * 7) in turn
    assert terminal.seen.count("debugging rank") == terminal.seen.count("went on") == 3


def test_lines_can_be_edited_recalled_and_completed(accel):
    terminal = stopped_in_rank_1(accel)
    terminal.enter("p secr\t * 8\x7f3", "3003")
    terminal.enter("\x1b[A0", "30030")
    terminal.type("c\n")
    assert terminal.finish() == 0


def test_ctrl_c_belongs_to_pdb_and_afterwards_to_the_job(accel):
    script = STOPS + "import time; time.sleep(600)"
    terminal = stopped_in_rank_1(accel, script=script)
    terminal.type("p half a line\x03")
    terminal.expect("KeyboardInterrupt")
    terminal.enter("import time; print(secret * 2); time.sleep(600)", "2002")
    terminal.type("\x03")
    terminal.expect("KeyboardInterrupt", 2)
    terminal.enter("c", "rank 1 went on")
    wait_for(lambda: is_cooked(terminal), "the terminal's modes")
    terminal.type("\x03")
    assert terminal.finish() == 128 + signal.SIGINT


def test_a_step_can_read_input_and_ctrl_c_stops_it_without_harm(accel):
    script = """
        import os, time
        def wait():
            while not os.path.exists("go"): time.sleep(0.01)
        if os.environ["RANK"] == "1":
            breakpoint(); pass
            name = input("name? ")
            print(name * 2); wait()
            print("went", "on")
    """
    terminal = stopped_in_rank_1(accel, script=script)
    terminal.enter("until 7", "name? ")
    terminal.enter("ada", "-> print(name * 2)")
    terminal.enter("n", "adaada")
    terminal.type("\x03")
    terminal.expect("Interrupted")
    terminal.enter("open('go', 'w').close(); print('ada' * 3)", "adaadaada")
    terminal.enter("c", "went on")
    assert terminal.finish() == 0


@pytest.mark.parametrize("keys", ["q\n", "\x04"])
def test_quitting_ends_the_job_without_a_restart(accel, keys):
    script = """
        import os, signal, time
        if os.environ["RANK"] == "1": signal.signal(signal.SIGTERM, signal.SIG_IGN)
        try:
            if os.environ["RANK"] == "1": breakpoint(); print("went", "on")
        except Exception:
            pass
        time.sleep(600)
    """
    terminal = stopped_in_rank_1(accel, "--max_restarts", 3, script=script)
    terminal.type(keys)
    assert terminal.finish() == 128 + signal.SIGTERM
    assert "you quit the debugger in rank 1" in terminal.seen
    for word in ("restart", "Traceback", "went on", "killing"):
        assert word not in terminal.seen


@pytest.mark.parametrize("ending", ["SIGTERM", "SIGINT", "killed supervisor"])
def test_a_job_can_be_ended_at_the_prompt_and_restores_the_terminal(accel, ending):
    script = STOPS + "import time; time.sleep(600)"
    shell = ("sh", "-c", '"$@"; echo "exit code $?"; read _', "-")
    terminal = stopped_in_rank_1(accel, script=script, through=shell)
    assert not is_cooked(terminal)
    [parent] = psutil.Process(terminal.process.pid).children()
    number = getattr(signal, ending, signal.SIGKILL)
    (parent.children()[0] if number == signal.SIGKILL else parent).send_signal(number)
    terminal.expect(f"exit code {128 + number}")
    assert is_cooked(terminal) and "still running after" not in terminal.seen
    terminal.type("\n")
    terminal.finish()


def test_the_failure_of_a_peer_leaves_the_prompt_open(accel):
    script = (
        STOPS
        + """
import time
while rank == 1 or not os.path.exists("fail"): time.sleep(0.01)
raise ValueError("the peer's bug")
"""
    )
    terminal = stopped_in_rank_1(accel, script=script)
    Path("fail").touch()
    terminal.expect("when you leave the debugger")
    terminal.enter("p secret * 7", "7007")
    terminal.type("c\n")
    assert terminal.finish() == 1
    assert "the peer's bug" in terminal.seen.partition("job failed")[2]


def test_a_background_job_waits_for_fg_and_ctrl_z_returns_the_terminal(accel):
    write("t.py", STOPS)
    shell = Terminal(["bash", "--norc", "-i"], accel.environment({"PS1": "ready> "}))
    shell.type(f"{ACCEL} launch --num_processes 2 t.py 1 >log 2>&1 &\n")
    wait_for(lambda: os.path.exists("log") and "attach with" in Path("log").read_text(), "advice")
    shell.type("echo $((6 * 7007))\n")
    shell.expect("42042")
    shell.type("fg\n")
    shell.expect("(Pdb) ")
    shell.type("\x1a")
    shell.expect("Stopped")
    shell.type("echo $((7 * 7007))\n")
    shell.expect("49049")
    shell.type("fg; echo code $?\n")
    shell.expect("t.py 1 > log", 3)
    shell.type("p secret * 3\n")
    shell.expect("3003")
    shell.type("c\n")
    shell.expect("code 0")
    shell.type("exit\n")
    assert shell.finish() == 0


@pytest.mark.torch
def test_steps_across_collectives_torchs_breakpoint_and_a_loader_worker(accel):
    script = """
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        total = torch.tensor([1000 + dist.get_rank()])
        breakpoint(); pass
        dist.all_reduce(total)
        print("summed")
        dist.breakpoint(rank=1)
        def collate(batch):
            if dist.get_rank() == 1: breakpoint()
            return batch
        list(torch.utils.data.DataLoader([4321], num_workers=1, collate_fn=collate))
        dist.barrier()
    """
    terminal = Debugging(accel, *TWO, write("t.py", script))
    at_breakpoint(accel, terminal.process, 0, 1)
    terminal.expect("(Pdb) ")
    terminal.enter("until 6", "waits in a collective; debugging rank")
    terminal.enter("until 6", '-> print("summed")')
    terminal.enter("p total.item()", "2001")
    terminal.enter("c", '-> print("summed")')
    terminal.enter("c\nup", "-> dist.breakpoint(rank=1)")
    terminal.enter("c", "collate()")
    terminal.enter("p batch[0] * 2", "8642")
    terminal.type("c\n")
    assert terminal.finish() == 0


def test_accel_debug_takes_the_prompt_from_the_jobs_terminal(accel):
    terminal = stopped_in_rank_1(accel)
    assert "7007" in accel("debug", terminal.process.pid, input="p secret * 7\n").stdout
    assert terminal.finish() == 0
    assert "has taken over" in terminal.seen and "7007" not in terminal.seen


def test_the_prompt_is_drawn_again_after_the_output_of_another_rank(accel):
    script = (
        STOPS
        + """
import time
while not os.path.exists("print"): time.sleep(0.01)
print("a late line")
open(f"printed{rank}", "w")
"""
    )
    terminal = stopped_in_rank_1(accel, script=script)
    terminal.type("p sec")
    terminal.expect("p sec")
    Path("print").touch()
    await_files("printed0")
    terminal.expect("a late line\r\n(Pdb) p sec")
    terminal.type("ret\nc\n")
    assert terminal.finish() == 0 and "1001" in terminal.seen
