"""Scripts with breakpoints, and ways to sit at their prompts."""

import os
import sys
import termios

from support.jobs import ACCEL, wait_for
from support.live import status_when
from support.terminal import Terminal

# pdb's internals differ in each release of Python.
PYTHONS = [sys.executable, *os.environ.get("ACCEL_TEST_PDB_PYTHONS", "").split()]

# Stops the ranks that its arguments name. It needs no torch.
STOPS = """
import os, sys
rank = int(os.environ.get("RANK", 0))
secret = 1000 + rank
if str(rank) in sys.argv[1:]:
    breakpoint()
print("rank", rank, "went on with", secret)
"""

# Trains until the file `end` exists. Its collectives time out after the seconds of its argument.
TRAINS = """
import datetime, os, pathlib, sys, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
group = dist.new_group(timeout=datetime.timedelta(seconds=float(sys.argv[1])))
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
def train(secret):
    ends = torch.zeros(1)
    while not ends:
        model(torch.ones(2)).backward()
        optimizer.step()
        pathlib.Path(f"stepped{dist.get_rank()}").touch()
        time.sleep(0.02)
        ends += os.path.exists("end")
        dist.all_reduce(ends, group=group)
    print("rank", dist.get_rank(), "finished with", secret)
dist.barrier()
train(1000 + dist.get_rank())
dist.barrier()
"""


class Debugging(Terminal):
    """A terminal in which accel runs with these words."""

    def __init__(self, accel, *words, through=(), env=None):
        super().__init__([*through, ACCEL, *words], accel.environment(env))

    def enter(self, command, answer):
        """Types a command, and waits for a new occurrence of `answer`."""
        self.read()
        before = self.seen.count(answer)
        self.type(command + "\n")
        self.expect(answer, before + 1)


def is_cooked(terminal):
    """True if the terminal edits lines, echoes them and turns Ctrl-C into a signal."""
    modes = termios.tcgetattr(terminal.master)
    wanted = termios.ICANON | termios.ECHO
    return modes[3] & wanted == wanted and modes[6][termios.VINTR] == b"\x03"


def at_breakpoint(accel, job, *ranks, **options):
    """Returns the job's status once exactly these ranks wait at a breakpoint."""

    def have_stopped(status):
        return tuple(r["rank"] for r in status["ranks"] if r["state"] == "breakpoint") == ranks

    return status_when(accel, job.pid, have_stopped, **options)


def await_files(*names):
    wait_for(lambda: all(map(os.path.exists, names)), " and ".join(names))
