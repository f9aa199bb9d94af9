"""Replaces functions and methods for the duration of a training."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

_MISSING = object()


class Patches(contextlib.ExitStack):
    """Undoes its replacements when it is closed.

    A method is replaced in the object's own class and not in the object, which therefore can still
    be copied and pickled. Other objects of that class are not affected.
    """

    def set(self, owner: object, name: str, value: object) -> None:
        before = vars(owner).get(name, _MISSING)
        setattr(owner, name, value)
        if before is _MISSING:
            self.callback(delattr, owner, name)
        else:
            self.callback(setattr, owner, name, before)

    def wrap(self, module: object, name: str, wrapper: Callable[..., Any]) -> None:
        """Calls `wrapper` in place of a module's function, with that function as first argument."""
        original = getattr(module, name)

        @functools.wraps(original)
        def call(*arguments: Any, **options: Any) -> Any:
            return wrapper(original, *arguments, **options)

        self.set(module, name, call)

    def around(self, target: object, name: str, wrapper: Callable[..., Any]) -> None:
        """Calls `wrapper` in place of a method of `target`, with that method as first argument."""
        if name in getattr(target, "__dict__", {}):
            return self.wrap(target, name, wrapper)

        def call(original: Any, this: object, *arguments: Any, **options: Any) -> Any:
            if this is not target:
                return original(this, *arguments, **options)
            return wrapper(functools.partial(original, this), *arguments, **options)

        self.wrap(type(target), name, call)

    def once(self, target: object, name: str, wrapper: Callable[..., Any]) -> None:
        """Like `around`, for the method's next call only."""
        unused = [wrapper]

        def call(method: Any, *arguments: Any, **options: Any) -> Any:
            if unused:
                return unused.pop()(method, *arguments, **options)
            return method(*arguments, **options)

        self.around(target, name, call)

    def before(self, target: object, name: str, action: Callable[[], object]) -> None:
        def call(method: Any, *arguments: Any, **options: Any) -> Any:
            action()
            return method(*arguments, **options)

        self.around(target, name, call)

    def after(self, target: object, name: str, action: Callable[[], object]) -> None:
        def call(method: Any, *arguments: Any, **options: Any) -> Any:
            result = method(*arguments, **options)
            action()
            return result

        self.around(target, name, call)

    def set_property(self, target: object, name: str, value: object) -> None:
        original = getattr(type(target), name)

        def get(this: object) -> object:
            return value if this is target else original.__get__(this)

        self.set(type(target), name, property(get, getattr(original, "fset", None)))
