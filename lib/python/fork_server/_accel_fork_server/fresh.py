"""Gives a forked process of its own what the imports would have made anew in it."""

import gc
import importlib
import random
import sys
import threading
from typing import Any

#: Before torch 2.10 it makes a temporary folder as it is imported, and puts that on sys.path.
_INSTANTIATOR = "torch.distributed.nn.jit.instantiator"
#: The seed of every new torch.Generator, in any process.
_TORCH_DEFAULT_SEED = 67280421310721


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


def _first_state(bits: Any) -> Any:
    return type(bits)(bits._seed_seq).state


def _global_states() -> object:
    bits = _numpy_bits()
    has_moved = bits and bits._seed_seq and repr(bits.state) != repr(_first_state(bits))
    return random.getstate(), repr(bits.state) if has_moved else None


def _patch_random(seed: Any, setstate: Any, urandom: Any) -> None:
    kind: Any = random.Random
    kind.seed, kind.setstate, vars(random)["_urandom"] = seed, setstate, urandom


class Seeds:
    """Finds the random generators that imports make without a seed, from its making until `close`.

    Without --preload each rank would have drawn its own seeds for them, so `renew` draws new ones.
    """

    def __init__(self) -> None:
        self._unseeded = random.Random()
        self._unseeded.setstate(random.getstate())
        self._python: dict[int, random.Random] = {}
        self._numpy: list[Any] = []  # Seed sequences and bit generators.
        self._entropy: set[int] = set()  # What the system gave to `secrets`, which seeds NumPy.
        self._global_states = _global_states()
        self._chose_seed = self._drew_seed = False  # Of Python's generators, in the latest import.
        self._originals = random.Random.seed, random.Random.setstate, vars(random)["_urandom"]
        plain_seed, plain_setstate, plain_urandom = self._originals

        def seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            plain_seed(generator, a, version)
            self._python.pop(id(generator), None)
            if a is None:
                self._python[id(generator)] = generator
            else:
                self._chose_seed = True
                # People choose small numbers. Bytes and large numbers come from the system.
                self._drew_seed |= isinstance(a, bytes) or (isinstance(a, int) and a >= 2**32)

        def setstate(generator: random.Random, state: Any) -> None:
            plain_setstate(generator, state)
            self._python.pop(id(generator), None)
            self._drew_seed |= any(each.getstate() == state for each in self._python.values())

        def urandom(size: int) -> Any:
            self._entropy.add(int.from_bytes(drawn := plain_urandom(size), "big"))
            return drawn

        _patch_random(seed, setstate, urandom)

    def close(self) -> None:
        _patch_random(*self._originals)

    def objection(self) -> str:
        """Takes in the latest import's generators. Empty unless one may or may not be seeded."""
        made = gc.get_objects()
        gc.freeze()  # The next call then gets only newer objects.
        doubt = "makes a random generator whose seed may be each rank's own"
        before, self._global_states = self._global_states, _global_states()
        drew_numbers = before != self._global_states  # One of them may have become a seed.
        is_derived = self._drew_seed or (self._chose_seed and drew_numbers)
        self._chose_seed = self._drew_seed = False
        if is_derived:
            return doubt
        if numpy := sys.modules.get("numpy.random"):
            kinds = numpy.SeedSequence, numpy.BitGenerator
            new = [each for each in made if issubclass(type(each), kinds)]
            self._numpy += new
            unseeded = {id(each) for one in kinds for each in self._unseeded_numpy(one)}
            if drew_numbers and any(id(each) not in unseeded for each in new):
                return doubt
            for bits in self._unseeded_numpy(numpy.BitGenerator):
                # It has either given numbers, or been given a state.
                if bits is not _numpy_bits() and repr(bits.state) != repr(_first_state(bits)):
                    return doubt
        if kind := getattr(sys.modules.get("torch"), "Generator", None):
            default = sys.modules["torch"].default_generator
            # The collector does not list torch's generators, but it knows who holds them.
            for each in gc.get_referents(*made):
                is_other = type(each) is kind and each is not default
                if is_other and 2**32 <= each.initial_seed() != _TORCH_DEFAULT_SEED:
                    return doubt
        return ""

    def renew(self) -> None:
        """Python has reseeded its own global generator at the fork."""
        for generator in self._python.values():
            random.Random.seed(generator)
        if numpy := sys.modules.get("numpy.random"):
            generators = self._unseeded_numpy(numpy.BitGenerator)
            for sequence in self._unseeded_numpy(numpy.SeedSequence):
                sequence.__init__(**{**sequence.state, "entropy": None})
            for bits in generators:
                bits.state = _first_state(bits)
        if bits := _numpy_bits():
            bits.state = type(bits)().state
        if torch := sys.modules.get("torch"):
            torch.default_generator.seed()

    def _unseeded_numpy(self, kind: type) -> list[Any]:
        def is_unseeded(each: Any) -> bool:
            entropy = getattr(getattr(each, "_seed_seq", each), "entropy", None)
            return isinstance(entropy, int) and entropy >> 64 > 0 and entropy in self._entropy

        return [each for each in self._numpy if isinstance(each, kind) and is_unseeded(each)]

    def were_chosen(self) -> bool:
        """True if an import has seeded a global generator. Drawing numbers only moves it on."""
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
    threading.main_thread()._set_native_id()  # type: ignore[attr-defined]
    sys.path_importer_cache.clear()
    if hasattr(instantiator := sys.modules.get(_INSTANTIATOR), "_TEMP_DIR") and instantiator:
        importlib.reload(instantiator)
