"""What the workers of the start and restart benchmarks do after each training step.

Their first argument is one of these:

end    each rank prints the time after its first step
crash  the same, but in the first attempt only rank 1 prints, after some steps, and kills itself
"""

import json
import os
import signal
import sys
import time

import torch.distributed as dist

STEPS_BEFORE_THE_CRASH = 10
CRASHES = sys.argv[1] == "crash" and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0"
# A job that crashes must still be training when that happens.
STEPS = 1000 if CRASHES else 1


def stamp() -> None:
    record = {"time": time.monotonic(), "world_size": dist.get_world_size()}
    os.write(1, f"{json.dumps(record)}\n".encode())


def after_step(number: int) -> None:
    if not CRASHES:
        stamp()
    elif number == STEPS_BEFORE_THE_CRASH and dist.get_rank() == 1:
        stamp()
        signal.raise_signal(signal.SIGKILL)
