"""Lets a training script say where it is, and suffer the faults that a test has planned.

FAULTS is a list of PLACE:STEP:RANK:ACTION, such as "backward:7:1:kill". Each fault happens once.
"""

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


def introduce():
    """Leaves this process's pid, for whoever wants to signal a rank."""
    os.mknod(f"pid.{os.getpid()}.log")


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
