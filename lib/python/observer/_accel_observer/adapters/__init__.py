"""Hooks into training frameworks. No module here imports a framework that the script does not use.

`accelerate` and `lightning` detect a framework that runs each rank as if it were the whole job.
`trainer_train`, `lightning_fit` and `own_loop` save and resume trainings, and are loaded only when
a training begins. `progress` reads the frameworks' steps and losses, and is loaded with `timing`.
"""

from __future__ import annotations

from .. import hooks
from . import accelerate, lightning

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any


def watch_for_unconnected_ranks() -> None:
    accelerate.watch()
    lightning.watch()


def watch_for_trainings() -> None:
    hooks.after_import("transformers.trainer", _watch_train)
    for package in ("lightning.pytorch", "pytorch_lightning"):
        hooks.after_import(package + ".trainer.trainer", _watch_fit)


def _watch_train(module: ModuleType) -> None:
    def train(original: Any, *arguments: Any, **options: Any) -> Any:
        from . import trainer_train

        return trainer_train.train(original, *arguments, **options)

    hooks.around_call(module.Trainer, "train", train)


def _watch_fit(module: ModuleType) -> None:
    def fit(original: Any, *arguments: Any, **options: Any) -> Any:
        from . import lightning_fit

        package = module.__name__.rsplit(".", 2)[0]
        return lightning_fit.fit(package, original, *arguments, **options)

    # `fit` itself calls this method in each rank, and tears the model down if it raises.
    hooks.around_call(module.Trainer, "_fit_impl", fit)
