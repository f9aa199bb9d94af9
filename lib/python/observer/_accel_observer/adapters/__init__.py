"""One adapter for each training framework. An adapter hooks its framework, but never imports it."""

from . import accelerate, lightning


def watch() -> None:
    accelerate.watch()
    lightning.watch()
