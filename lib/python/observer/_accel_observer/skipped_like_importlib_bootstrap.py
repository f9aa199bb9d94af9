"""The wrappers that stand between a function and its caller.

A warning with a `stacklevel` names a caller, and the user's filters match that caller's module.
`warnings` and `logging` skip the frames of any file whose name has both "importlib" and
"_bootstrap" in it. This file's name therefore keeps the wrappers from changing a warning.
"""

from __future__ import annotations

from . import try_or

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def before(original: Callable[..., Any], callback: Callable[..., None]) -> Callable[..., Any]:
    def call(*arguments: Any, **options: Any) -> Any:
        try_or(lambda: callback(*arguments, **options), None)
        return original(*arguments, **options)

    return call


def after(original: Callable[..., Any], callback: Callable[..., None]) -> Callable[..., Any]:
    def call(*arguments: Any, **options: Any) -> Any:
        result = original(*arguments, **options)
        try_or(lambda: callback(*arguments, **options), None)
        return result

    return call


def with_result(
    original: Callable[..., Any], callback: list[Callable[..., None]]
) -> Callable[..., Any]:
    """Calls `callback[0]`, which may be replaced, with the result and the positional arguments."""

    def call(*arguments: Any, **options: Any) -> Any:
        result = original(*arguments, **options)
        try:  # noqa: SIM105 (The compiler would see the frames of a context manager.)
            callback[0](result, *arguments)
        except Exception:
            pass
        return result

    return call


def between(
    original: Callable[..., Any],
    begin: Callable[[tuple[Any, ...]], bool | None],
    end: Callable[[], object],
    is_traced: Callable[[], bool],
) -> Callable[..., Any]:
    """Calls `begin` with the positional arguments. If that returns True, `end` follows the call.

    Neither is called while `is_traced` says that a compiler is reading the code.
    """

    def call(*arguments: Any, **options: Any) -> Any:
        if is_traced():
            return original(*arguments, **options)
        try:
            has_begun = begin(arguments)
        except Exception:
            has_begun = False
        try:
            return original(*arguments, **options)
        except BaseException as error:
            _leave_traceback(error)
            raise
        finally:
            if has_begun:
                try:  # noqa: SIM105 (The compiler would see the frames of a context manager.)
                    end()
                except Exception:
                    pass

    return call


def wait_method(original: Callable[..., Any]) -> Callable[..., Any]:
    """Stands directly before the C++ method `wait`, which a subclass in Python may override.

    pybind11 calls the override again, for ever, unless the calling function has this very name.
    """

    def wait(self: object, *arguments: Any, **options: Any) -> Any:
        try:
            return original(self, *arguments, **options)
        except BaseException as error:
            _leave_traceback(error)
            raise

    return wait


def _leave_traceback(error: BaseException) -> None:
    """Takes the calling wrapper out of the error's traceback. That works from Python 3.11 on."""
    error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
