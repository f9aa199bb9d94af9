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


class Seeds:
    """A generator that no import has seeded gets a seed of its own in each rank."""

    def __init__(self) -> None:
        self._unseeded = random.Random()
        self._unseeded.setstate(random.getstate())
        self._chosen: Any = None

    def note_choice(self) -> None:
        """Python reseeds its own generator at each fork, whether an import has seeded it or not."""
        for _ in range(64):
            if _pool(self._unseeded) == _pool(random):
                return
            self._unseeded.getrandbits(32 * len(_pool(random)))
        self._chosen = random.getstate()

    def renew(self) -> None:
        if self._chosen:
            random.setstate(self._chosen)
        torch = sys.modules.get("torch")
        # torch draws 64 bits, and people choose small numbers.
        if torch and torch.initial_seed() >> 32:
            torch.default_generator.seed()
        # Seeding NumPy's global generator takes its sequence of seeds away.
        numpy = sys.modules.get("numpy.random")
        if numpy and (bits := numpy.mtrand._rand._bit_generator)._seed_seq is not None:
            bits.state = type(bits)().state


def renew(seeds: Seeds) -> None:
    seeds.renew()
    threading.main_thread()._set_native_id()  # type: ignore[attr-defined]
    importlib.invalidate_caches()
    if hasattr(instantiator := sys.modules.get(_INSTANTIATOR), "_TEMP_DIR") and instantiator:
        importlib.reload(instantiator)
