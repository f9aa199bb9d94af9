"""Decides which of a job's checkpoints belong to the training that is about to start.

A script may train several times, skip the trainings that it has finished, or choose a new output
directory on each start. Resuming from another training's checkpoint would give a wrong result in
silence, so a training that cannot be recognised starts afresh.
"""

from __future__ import annotations

import dataclasses
import hashlib
import itertools
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from .. import try_or


@dataclasses.dataclass(frozen=True)
class Identity:
    directory: str
    model: str  # A digest of the parameters' names and shapes.
    learning_rate: float | None
    seed: str
    inputs: str  # A digest of the script's arguments, the training's settings and its data.
    index: int = 0  # The number of trainings before this one in its attempt.
    index_in_directory: int = 0
    world_size: int = 1


def identify(
    directory: str,
    models: Iterable[torch.nn.Module],
    learning_rate: object,
    seed: object,
    inputs: object,
) -> Identity:
    shapes = [
        # DeepSpeed empties the parameters that it shards, and a lazy parameter has no shape yet.
        (name, try_or(lambda: tuple(getattr(each, "ds_shape", None) or each.shape), ()))  # noqa: B023
        for model in models
        for name, each in model.named_parameters()
    ]
    return Identity(
        directory,
        _digest([shapes]),
        learning_rate if isinstance(learning_rate, float) else None,
        str(seed),
        _digest([sys.argv[1:], *_sample(inputs, depth=6)]),
    )


def objection(saved: Identity, new: Identity, has_finished: bool, may_differ: bool) -> str | None:
    """Returns why `new` is not the training `saved`, or None if it is.

    With `may_differ`, the user has asked to resume, and may have changed the settings on purpose.
    """
    if saved.directory == new.directory:
        if saved.index_in_directory != new.index_in_directory:
            return "it belongs to another training of this script"
    elif has_finished or saved.index != new.index:
        return "it belongs to another training of this script"
    if saved.model != new.model:
        return "the model has other parameters"
    # The first training of a script needs no further proof, unless it had already finished.
    if (has_finished or new.index > 0) and saved.inputs != new.inputs:
        return "the settings or the data differ"
    # Scripts often scale the rate by the number of ranks.
    may_differ = (may_differ and not has_finished) or saved.world_size != new.world_size
    if saved.learning_rate != new.learning_rate and not may_differ:
        return "the learning rate differs"
    return None


def _digest(parts: Iterable[object]) -> str:
    return hashlib.sha256(ascii(list(parts)).encode()).hexdigest()[:16]


def _sample(value: Any, depth: int) -> Iterator[object]:
    """Yields a few plain values from inside `value`, without calling any of the script's code.

    Reading an item of a data set could open files or draw random numbers, and so change the job.
    """
    if isinstance(value, (bool, int, float, str, bytes, range)):
        yield value[:200] if isinstance(value, (str, bytes)) else value
    elif isinstance(value, torch.Tensor) or type(value).__name__ in ("ndarray", "memmap"):
        yield try_or(lambda: _first_values(value), None)
    elif depth == 0 or isinstance(value, (torch.nn.Module, type(sys))) or callable(value):
        return
    elif isinstance(value, (list, tuple)):
        yield len(value)
        for index in sorted({0, len(value) // 3, len(value) // 2, len(value) - 1} if value else ()):
            yield from _sample(value[index], depth - 1)
    else:
        fields = value if isinstance(value, dict) else try_or(lambda: vars(value), {})
        if "_fingerprint" in fields:  # A Hugging Face data set has a digest of its own.
            fields = {"fingerprint": fields["_fingerprint"]}
        for name, field in itertools.islice(fields.items(), 32):
            if name != "trainer":
                yield from _sample(field, depth - 1)


def _first_values(array: Any) -> object:
    if getattr(getattr(array, "dtype", None), "hasobject", False):
        return array.shape
    rows = array[:: max(len(array) // 4, 1)] if array.ndim else array
    return tuple(array.shape), rows[(..., *[slice(4)] * (array.ndim - 1))].tolist()
