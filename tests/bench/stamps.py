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
# A job that crashes must still be training when that happens, and have a step left after a resume.
STEPS = 1000 if CRASHES else STEPS_BEFORE_THE_CRASH + 1 if sys.argv[1] == "crash" else 1
_has_stamped = False


def stamp() -> None:
    global _has_stamped
    _has_stamped = True
    record = {"time": time.monotonic(), "world_size": dist.get_world_size()}
    os.write(1, f"{json.dumps(record)}\n".encode())


def after_step(number: int) -> None:
    if not CRASHES and not _has_stamped:
        stamp()
    elif CRASHES and number == STEPS_BEFORE_THE_CRASH and dist.get_rank() == 1:
        stamp()
        signal.raise_signal(signal.SIGKILL)
