"""Gives a forked process of its own what the imports would have made anew in it."""

import importlib
import random
import sys
import threading
from typing import Any

#: Before torch 2.10 it makes a temporary folder as it is imported, and puts that on sys.path.
_INSTANTIATOR = "torch.distributed.nn.jit.instantiator"


def take_over_temporary_folder() -> None:
    folder = getattr(sys.modules.get(_INSTANTIATOR), "_TEMP_DIR", None)
    if folder and folder.name in sys.path:
        sys.path.remove(folder.name)
        folder.cleanup()


def _pool(generator: Any) -> tuple[int, ...]:
    return tuple(generator.getstate()[1][:-1])


def _numpy_bits() -> Any:
    numpy = sys.modules.get("numpy.random")
    return numpy and numpy.mtrand._rand._bit_generator


class Seeds:
    """Watches the global generators, which `renew` seeds afresh."""

    def __init__(self) -> None:
        self._unseeded = random.Random()
        self._unseeded.setstate(random.getstate())

    def were_chosen(self) -> bool:
        """Drawing numbers only moves a generator on."""
        torch, bits = sys.modules.get("torch"), _numpy_bits()
        # torch draws 64 bits, and people choose small numbers. NumPy forgets its own sequence.
        if (torch and not torch.initial_seed() >> 32) or (bits and bits._seed_seq is None):
            return True
        for _ in range(64):
            if _pool(self._unseeded) == _pool(random):
                return False
            self._unseeded.getrandbits(32 * len(_pool(random)))
        return True


def renew() -> None:
    """Python has reseeded its own generator at the fork."""
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    if bits := _numpy_bits():
        bits.state = type(bits)().state
    threading.main_thread()._set_native_id()  # type: ignore[attr-defined]
    sys.path_importer_cache.clear()
    if hasattr(instantiator := sys.modules.get(_INSTANTIATOR), "_TEMP_DIR") and instantiator:
        importlib.reload(instantiator)
