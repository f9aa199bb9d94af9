"""Chooses the device of a rank that notebook_launcher has started."""

from __future__ import annotations

import importlib
import importlib.util
import os
from typing import Any

_HOST_KINDS = ("cpu", "meta")


def on_xla() -> bool:
    """True if this process is a rank of an XLA job."""
    return os.environ.get("ACCEL_XLA") == "1"


def _on_cpu() -> bool:
    return os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true", "yes")


def is_accelerator(device: object) -> bool:
    """True unless `device`, a torch.device or its name, is the CPU or the meta device."""
    return str(device).partition(":")[0] not in _HOST_KINDS


def select() -> None:
    """Makes this rank's GPU the current one, so that nothing is put on GPU 0 by default."""
    local_rank = os.environ.get("LOCAL_RANK")
    if not local_rank or on_xla() or _on_cpu() or not importlib.util.find_spec("torch"):
        return
    torch = importlib.import_module("torch")
    for kind in ("cuda", "xpu"):
        module = getattr(torch, kind, None)
        if module and module.is_available():
            # With --oversubscribe there are more ranks than devices, so the index wraps around.
            module.set_device(int(local_rank) % module.device_count())
            return


def rank_device(kind: str) -> Any:
    """Returns the torch.device on which this rank puts what the notebook had on a `kind` device.

    That is the XLA device in an XLA job, and the CPU if the rank has no device of that kind.
    """
    torch = importlib.import_module("torch")
    if on_xla():
        return importlib.import_module("torch_xla").device()
    module: Any = getattr(torch, kind, None)
    if _on_cpu() or not hasattr(module, "current_device") or not module.is_available():
        return torch.device("cpu")
    return torch.device(kind, module.current_device())
