"""Finds the installed packages that a program imports before its first side effect.

The scan follows imports into the program's own modules, but never runs those modules. It evaluates
only their simple assignments, conditions and changes to sys.path, which decide what is imported.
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

from . import side_effects

# The folders of the standard library and of installed packages. When this is computed, the
# program's folder is not on sys.path yet.
_LIBRARY_FOLDERS = {
    os.path.dirname(os.__file__),
    *site.getsitepackages(),
    *(p for p in sys.path if p.endswith(("/site-packages", "/dist-packages", "/lib-dynload"))),
}
# The only modules that the scan really imports, so that it can evaluate expressions that use them.
_EVALUATED_MODULES = ("os", "pathlib", "sys", "typing")


class Location(NamedTuple):
    """A line of the user's program."""

    module: str
    file: str
    line: int

    def __str__(self) -> str:
        return f"{os.path.relpath(self.file)}:{self.line}"


NO_LOCATION = Location("__main__", "<preload>", 1)


class Import(NamedTuple):
    """One import of an installed package, with sys.path as the program has it at that line."""

    module: str
    names: tuple[str, ...]  # As in `from module import names`.
    search_path: tuple[str, ...]
    location: Location


class ImportScan(NamedTuple):
    """The result of scanning a program."""

    imports: list[Import]
    # Why the scan stopped. The user sees this if the scan did not reach an import of torch.
    stop_reason: str
    search_path: tuple[str, ...]  # sys.path where the scan stopped.
    main_file: str
    sources: list[bytes]  # The contents of each file that was scanned.


class _SideEffectError(Exception):
    """Stops the scan at a statement that may have side effects, or cannot be evaluated."""


def is_library(module: str, file: str) -> bool:
    """True if the module's top-level package lies directly in a folder of installed packages."""
    package = module.partition(".")[0]
    return file.startswith(tuple(f"{folder}/{package}" for folder in _LIBRARY_FOLDERS))


def covers(package: str, module: str) -> bool:
    """True if `module` is `package` or one of its submodules."""
    return f"{module}.".startswith(f"{package}.")


def _is_installed(spec: ModuleSpec, program_folder: str) -> bool:
    """True if the module is built in or installed, and so is not the user's own code."""
    folders = map(str, spec.submodule_search_locations or [])
    places = [*folders, *[spec.origin or ""] * spec.has_location]
    if not places or spec.name == "torch" or is_library(spec.name, places[0]):
        return True
    # A folder with dist-info in it was filled by `pip install --target`. The program's folder does
    # not count, because the user's own modules are mixed in there.
    folder = os.path.dirname(places[0])
    return folder != program_folder and any(glob.iglob("*.dist-info", root_dir=folder))


def _find(name: str) -> ModuleSpec | None:
    """Returns a module's spec. Unlike importlib's find_spec, this imports no parent package."""
    parent = name.rpartition(".")[0]
    if not parent:
        return importlib.util.find_spec(name)
    package = _find(parent)
    folders = package and package.submodule_search_locations
    return (
        PathFinder.find_spec(name.rpartition(".")[2], list(map(str, folders))) if folders else None
    )


class _Module:
    """Scans one of the program's own files, and tracks the names that the file has defined."""

    def __init__(self, scanner: "_Scanner", file: str, name: str, package: str) -> None:
        self._scanner, self._file, self._name, self._package = scanner, file, name, package
        self._aliases: dict[str, str] = {}
        self._values: dict[str, Any] = {"__file__": os.path.abspath(file), "__name__": name}

    def read(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self._scanner.location = Location(
                self._name, os.path.abspath(self._file), statement.lineno
            )
            self._read(statement)

    def _read(self, statement: ast.stmt) -> None:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            self._import(statement)
        elif side_effects.is_free_of_side_effects(statement, self._aliases):
            self._define(statement)
        elif side_effects.edits_search_path(statement, self._aliases):
            self._evaluate(statement)
        elif isinstance(statement, ast.If) and side_effects.is_free_of_side_effects(
            statement.test, self._aliases
        ):
            self.read(statement.body if self._evaluate(statement.test) else statement.orelse)
        elif isinstance(statement, ast.Try) and statement.handlers:
            try:
                self.read(statement.body)
            except ModuleNotFoundError:
                self.read(statement.handlers[0].body)
            else:
                self.read(statement.orelse)
            self.read(statement.finalbody)
        else:
            raise _SideEffectError

    def _import(self, statement: ast.Import | ast.ImportFrom) -> None:
        """Follows an import statement, and records the names that it binds."""
        if isinstance(statement, ast.Import):
            for alias in statement.names:
                self._scanner.follow(alias.name)
                first = alias.name.partition(".")[0]
                self._aliases[alias.asname or first] = alias.name if alias.asname else first
            roots = [alias.name for alias in statement.names]
        else:
            relative = "." * statement.level + (statement.module or "")
            roots = [importlib.util.resolve_name(relative, self._package)]
            self._scanner.follow(roots[0], tuple(alias.name for alias in statement.names))
            for alias in statement.names:
                self._aliases[alias.asname or alias.name] = f"{roots[0]}.{alias.name}"
        for alias, root in zip(statement.names, roots * len(statement.names), strict=False):
            self._values.pop(alias.asname or alias.name, None)
            if root.partition(".")[0] in _EVALUATED_MODULES:
                single_import = type(statement)(**{**vars(statement), "names": [alias]})
                self._define(single_import)

    def _define(self, statement: ast.stmt) -> None:
        """Evaluates a definition if it is simple, and otherwise forgets the names that it binds."""
        if isinstance(statement, ast.Assign | ast.AnnAssign | ast.Import | ast.ImportFrom):
            with contextlib.suppress(_SideEffectError):
                self._evaluate(statement)
                return
        for node in side_effects.evaluated_nodes(statement):
            if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
                self._values.pop(node.id, None)

    def _evaluate(self, node: ast.stmt | ast.expr) -> Any:
        """Runs a statement or evaluates an expression, using only the values known so far."""
        source = ast.unparse(node)
        if "env" in source and any(
            "env" in side_effects.dotted_name(part, self._aliases) for part in ast.walk(node)
        ):
            raise _SideEffectError  # Do not evaluate: the environment may differ between ranks.
        try:
            return (eval if isinstance(node, ast.expr) else exec)(source, self._values)
        except Exception as error:
            raise _SideEffectError from error


class _Scanner:
    """Collects the imports of installed packages from all of the program's files."""

    def __init__(self, named: Sequence[str]) -> None:
        self.imports: list[Import] = []
        self.sources: list[bytes] = []
        self.location = NO_LOCATION
        self.main_file = ""
        self._folder = ""  # The folder that Python puts first on sys.path for the program.
        self._named = named
        self._seen: set[str] = set()

    def follow(self, module: str, names: tuple[str, ...] = ()) -> None:
        """Records the import of an installed module, or scans a module of the user's own."""
        root = module.partition(".")[0]
        spec = _find(root)
        named = any(covers(each, module) for each in self._named)
        if spec and (named or _is_installed(spec, self._folder)):
            self.imports.append(Import(module, names, tuple(sys.path), self.location))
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
        """Scans the script, folder or `-m` module that this Python's command line names."""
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


def scan(named: Sequence[str]) -> ImportScan:
    """Scans the program that this Python was started with. `named` modules count as installed."""
    scanner, search_path = _Scanner(named), sys.path[:]
    try:
        scanner.read_program()
        stop_reason = "the program has no top-level import of torch"
    except _SideEffectError:
        stop_reason = runs_before_torch(str(scanner.location))
    except (ImportError, OSError, SyntaxError, ValueError) as error:
        stop_reason = str(error)  # The ranks will run into the same error and report it.
    at_end, sys.path[:] = tuple(sys.path), search_path
    return ImportScan(scanner.imports, stop_reason, at_end, scanner.main_file, scanner.sources)


def runs_before_torch(what: str) -> str:
    """Returns the reason to show when `what` stops the preloading before torch is imported."""
    return f"{what} runs before torch is imported and may affect it; import torch first"
