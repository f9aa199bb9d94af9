"""Copies the process-wide settings of torch and other libraries from a notebook to its ranks.

accelerate's notebook_launcher forks its ranks, so they inherit these settings. accel's ranks are
new interpreters, and would otherwise start with the defaults.
"""

from __future__ import annotations

import contextlib
import pkgutil
import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple


class _Setting(NamedTuple):
    """How to read and write one setting.

    `owner` names an object in the syntax of pkgutil.resolve_name. `get` and `set` are called with
    that object.
    """

    owner: str
    get: Callable[[Any], Any]
    set: Callable[[Any, Any], object]


def _functions(owner: str, getter: str, setter: str) -> _Setting:
    return _Setting(
        owner,
        lambda target: getattr(target, getter)(),
        lambda target, value: getattr(target, setter)(value),
    )


def _attribute(owner: str, name: str) -> _Setting:
    return _Setting(
        owner,
        lambda target: getattr(target, name),
        lambda target, value: setattr(target, name, value),
    )


def _autocast_dtype(device: str) -> _Setting:
    return _Setting(
        "torch",
        lambda torch: torch.get_autocast_dtype(device),
        lambda torch, dtype: torch.set_autocast_dtype(device, dtype),
    )


_THREADS = _functions("torch", "get_num_threads", "set_num_threads")
_BACKEND_FLAGS = {
    "torch.backends.cudnn": ("enabled", "benchmark", "deterministic", "allow_tf32"),
    "torch.backends.mkldnn": ("enabled", "deterministic"),
    "torch.backends.cuda:matmul": (
        "allow_fp16_reduced_precision_reduction",
        "allow_bf16_reduced_precision_reduction",
        "allow_fp16_accumulation",
    ),
    "torch.utils.deterministic": ("fill_uninitialized_memory",),
}
# The objects that have an `fp32_precision`. A parent comes before the children that inherit its
# precision, so that restoring the parent does not overwrite them.
_PRECISION_OWNERS = (
    "torch.backends",
    *(f"torch.backends.cudnn:{part}" for part in ("", "conv", "rnn")),
    "torch.backends.cuda:matmul",
    *(f"torch.backends.mkldnn:{part}" for part in ("", "matmul", "conv", "rnn")),
)
_SETTINGS = [
    _THREADS,
    _functions("torch", "get_default_dtype", "set_default_dtype"),
    _functions("torch", "get_default_device", "set_default_device"),
    _functions("torch", "is_grad_enabled", "set_grad_enabled"),
    _functions("torch", "get_deterministic_debug_mode", "set_deterministic_debug_mode"),
    _functions("torch", "get_float32_matmul_precision", "set_float32_matmul_precision"),
    _Setting(
        "torch",
        lambda torch: (torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled()),
        lambda torch, flags: torch.set_anomaly_enabled(*flags),
    ),
    _Setting(
        "torch",
        # torch has no getter for this setting, so test whether a denormal is flushed to zero.
        lambda _: sys.float_info.min / 2 == 0,
        lambda torch, flush: torch.set_flush_denormal(flush),
    ),
    *(_attribute(owner, name) for owner, names in _BACKEND_FLAGS.items() for name in names),
    *(_attribute(owner, "fp32_precision") for owner in _PRECISION_OWNERS),
    *(
        _functions("torch.backends.cuda", f"{kernel}_sdp_enabled", f"enable_{kernel}_sdp")
        for kernel in ("flash", "mem_efficient", "math", "cudnn")
    ),
    _functions("torch.backends.mha", "get_fastpath_enabled", "set_fastpath_enabled"),
    *(_autocast_dtype(device) for device in ("cpu", "cuda")),
    _attribute("torch.distributions:Distribution", "_validate_args"),
    _functions("torch.multiprocessing", "get_sharing_strategy", "set_sharing_strategy"),
    _functions("sys", "getrecursionlimit", "setrecursionlimit"),
    _Setting("numpy", lambda numpy: numpy.geterr(), lambda numpy, modes: numpy.seterr(**modes)),
    _Setting(
        "datasets",
        lambda datasets: datasets.is_caching_enabled(),
        lambda datasets, on: datasets.enable_caching() if on else datasets.disable_caching(),
    ),
]


def _read(setting: _Setting) -> Any:
    """Returns the setting's value, or None if its library is not loaded or lacks the setting."""
    if setting.owner.partition(":")[0] in sys.modules:
        # Treat a setting that cannot be read as missing. torch raises RuntimeError for an older
        # precision flag that a newer flag contradicts.
        with contextlib.suppress(AttributeError, RuntimeError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return setting.get(pkgutil.resolve_name(setting.owner))
    return None


def capture(cells: list[str]) -> list[Any]:
    """Returns the value of each setting, or None for a setting that the ranks should not copy.

    accel chooses the ranks' thread count, so the notebook's count is copied only if a cell set it.
    """
    chose_threads = any("set_num_threads" in cell for cell in cells)
    return [_read(each) if each is not _THREADS or chose_threads else None for each in _SETTINGS]


def restore(values: list[Any]) -> None:
    """Applies, in a rank, the values from `capture` that differ from the rank's own."""
    for setting, value in zip(_SETTINGS, values, strict=True):
        if value is not None and _read(setting) not in (None, value):
            setting.set(pkgutil.resolve_name(setting.owner), value)
