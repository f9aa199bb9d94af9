"""Finds the installed packages that a program imports before it does anything else.

The program's own modules are followed, but never run. Only their simple assignments, conditions and
changes to sys.path are worked out, since those decide what is imported.
"""

import ast
import contextlib
import glob
import importlib.util
import os
import site
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, NamedTuple

from . import inert

#: Where Python and its installers keep modules. The program's folder is not on sys.path yet.
_LIBRARY_FOLDERS = {
    os.path.dirname(os.__file__),
    *site.getsitepackages(),
    *(p for p in sys.path if p.endswith(("/site-packages", "/dist-packages", "/lib-dynload"))),
}
#: The modules with which expressions are worked out.
_BASIC = ("os", "pathlib", "sys", "typing")


class Place(NamedTuple):
    module: str
    file: str
    line: int

    def __str__(self) -> str:
        return f"{os.path.relpath(self.file)}:{self.line}"


NOWHERE = Place("__main__", "<preload>", 1)


class Import(NamedTuple):
    module: str
    names: tuple[str, ...]  # As in `from module import names`.
    search_path: tuple[str, ...]
    place: Place


class Top(NamedTuple):
    imports: list[Import]
    end: str  # Why there is no more, as the reason for not having come to torch.
    search_path: tuple[str, ...]  # At the end.
    main_file: str
    sources: list[bytes]


class _EndError(Exception):
    """The program may act here."""


def is_library(module: str, file: str) -> bool:
    """True if the module's top-level package lies directly in a folder of installed packages."""
    package = module.partition(".")[0]
    return file.startswith(tuple(f"{folder}/{package}" for folder in _LIBRARY_FOLDERS))


def covers(package: str, module: str) -> bool:
    return f"{module}.".startswith(f"{package}.")


def _is_installed(spec: ModuleSpec, own_folder: str) -> bool:
    folders = map(str, spec.submodule_search_locations or [])
    places = [*folders, *[spec.origin or ""] * spec.has_location]
    if not places or spec.name == "torch" or is_library(spec.name, places[0]):
        return True
    # As after `pip install --target`. Beside the program, the user's own modules are mixed in.
    folder = os.path.dirname(places[0])
    return folder != own_folder and any(glob.iglob("*.dist-info", root_dir=folder))


def _find(name: str) -> ModuleSpec | None:
    """Unlike importlib's find_spec, it does not import the packages above the module."""
    parent = name.rpartition(".")[0]
    if not parent:
        return importlib.util.find_spec(name)
    package = _find(parent)
    folders = package and package.submodule_search_locations
    return (
        PathFinder.find_spec(name.rpartition(".")[2], list(map(str, folders))) if folders else None
    )


class _Module:
    """One file of the program, as far as it has been read."""

    def __init__(self, reader: "_Reader", file: str, name: str, package: str) -> None:
        self._reader, self._file, self._name, self._package = reader, file, name, package
        self._aliases: dict[str, str] = {}
        self._values: dict[str, Any] = {"__file__": os.path.abspath(file), "__name__": name}

    def read(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self._reader.place = Place(self._name, os.path.abspath(self._file), statement.lineno)
            self._read(statement)

    def _read(self, statement: ast.stmt) -> None:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            self._import(statement)
        elif inert.is_inert(statement, self._aliases):
            self._define(statement)
        elif inert.edits_search_path(statement, self._aliases):
            self._work_out(statement)
        elif isinstance(statement, ast.If) and inert.is_inert(statement.test, self._aliases):
            self.read(statement.body if self._work_out(statement.test) else statement.orelse)
        elif isinstance(statement, ast.Try) and statement.handlers:
            try:
                self.read(statement.body)
            except ModuleNotFoundError:
                self.read(statement.handlers[0].body)
            else:
                self.read(statement.orelse)
            self.read(statement.finalbody)
        else:
            raise _EndError

    def _import(self, statement: ast.Import | ast.ImportFrom) -> None:
        if isinstance(statement, ast.Import):
            for alias in statement.names:
                self._reader.follow(alias.name)
                first = alias.name.partition(".")[0]
                self._aliases[alias.asname or first] = alias.name if alias.asname else first
            roots = [alias.name for alias in statement.names]
        else:
            relative = "." * statement.level + (statement.module or "")
            roots = [importlib.util.resolve_name(relative, self._package)]
            self._reader.follow(roots[0], tuple(alias.name for alias in statement.names))
            for alias in statement.names:
                self._aliases[alias.asname or alias.name] = f"{roots[0]}.{alias.name}"
        for alias, root in zip(statement.names, roots * len(statement.names), strict=False):
            self._values.pop(alias.asname or alias.name, None)
            if root.partition(".")[0] in _BASIC:
                alone = type(statement)(**{**vars(statement), "names": [alias]})
                self._define(alone)

    def _define(self, statement: ast.stmt) -> None:
        if isinstance(statement, ast.Assign | ast.AnnAssign | ast.Import | ast.ImportFrom):
            with contextlib.suppress(_EndError):
                self._work_out(statement)
                return
        for node in inert.evaluated(statement):
            if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
                self._values.pop(node.id, None)

    def _work_out(self, node: ast.stmt | ast.expr) -> Any:
        source = ast.unparse(node)
        if "env" in source and any(
            "env" in inert.dotted(part, self._aliases) for part in ast.walk(node)
        ):
            raise _EndError  # Its value may be another in each rank.
        try:
            return (eval if isinstance(node, ast.expr) else exec)(source, self._values)
        except Exception as error:
            raise _EndError from error


class _Reader:
    def __init__(self, named: Sequence[str]) -> None:
        self.imports: list[Import] = []
        self.sources: list[bytes] = []
        self.place = NOWHERE
        self.main_file = ""
        self._folder = ""  # The one that Python puts first on sys.path for the program.
        self._named = named
        self._seen: set[str] = set()

    def follow(self, module: str, names: tuple[str, ...] = ()) -> None:
        root = module.partition(".")[0]
        spec = _find(root)
        named = any(covers(each, module) for each in self._named)
        if spec and (named or _is_installed(spec, self._folder)):
            self.imports.append(Import(module, names, tuple(sys.path), self.place))
            return
        if parent := module.rpartition(".")[0]:
            self.follow(parent)
        spec = _find(module)
        if not spec:
            raise ModuleNotFoundError(f"there is no module '{module}'")
        if spec.origin and module not in self._seen:
            self._seen.add(module)
            is_package = spec.submodule_search_locations is not None
            self.read(spec.origin, module, module if is_package else parent)
        for name in names:
            if _find(f"{module}.{name}"):
                self.follow(f"{module}.{name}")

    def read(self, file: str, name: str, package: str) -> None:
        if name == "__main__":
            self.main_file = os.path.abspath(file)
        with open(file, "rb") as source:
            self.sources.append(source.read())
        _Module(self, file, name, package).read(ast.parse(self.sources[-1], file).body)

    def read_program(self) -> None:
        first, *rest = sys.orig_argv[1:]
        is_folder = first != "-m" and os.path.isdir(first)
        if is_folder or not getattr(sys.flags, "safe_path", False):
            here = os.getcwd() if first == "-m" else os.path.dirname(os.path.realpath(first))
            self._folder = os.path.abspath(first) if is_folder else here
            sys.path.insert(0, self._folder)
        if first != "-m":
            self.read(os.path.join(first, "__main__.py") if is_folder else first, "__main__", "")
            return
        module = f"{rest[0]}.__main__" if _find(f"{rest[0]}.__main__") else rest[0]
        if package := module.rpartition(".")[0]:
            self.follow(package)
        spec = _find(module)
        if not spec or not spec.origin:
            raise ModuleNotFoundError(f"there is no module '{module}'")
        self.read(spec.origin, "__main__", package)


def read(named: Sequence[str]) -> Top:
    """Of the program that this Python was given. The `named` modules count as installed."""
    reader, search_path = _Reader(named), sys.path[:]
    try:
        reader.read_program()
        end = "the program does not import torch at its top"
    except _EndError:
        end = too_early(str(reader.place))
    except (ImportError, OSError, SyntaxError, ValueError) as error:
        end = str(error)  # The ranks will meet it too.
    at_end, sys.path[:] = tuple(sys.path), search_path
    return Top(reader.imports, end, at_end, reader.main_file, reader.sources)


def too_early(what: str) -> str:
    return f"{what} runs before torch is imported, and may bear on that; import torch first"
