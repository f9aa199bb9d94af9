"""Lets a training script say where it is, and suffer the faults that a test has planned.

FAULTS is a list of PLACE:STEP:RANK:ACTION, such as "backward:7:1:kill". Each fault happens once.
SLOW_RANK names a rank that pauses after each collective outside the steps.
"""

import functools
import hashlib
import os
import signal
import time

import psutil


def _launcher():
    return [each for each in psutil.Process().parents() if each.name() == "accel"][-1]


def _signal_launcher(number):
    _launcher().send_signal(number)
    time.sleep(0.3)  # The ranks then agree on the next point, and not on a later one.


def _raise():
    raise ValueError("a planned fault")


_ACTIONS = {
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "term": lambda: os.kill(os.getpid(), signal.SIGTERM),
    "raise": _raise,
    "hang": lambda: time.sleep(1000),
    "stop": lambda: _signal_launcher(signal.SIGTERM),
    "hup": lambda: _signal_launcher(signal.SIGHUP),
    "usr1": lambda: _signal_launcher(signal.SIGUSR1),
    "interrupt": lambda: _signal_launcher(signal.SIGINT),
}


def _lag_behind():
    """Lets the other ranks run ahead as far as they can, which is to their next collective."""
    import torch

    def pause_after(owner, name, seconds):
        original = getattr(owner, name)

        @functools.wraps(original)
        def slowed(*arguments, **options):
            result = original(*arguments, **options)
            time.sleep(seconds)
            return result

        setattr(owner, name, slowed)

    pause_after(torch.nn.parallel.DistributedDataParallel, "__init__", 0.5)
    pause_after(torch.distributed, "broadcast_object_list", 0.4)
    for name in ("all_gather_object", "gather_object", "scatter_object_list", "barrier"):
        pause_after(torch.distributed, name, 0.05)


def introduce():
    """Leaves this process's pid, for whoever wants to signal a rank."""
    os.mknod(f"pid.{os.getpid()}.log")
    if os.environ.get("SLOW_RANK") == os.environ.get("RANK", "0"):
        _lag_behind()


def at(place, step):
    rank = os.environ.get("RANK", "0")
    if place == "step":
        with open(f"steps.{rank}.log", "a") as file:
            print(step, os.getpid(), time.time(), file=file)
        time.sleep(float(os.environ.get("PAUSE", 0)))
    for fault in os.environ.get("FAULTS", "").split():
        if fault.startswith(f"{place}:{step}:{rank}:") and not os.path.exists(f"{fault}.log"):
            os.mknod(f"{fault}.log")
            _ACTIONS[fault.rpartition(":")[2]]()


def declare(model):
    """Prints a digest of the weights and buffers. Every rank must call it."""
    tensors = model.state_dict().values()
    whole = [each.full_tensor() if hasattr(each, "full_tensor") else each for each in tensors]
    digest = hashlib.sha256(b"".join(each.float().cpu().numpy().tobytes() for each in whole))
    if os.environ.get("RANK", "0") == "0":
        print("weights:", digest.hexdigest()[:16], flush=True)
