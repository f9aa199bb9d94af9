"""Reads the source of a notebook's cells and modules, to find which module state to copy."""

from __future__ import annotations

import ast
import contextlib
import functools
import linecache
import sys
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

# The steps that lead to a value. Each step is an attribute's name, or a dictionary key wrapped in a
# tuple: `a.b["c"]` is ("a", "b", ("c",)).
AccessPath = tuple[Any, ...]

# A module variable that is computed from these environment variables or functions belongs to one
# rank, so the notebook's value of it is not copied to the ranks.
_RANK_VARIABLES = {"RANK", "LOCAL_RANK", "GROUP_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"}
_RANK_FUNCTIONS = {"Accelerator", "PartialState", "get_rank", "get_world_size", "getpid"}


def cached_cells() -> dict[str, Any]:
    """Returns linecache's entries for notebook cells, which unlike files have no mtime."""
    entries = dict(linecache.cache).items()
    return {name: entry for name, entry in entries if len(entry) == 4 and entry[1] is None}


def cells() -> list[str]:
    """Returns the source of each cell that has run. A script counts as one cell."""
    script = linecache.getlines(getattr(sys.modules["__main__"], "__file__", ""))
    return ["".join(lines) for lines in (script, *(entry[2] for entry in cached_cells().values()))]


def assignment_targets(sources: Iterable[str]) -> Iterator[AccessPath]:
    """Yields every attribute and item that the sources assign to, such as `settings.LR`."""
    for source in sources:
        for node in ast.walk(_parse(source)):
            if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
                with contextlib.suppress(ValueError, TypeError):
                    yield _access_path(node)


def names_from_rank(files: Iterable[str]) -> set[str]:
    """Returns the top-level names that these files compute from the rank, even indirectly."""
    statements = [each for file in files for each in _statements("".join(linecache.getlines(file)))]
    names = _RANK_FUNCTIONS | {repr(variable) for variable in _RANK_VARIABLES}
    while more := {name for used, bound in statements if used & names for name in bound} - names:
        names |= more
    return names


@functools.cache
def _statements(source: str) -> list[tuple[set[str], set[str]]]:
    """Returns, for each top-level statement, the names that it uses and the names that it binds."""
    return [(set(_used(each)), set(_bound(each))) for each in _parse(source).body]


def _parse(source: str) -> ast.Module:
    """Returns the syntax tree, or an empty one if the source is not valid Python."""
    with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings():
        # Python already showed these warnings when it ran the source.
        warnings.simplefilter("ignore")
        return ast.parse(source)
    return ast.Module([], [])


def _access_path(node: ast.expr) -> AccessPath:
    match node:
        case ast.Name(name):
            return (name,)
        case ast.Attribute(owner, name):
            return (*_access_path(owner), name)
        case ast.Subscript(owner, key):
            return (*_access_path(owner), (ast.literal_eval(key),))
    raise ValueError("the target depends on a call")


def _used(statement: ast.stmt) -> Iterator[str]:
    """Yields the names and attributes that a statement reads, and the repr of its strings."""
    for node in ast.walk(statement):
        match node:
            case ast.Name(name, ast.Load()) | ast.Attribute(_, name) | ast.alias(name):
                yield name
            case ast.Constant(str(text)):
                yield repr(text)


def _bound(node: ast.AST) -> Iterator[str]:
    """Yields the names that a statement defines, or whose attributes or items it assigns."""
    match node:
        case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Name(name, ast.Store()):
            yield name
        case ast.alias(_, str(name)):
            yield name
        case ast.Attribute(_, _, ast.Store()) | ast.Subscript(_, _, ast.Store()):
            yield from (part.id for part in ast.walk(node.value) if isinstance(part, ast.Name))
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _bound(child)
