"""Wraps functions that run in every step, cheaply, and unseen by torch.compile."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any

import torch

from .. import hooks
from .. import skipped_like_importlib_bootstrap as wrappers
from . import spans

# Gets a call's positional arguments before the call. If it returns True, an `end` follows the call.
Begin = Callable[[Any], "bool | None"]


def timed(
    function: Callable[..., Any], begin: Begin, end: Callable[[], object] = spans.end
) -> Callable[..., Any]:
    wrapper = wrappers.between(function, begin, end, torch.compiler.is_dynamo_compiling)
    return functools.update_wrapper(wrapper, function)


def wrap(owner: object, name: str, begin: Begin, end: Callable[[], object] = spans.end) -> None:
    hooks.replace(owner, name, timed(getattr(owner, name), begin, end))


def hide_from_compiler(*namespaces: dict[str, Any]) -> None:
    """Keeps torch.compile from compiling these namespaces' functions when compiled code calls them.

    Unlike `torch.compiler.disable`, this adds nothing to the cost of a call.
    """

    def skip(dynamo: types.ModuleType) -> None:
        found = [each for namespace in namespaces for each in namespace.values()]
        for function in *found, timed(print, bool), wrappers.wait_method(print):
            function = getattr(function, "__func__", function)
            if isinstance(function, types.FunctionType):
                dynamo.eval_frame.skip_code(function.__code__)

    hooks.after_import("torch._dynamo", skip)
