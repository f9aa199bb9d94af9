"""The ways to start pdb, with its commands piped into accel."""

from pathlib import Path

import pytest

from support.debugging import PYTHONS, STOPS, at_breakpoint
from support.jobs import read_until, write

TWO = ("launch", "--cpu", "--num_processes", 2)
IN_RANK_1 = 'import os, sys\nsecret = 1001\nif os.environ["RANK"] == "0": sys.exit()\n'

WAYS = {
    "set_trace": "import pdb; pdb.set_trace()\npass",
    "last_line": "breakpoint()",
    "post_mortem": "import pdb\ntry: 1 / 0\nexcept Exception: pdb.post_mortem()",
    "thread": """
import threading
def work(): breakpoint(); pass
threading.Thread(target=work).start()""",
    "silenced": """
import builtins
sys.stdout = open(os.devnull, "w")
builtins.print = lambda *_, **__: None
breakpoint()
pass""",
    "subclass": """
import pdb
class Custom(pdb.Pdb): prompt = "custom> "
Custom().set_trace()
pass""",
}


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("way", WAYS)
def test_each_way_to_start_pdb_reaches_the_user(accel, python, way):
    script = write("t.py", IN_RANK_1 + WAYS[way])
    result = accel(*TWO, "--python", python, script, input="p secret * 7\nc")
    assert "p secret * 7\n7007\n" in result.stdout
    assert "attach with" not in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize("python", PYTHONS)
def test_stepping_never_shows_the_observer_and_may_run_past_the_end(accel, python):
    script = write("t.py", IN_RANK_1 + "breakpoint()\nsys.exit()")
    result = accel(*TWO, "--python", python, script, input="s\n" * 20)
    assert "SystemExit" in result.stdout and "_accel_observer" not in result.stdout


@pytest.mark.parametrize("python", PYTHONS)
def test_a_loop_pdbs_own_breakpoints_nested_prompts_and_quit(accel, python):
    loop = """
def square(n):
    return n * n
for step in range(2):
    breakpoint()
    pass
print("stepped over", square(111))
breakpoint()
print("never", "printed")
"""
    commands = [
        *("p step + 500", "c", "p step + 500", "b square", "c", "p n * 2"),
        *("debug square(4)", "s", "s", "p n * 111", "q"),
        *("c", "q"),
    ]
    script = write("t.py", IN_RANK_1 + loop)
    result = accel(*TWO, "--python", python, script, input="\n".join(commands), code=143)
    for answer in ("500\n", "501\n", "222\n", "444\n", "stepped over 12321"):
        assert answer in result.stdout
    assert "never printed" not in result.stdout and "Traceback" not in result.stderr


def test_a_post_mortem_in_the_excepthook_ends_in_the_usual_report(accel):
    fails = "import pdb\nsys.excepthook = lambda *error: pdb.post_mortem(error[2])\n1 / 0"
    result = accel(*TWO, write("t.py", IN_RANK_1 + fails), input="p secret * 7\nc\n", code=1)
    assert "7007" in result.stdout and "ZeroDivisionError" in result.stderr


def test_pdb_as_the_main_module(accel):
    write("t.py", "secret = 1001\npass\n")
    result = accel(*TWO, "-m", "pdb", "t.py", input="n\np secret * 7\nq\n", code=143)
    assert "7007" in result.stdout


def test_what_a_step_prints_is_logged(accel):
    script = write("t.py", STOPS)
    result = accel(*TWO, "--log_dir", "logs", script, 1, input="until 7\nc\n")
    assert result.stdout.count("rank 1 went on") == 1
    assert "rank 1 went on" in "".join(log.read_text() for log in Path("logs").rglob("stdout.log"))


def test_input_after_the_last_command_is_left_for_the_program(accel):
    write("t.py", "breakpoint()\nprint('read', input())")
    assert "read my line" in accel("launch", "t.py", input="c\nmy line\n").stdout


def test_a_rank_waits_once_the_commands_have_run_out(accel):
    with open(write("commands", "p secret * 7\n")) as commands:
        job = accel.start(*TWO, write("t.py", STOPS), 1, stdin=commands)
    read_until(job, "attach with")
    at_breakpoint(accel, job, 1)
    accel("debug", job.pid)
    assert "7007" in job.communicate()[0] and job.returncode == 0


def test_breakpoints_can_be_turned_off_or_go_to_another_debugger(accel):
    write("mine.py", "def stop(): print('my debugger')")
    write("t.py", STOPS)
    assert "rank 1 went on" in accel(*TWO, "t.py", 1, env={"PYTHONBREAKPOINT": "0"}).stdout
    assert "my debugger" in accel(*TWO, "t.py", 1, env={"PYTHONBREAKPOINT": "mine.stop"}).stdout


def test_a_debugger_with_an_input_of_its_own_is_left_alone(accel):
    script = """
import io, pdb, subprocess
output = io.StringIO()
pdb.Pdb(stdin=io.StringIO("p secret * 7\\nc\\n"), stdout=output).set_trace()
print(output.getvalue())
subprocess.run([sys.executable, "-c", "breakpoint(); pass"], input=b"p 8 * 1001\\nc\\n")
"""
    output = accel(*TWO, write("t.py", IN_RANK_1 + script)).stdout
    assert "7007" in output and "8008" in output


def test_without_the_observer_only_the_rank_with_the_input_has_a_prompt(accel):
    unobserved = {"env": {"ACCEL_OBSERVE": "0"}, "input": "p secret * 7\nc\n"}
    write("t.py", STOPS)
    assert "7007" in accel(*TWO, "--stdin_rank", 1, "t.py", 1, **unobserved).stdout
    assert "--stdin_rank" in accel(*TWO, "t.py", 1, code=1, **unobserved).stderr
