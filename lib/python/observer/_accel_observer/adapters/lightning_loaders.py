"""Has a resumed training make its loaders as they were made before the resume.

A hook such as `train_dataloader` may look at the epoch or draw random numbers, and under
`reload_dataloaders_every_n_epochs` Lightning counts epochs from its last call.
"""

from __future__ import annotations

import functools
import struct
from typing import Any

from ..autosave import random_states
from ..autosave.patches import Patches
from ..autosave.training import Training

_EPOCH = struct.Struct("<q")


class LoaderOrigins:
    """Notes in which epoch, and with which random states, each loop has made its loaders."""

    def __init__(self, trainer: Any, training: Training) -> None:
        self._trainer, self._training = trainer, training
        self._loops = {"train": trainer.fit_loop, "val": trainer.fit_loop.epoch_loop.val_loop}
        for name, loop in self._loops.items():
            training.patches.around(loop, "setup_data", functools.partial(self._note, name))

    def make_again(self) -> None:
        """Call this before the fit loop runs, which would make them in the present epoch."""
        trainer, training = self._trainer, self._training
        for name, loop in self._loops.items():
            saved = training.resumed_states.get(f"loaders.{name}")
            present = training.data.epoch_states.get(f"loaders.{name}")
            # `estimated_stepping_batches` may have made them already.
            if not saved or (loop._combined_loader is not None and present == saved):
                continue
            loop._combined_loader = None
            random_states.restore(saved[_EPOCH.size :])
            trainer.validating = name == "val"
            with Patches() as patches:
                patches.set_property(trainer, "current_epoch", _EPOCH.unpack_from(saved)[0])
                loop.setup_data()
            trainer.training = True
        training.patches.once(trainer.fit_loop, "setup_data", lambda _: None)

    def _note(self, name: str, method: Any) -> None:
        loop, data = self._loops[name], self._training.data
        before, states = loop._combined_loader, random_states.capture()
        method()
        if loop._combined_loader is not before:
            origin = _EPOCH.pack(self._trainer.current_epoch) + states
            data.epoch_states = {**data.epoch_states, f"loaders.{name}": origin}
            if name == "train" and self._training.has_started:
                data.before_epoch()  # A resume runs only the hooks that follow.
