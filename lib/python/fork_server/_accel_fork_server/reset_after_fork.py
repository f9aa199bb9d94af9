"""Resets, in a forked child, the state that would be unique to each rank without --preload.

Most of that state is the seeds of random generators.
"""

import gc
import importlib
import random
import sys
import threading
from typing import Any

# Before torch 2.10, importing this module makes a temporary folder and adds it to sys.path.
_INSTANTIATOR = "torch.distributed.nn.jit.instantiator"
# The seed of every new torch.Generator, in any process.
_TORCH_DEFAULT_SEED = 67280421310721


def remove_instantiator_folder() -> None:
    """Removes the temporary folder of torch's instantiator. Each rank makes its own later."""
    folder = getattr(sys.modules.get(_INSTANTIATOR), "_TEMP_DIR", None)
    if folder and folder.name in sys.path:
        sys.path.remove(folder.name)
        folder.cleanup()


def _twister_words(generator: Any) -> tuple[int, ...]:
    """Returns the words of a Python generator's Mersenne Twister, without its position in them."""
    return tuple(generator.getstate()[1][:-1])


def _numpy_global_generator() -> Any:
    """Returns the bit generator behind numpy.random.rand, or None if NumPy is not loaded."""
    numpy = sys.modules.get("numpy.random")
    return numpy and numpy.mtrand._rand._bit_generator


def _initial_state(bits: Any) -> Any:
    """Returns the state that a NumPy bit generator had right after it was seeded."""
    return type(bits)(bits._seed_seq).state


def _global_states() -> object:
    """Returns a value that changes when Python's or NumPy's global generator is drawn from."""
    bits = _numpy_global_generator()
    has_moved = bits and bits._seed_seq and repr(bits.state) != repr(_initial_state(bits))
    return random.getstate(), repr(bits.state) if has_moved else None


def _patch_random(seed: Any, setstate: Any, urandom: Any) -> None:
    kind: Any = random.Random
    kind.seed, kind.setstate, vars(random)["_urandom"] = seed, setstate, urandom


class Seeds:
    """Finds the random generators that imports make without a seed, until `close` is called.

    Without --preload, each rank would draw its own seeds for those generators, so `reseed` draws
    new seeds in each forked child.
    """

    def __init__(self) -> None:
        # A copy of Python's global generator, as it was before any import could seed it.
        self._unseeded = random.Random()
        self._unseeded.setstate(random.getstate())
        self._python: dict[int, random.Random] = {}
        self._numpy: list[Any] = []  # All seed sequences and bit generators that imports made.
        # The random numbers that the OS gave to `secrets`, from which unseeded NumPy generators
        # take their entropy.
        self._entropy: set[int] = set()
        self._global_states = _global_states()
        # `_chose_seed` is True if the latest import gave a Python generator an explicit seed, and
        # `_drew_seed` if that seed looked random.
        self._chose_seed = self._drew_seed = False
        self._originals = random.Random.seed, random.Random.setstate, vars(random)["_urandom"]
        original_seed, original_setstate, original_urandom = self._originals

        def seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            original_seed(generator, a, version)
            self._python.pop(id(generator), None)
            if a is None:
                self._python[id(generator)] = generator
            else:
                self._chose_seed = True
                # People choose small numbers as seeds. Bytes and large numbers are taken to come
                # from the OS.
                self._drew_seed |= isinstance(a, bytes) or (isinstance(a, int) and a >= 2**32)

        def setstate(generator: random.Random, state: Any) -> None:
            original_setstate(generator, state)
            self._python.pop(id(generator), None)
            self._drew_seed |= any(each.getstate() == state for each in self._python.values())

        def urandom(size: int) -> Any:
            self._entropy.add(int.from_bytes(drawn := original_urandom(size), "big"))
            return drawn

        _patch_random(seed, setstate, urandom)

    def close(self) -> None:
        _patch_random(*self._originals)

    def problem(self) -> str:
        """Records the latest import's generators, and returns why `reseed` cannot handle them.

        The result is empty unless it is unclear whether some generator's seed was fixed or random.
        """
        new_objects = gc.get_objects()
        gc.freeze()  # After the freeze, the next gc.get_objects() returns only newer objects.
        reason = "makes a random generator whose seed may have to differ between ranks"
        before, self._global_states = self._global_states, _global_states()
        # If the import both drew from a global generator and seeded a generator, assume that it
        # used the drawn number as the seed.
        drew_numbers = before != self._global_states
        is_derived = self._drew_seed or (self._chose_seed and drew_numbers)
        self._chose_seed = self._drew_seed = False
        if is_derived:
            return reason
        if numpy := sys.modules.get("numpy.random"):
            kinds = numpy.SeedSequence, numpy.BitGenerator
            new = [each for each in new_objects if issubclass(type(each), kinds)]
            self._numpy += new
            unseeded = {id(each) for one in kinds for each in self._unseeded_numpy(one)}
            if drew_numbers and any(id(each) not in unseeded for each in new):
                return reason
            for bits in self._unseeded_numpy(numpy.BitGenerator):
                # Refuse to preload if a generator has left its initial state. It was either drawn
                # from or given a fixed state, and the two cases cannot be told apart.
                if bits is not _numpy_global_generator() and repr(bits.state) != repr(
                    _initial_state(bits)
                ):
                    return reason
        if kind := getattr(sys.modules.get("torch"), "Generator", None):
            default = sys.modules["torch"].default_generator
            # Find torch's generators through the objects that refer to them, because gc does not
            # list the generators themselves.
            for each in gc.get_referents(*new_objects):
                is_other = type(each) is kind and each is not default
                if is_other and 2**32 <= each.initial_seed() != _TORCH_DEFAULT_SEED:
                    return reason
        return ""

    def reseed(self) -> None:
        """Gives every unseeded generator a new random seed, in a forked child.

        Python itself reseeds the global generator of `random` at a fork.
        """
        for generator in self._python.values():
            random.Random.seed(generator)
        if numpy := sys.modules.get("numpy.random"):
            generators = self._unseeded_numpy(numpy.BitGenerator)
            for sequence in self._unseeded_numpy(numpy.SeedSequence):
                sequence.__init__(**{**sequence.state, "entropy": None})
            for bits in generators:
                bits.state = _initial_state(bits)
        if bits := _numpy_global_generator():
            bits.state = type(bits)().state
        if torch := sys.modules.get("torch"):
            torch.default_generator.seed()

    def _unseeded_numpy(self, kind: type) -> list[Any]:
        """Returns the recorded NumPy objects of this type whose entropy came from the OS."""

        def is_unseeded(each: Any) -> bool:
            entropy = getattr(getattr(each, "_seed_seq", each), "entropy", None)
            return isinstance(entropy, int) and entropy >> 64 > 0 and entropy in self._entropy

        return [each for each in self._numpy if isinstance(each, kind) and is_unseeded(each)]

    def global_was_seeded(self) -> bool:
        """True if an import has seeded a global generator. Drawing numbers does not count."""
        torch, bits = sys.modules.get("torch"), _numpy_global_generator()
        # torch counts as seeded if its seed fits in 32 bits: unseeded it draws 64 bits, while
        # people choose small numbers. NumPy counts as seeded if its generator has no seed sequence,
        # which numpy.random.seed drops.
        if (torch and not torch.initial_seed() >> 32) or (bits and bits._seed_seq is None):
            return True
        # Advance `_unseeded`, the copy of Python's global generator from before the imports. If it
        # reaches the global generator's state, the imports only drew numbers and set no seed.
        for _ in range(64):
            if _twister_words(self._unseeded) == _twister_words(random):
                return False
            self._unseeded.getrandbits(32 * len(_twister_words(random)))
        return True


def reset_interpreter() -> None:
    """Resets the main thread's id, the import caches and torch's temporary folder in a child."""
    threading.main_thread()._set_native_id()  # type: ignore[attr-defined]
    sys.path_importer_cache.clear()
    if hasattr(instantiator := sys.modules.get(_INSTANTIATOR), "_TEMP_DIR") and instantiator:
        importlib.reload(instantiator)
