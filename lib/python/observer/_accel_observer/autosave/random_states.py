"""Captures and restores the global random generators of Python, NumPy and torch, as bytes.

The bytes travel through the ranks' store and lie in files, so they hold numbers and no pickles.
"""

from __future__ import annotations

import ctypes
import math
import random
import struct
import sys
from typing import Any

import torch

from . import gpu

_PYTHON = struct.Struct("<625Id")
_NUMPY_TAIL = struct.Struct("<iid")
_SIZES = struct.Struct("<4I")


def capture() -> bytes:
    """Returns the present states. On a GPU this reads a seed and a counter, and does not wait."""
    _, words, gauss = random.getstate()
    python = _PYTHON.pack(*words, math.nan if gauss is None else gauss)
    numpy = b""
    if module := sys.modules.get("numpy.random"):
        state = module.get_state(legacy=False)
        if state["bit_generator"] == "MT19937":
            twister = state["state"]
            tail = _NUMPY_TAIL.pack(twister["pos"], state["has_gauss"], state["gauss"])
            numpy = twister["key"].tobytes() + tail
    cuda = b""
    if torch.cuda.is_initialized():
        with gpu.selected():
            cuda = to_bytes(torch.cuda.get_rng_state())
    parts = python, numpy, to_bytes(torch.get_rng_state()), cuda
    return _SIZES.pack(*map(len, parts)) + b"".join(parts)


def decode(states: bytes) -> dict[str, Any]:
    """Returns each generator's state in the form that its library takes."""
    parts, at = [], _SIZES.size
    for size in _SIZES.unpack_from(states):
        parts.append(states[at : at + size])
        at += size
    python, numpy, cpu, cuda = parts
    *words, gauss = _PYTHON.unpack(python)
    decoded = {"python": (3, tuple(words), None if math.isnan(gauss) else gauss)}
    found: dict[str, Any] = {**decoded, "cpu": from_bytes(cpu)}
    if numpy:
        key = __import__("numpy").frombuffer(numpy[: -_NUMPY_TAIL.size], "uint32").copy()
        found["numpy"] = ("MT19937", key, *_NUMPY_TAIL.unpack(numpy[-_NUMPY_TAIL.size :]))
    if cuda:
        found["cuda"] = from_bytes(cuda)
    return found


def restore(states: bytes) -> None:
    found = decode(states)
    random.setstate(found["python"])
    torch.set_rng_state(found["cpu"])
    if "numpy" in found:
        sys.modules["numpy"].random.set_state(found["numpy"])
    if "cuda" in found and torch.cuda.is_available():
        with gpu.selected():
            torch.cuda.set_rng_state(found["cuda"])


def to_bytes(tensor: torch.Tensor) -> bytes:
    """Returns the memory of a contiguous tensor on the CPU."""
    return ctypes.string_at(tensor.data_ptr(), tensor.nbytes)


def from_bytes(data: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)
