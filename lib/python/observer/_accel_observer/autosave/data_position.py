"""Tracks a training's place in its data, and returns to that place after a resume."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader, IterableDataset

from . import random_states
from .patches import Patches

T = TypeVar("T")

# Loader workers have random states of their own, which only loading the same batches again can
# bring back. That is done for up to this many batches.
_MOST_REPLAYED = 200


class DataPosition:
    """The data of an epoch may depend on random states at four moments, so all four are kept.

    These are before the script's own code at the start of the epoch, when the loader's iterator is
    made, when it is first advanced, and at the latest fetch. At that last moment, accelerate's
    loaders prepare the batch after the one that they hand out.
    """

    def __init__(self) -> None:
        self.epoch = 0
        self.batches = 0
        self.epoch_states: dict[str, bytes] = {}
        self.before_fetch = b""
        # The last batch that `fast_forward` has passed over.
        self.last_skipped: Any = None

    def before_epoch(self) -> None:
        """Call this before the script's code at the start of an epoch, which may shuffle too."""
        self.epoch_states = {**self.epoch_states, "start": random_states.capture()}

    def before_resumed_epoch(self) -> None:
        """Lets that code draw the same numbers again, in an epoch that is resumed halfway."""
        if "start" in self.epoch_states:
            random_states.restore(self.epoch_states["start"])

    def begin_epoch(self, loaders: list[Any]) -> None:
        """Call this just before the iterators of an epoch's `loaders` are made."""
        self.batches = 0
        present = {"iter": random_states.capture(), **generator_states(loaders)}
        self.epoch_states = {**self.epoch_states, **present}

    def fetch(self, next_batch: Callable[[], T]) -> T:
        before = random_states.capture()
        batch = next_batch()
        if self.batches == 0:
            self.epoch_states = {**self.epoch_states, "first": before}
        self.before_fetch = before
        self.batches += 1
        return batch

    def fast_forward(
        self, loaders: list[Any], make_iterator: Callable[[], Iterator[T]]
    ) -> Iterator[T]:
        """Returns an iterator that has passed this position's batches, in their original order.

        The global random states are left as they were.
        """
        present = random_states.capture()
        states = self.epoch_states
        random_states.restore(states.get("iter", present))
        restore_generators(loaders, states)
        with Patches() as patches:
            skipped = _skip_indices(patches, loaders, self.batches - 2)
            iterator = make_iterator()
            random_states.restore(states.get("first", present))
            self.last_skipped = next(iterator, None)
        for index in range(1 + sum(skipped[:1]), self.batches):
            if index == self.batches - 1 and self.before_fetch:
                random_states.restore(self.before_fetch)
            self.last_skipped = next(iterator, self.last_skipped)
        random_states.restore(present)
        return iterator


def _skip_indices(patches: Patches, loaders: list[Any], count: int) -> list[int]:
    """Makes a plain DataLoader pass over `count` batches without loading them, where it can.

    The returned list gets `count` as an item once the loader's iterator has taken this up.
    """
    skipped: list[int] = []
    loader = loaders[0]
    if (
        len(loaders) > 1
        or count <= 0
        or not isinstance(loader, DataLoader)
        or isinstance(loader.dataset, IterableDataset)
        or type(loader).__name__ in ("DataLoaderDispatcher", "StatefulDataLoader")
        or (loader.num_workers > 0 and count < _MOST_REPLAYED)
    ):
        return skipped
    reader = getattr(loader, "base_dataloader", loader)  # accelerate wraps the loader that reads.
    sampler = reader._index_sampler

    class Skipping:
        """Skips during the first pass only, since persistent workers keep their sampler."""

        def __init__(self) -> None:
            self._has_begun = False

        def __len__(self) -> int:
            return len(sampler)

        def __iter__(self) -> Iterator[Any]:
            return self._skip(iter(sampler))

        def _skip(self, indices: Iterator[Any]) -> Iterator[Any]:
            start, self._has_begun = 0 if self._has_begun else count, True
            skipped.append(start)
            yield from itertools.islice(indices, start, None)

    if getattr(reader, "_iterator", None) is not None:
        reader._iterator = None  # Persistent workers that already run would keep the old sampler.
    patches.set_property(reader, "_index_sampler", Skipping())
    return skipped


def _generators(loaders: list[Any]) -> list[torch.Generator]:
    """Returns the generators that the loaders and their samplers use instead of torch's own."""
    found, parts = {}, list(loaders)
    for part in itertools.islice(parts, 100):  # The loop also visits what it appends.
        inner = getattr(part, "__dict__", {})
        if isinstance(inner.get("generator"), torch.Generator):
            found[id(inner["generator"])] = inner["generator"]
        names = ("base_dataloader", "batch_sampler", "sampler")
        parts += [inner[name] for name in names if inner.get(name) is not None]
    return list(found.values())


def generator_states(loaders: list[Any]) -> dict[str, bytes]:
    states = {
        f"generator{index}": random_states.to_bytes(generator.get_state())
        for index, generator in enumerate(_generators(loaders))
    }
    # accelerate's loaders count their own passes, and seed their samplers with that count.
    if isinstance(passes := getattr(loaders[0], "iteration", None), int):
        states["passes"] = struct.pack("<q", passes)
    return states


def restore_generators(loaders: list[Any], states: dict[str, bytes]) -> None:
    for index, generator in enumerate(_generators(loaders)):
        if state := states.get(f"generator{index}"):
            generator.set_state(random_states.from_bytes(state))
    if "passes" in states and hasattr(loaders[0], "iteration"):
        (loaders[0].iteration,) = struct.unpack("<q", states["passes"])


def batch_size_of(loader: Any) -> int:
    """Returns the loader's batch size, or 1 if it does not say."""
    sizes = [
        getattr(each, "batch_size", None)
        for each in (getattr(loader, "batch_sampler", None), loader)
    ]
    return next((size for size in sizes if isinstance(size, int)), 1)


def rescale(batches: int, old_size: int, new_size: int, multiple: int = 1) -> int:
    """Returns how many batches of `new_size` samples the first `batches` of `old_size` make up.

    The result is rounded down to a `multiple`, so a few samples are seen twice and none is skipped.
    """
    return batches * old_size // new_size // multiple * multiple
