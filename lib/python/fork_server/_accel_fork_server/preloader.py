"""Imports the program's packages into the fork server, and notices when they go out of date."""

import contextlib
import gc
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from importlib.machinery import PathFinder

from . import import_scan, reset_after_fork
from .audit import Audit

_COMPILER = "torch._dynamo"
# If the program's source mentions one of these variables, the fork server does not preload torch's
# compiler. The compiler reads them when it is imported, and the program may set one after `import
# torch`, relying on the compiler being imported later still.
_COMPILER_VARIABLES = re.compile(rb"""["'](TORCH(DYNAMO|INDUCTOR|_COMPILE)|TRITON)_""")


# Labels for an import that made the fork server unsafe to fork. The supervisor passes them to the
# next fork server, which skips that import. This label means that the program's later imports may
# depend on the skipped one, so preloading stops there.
_HAS_SIDE_EFFECTS = "side-effects"
# This label means that the skipped module imports torch before doing anything that could affect
# torch, so torch is preloaded in its place.
_IMPORTS_TORCH = "imports-torch"


class UnsafeImportError(Exception):
    """Importing `module` has made this process unsafe to fork, so each rank must import it."""

    def __init__(self, module: str, why: str, effects: list[str]) -> None:
        self.module, self.why, self.effects = module, why, effects


def _mtime(file: str) -> int:
    return os.stat(file).st_mtime_ns if os.path.exists(file) else 0


class Preloader:
    """Runs the program's imports in the fork server, and checks after each that forking is safe."""

    def __init__(
        self,
        named: Sequence[str],
        left_out: Mapping[str, str],
        audit: Audit,
        seeds: reset_after_fork.Seeds,
    ) -> None:
        """Scans the program.

        `named` lists the modules of --preload_modules. `left_out` maps each module whose import
        made an earlier fork server unsafe to fork to its labels, such as _HAS_SIDE_EFFECTS.
        """
        self._named, self._left_out, self._audit = named, left_out, audit
        self._scan = import_scan.scan(named)
        self._initial_path = sys.path[:]
        self._seeds = seeds
        self._files: dict[str, int] = {}

    def exit_if_shadowed(self, modules: Iterable[str]) -> None:
        """Exits if the program has a module with the name of one that the fork server imported.

        A forked rank would find the fork server's module in sys.modules, and never load the
        program's.
        """
        folders = [folder for folder in self._scan.search_path if folder not in sys.path]
        for name in {module.partition(".")[0] for module in modules}:
            if (spec := PathFinder.find_spec(name, folders)) and spec.origin:
                sys.exit(f"{os.path.relpath(spec.origin)} shadows a standard module")

    def load(self) -> None:
        """Imports the scanned modules, then those of --preload_modules, then torch's compiler.

        Raises UnsafeImportError if an import makes the process unsafe to fork. Exits with the
        reason if preloading would gain nothing, or would import torch earlier than the program
        allows.
        """
        steps, stop_reason = self._planned_imports()
        if not self._named and all(
            step.module.partition(".")[0] in sys.stdlib_module_names for step in steps
        ):
            sys.exit(stop_reason)

        # Garbage collection would only slow the imports. gc.freeze() below also keeps a rank's
        # collector from touching the imported objects, which would copy their shared pages.
        gc.disable()
        with _as_in_a_run_of(self._scan.main_file):
            for step in steps:
                if not self._load(step):
                    stop_reason = import_scan.runs_before_torch(str(step.location))
                    break
            has_torch = "torch" in sys.modules
            later = [*self._named]
            if has_torch and not self._configures_compiler(self._scan):
                later.append(_COMPILER)
            for module in later:
                if self._effects_of(module) is None:
                    self._load(
                        import_scan.Import(
                            module, (), self._scan.search_path, import_scan.NO_LOCATION
                        )
                    )
        if not has_torch and ("torch" in sys.modules or not self._named):
            sys.exit(stop_reason)
        gc.freeze()
        gc.enable()
        self._files = {
            file: _mtime(file)
            for name, module in _modules().items()
            if isinstance(file := vars(module).get("__file__"), str)
            and not import_scan.is_library(name, file)
        }

    def what_changed(self) -> str:
        """Names what the user has edited since the preloading, such as a file; empty if nothing."""
        for file, time in self._files.items():
            if _mtime(file) != time:
                return file
        search_path, sys.path[:] = sys.path[:], self._initial_path
        now = import_scan.scan(self._named)
        sys.path[:] = search_path
        # Compare the imports without their locations, since an edit may only have moved lines.
        before, after = ([step[:-1] for step in each.imports] for each in (self._scan, now))
        same = after[: len(before)] == before
        same &= self._configures_compiler(now) == self._configures_compiler(self._scan)
        return "" if same else "the program's list of imports"

    @staticmethod
    def _configures_compiler(program: import_scan.ImportScan) -> bool:
        return any(map(_COMPILER_VARIABLES.search, program.sources))

    def _effects_of(self, module: str) -> list[str] | None:
        """Returns the labels, such as _IMPORTS_TORCH, of a module that is unsafe to preload.

        Returns None for any other module.
        """
        found = [each for name, each in self._left_out.items() if import_scan.covers(name, module)]
        return " ".join(found).split() if found else None

    def _planned_imports(self) -> tuple[list[import_scan.Import], str]:
        """Returns the scanned imports that are not known to be unsafe, and why the list ends."""
        steps = []
        for step in self._scan.imports:
            effects = self._effects_of(step.module)
            if effects is None:
                steps.append(step)
                continue
            if _IMPORTS_TORCH in effects and self._effects_of("torch") is None:
                steps.append(step._replace(module="torch", names=()))
            if _HAS_SIDE_EFFECTS in effects:
                return steps, import_scan.runs_before_torch(f"the import of {step.module}")
        return steps, self._scan.stop_reason

    def _load(self, step: import_scan.Import) -> bool:
        """Runs one import, and raises UnsafeImportError if it made the process unsafe to fork.

        Returns False if the module lacks a name that the program imports from it, so that the
        program's own statement will fail.
        """
        before = set(sys.modules)
        settings = _variables(), sys.meta_path[:]
        self._audit.affects_torch = False
        # Use the program's sys.path at this line, plus what earlier imports added. The program's
        # own entries are removed again below, because each rank will add them itself.
        sys.path[:] = search_path = [*step.search_path, *_without(sys.path, self._initial_path)]
        failure, complete = "", False
        try:
            complete = _run(step)
        except BaseException as error:
            failure = f"raises {error!r}"
        reset_after_fork.remove_instantiator_folder()
        reordered = sys.path[: len(search_path)] != search_path
        sys.path[:] = _without(sys.path, _without(step.search_path, self._initial_path))

        loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
        if not failure and loaded <= sys.stdlib_module_names:
            return complete
        # If a failed import used a per-rank variable, report that: the variable is not set here,
        # which may be the only cause of the failure.
        side_effect = (
            (failure and (self._audit.variables_used or failure))
            or (reordered and "changes the order of sys.path")
            or (
                self._seeds.global_was_seeded()
                and "seeds a random generator, which each rank must do itself"
            )
        )
        if not (why := side_effect or self._seeds.problem() or self._audit.problem()):
            return complete
        affects_torch = self._audit.affects_torch
        has_side_effects = side_effect or affects_torch or settings != (_variables(), sys.meta_path)
        imports_torch = "torch" in loaded and not (affects_torch or reordered)
        effects = [_HAS_SIDE_EFFECTS] * bool(has_side_effects) + [_IMPORTS_TORCH] * imports_torch
        raise UnsafeImportError(step.module, why, effects)


def _run(step: import_scan.Import) -> bool:
    """Imports the module, and returns True if it has all the names that the program imports.

    The import runs as if from the program's own line, so that warnings point to that line.
    """
    module, file, line = step.location
    code = compile("\n" * (line - 1) + "__import__(step[0], fromlist=step[1])", file, "eval")
    imported = eval(code, {"__name__": module, "__file__": file, "step": step})
    return all(name == "*" or hasattr(imported, name) for name in step.names)


@contextlib.contextmanager
def _as_in_a_run_of(file: str) -> Iterator[None]:
    """Sets __main__.__file__ and sys.argv[0] as they are while Python runs `file`.

    Without a main file, libraries assume that they are in an interactive session.
    """
    main, first = vars(sys.modules["__main__"]), sys.argv[0]
    main["__file__"] = file
    if first == "-m":
        sys.argv[0] = file
    yield
    del main["__file__"]
    sys.argv[0] = first


def _variables() -> object:
    """Returns a copy of the environment, bypassing the hooks with which Audit records reads."""
    return dict(os.environ._data)  # type: ignore[attr-defined]


def _without(entries: Iterable[str], others: Collection[str]) -> list[str]:
    return [entry for entry in entries if entry not in others]


def _modules() -> dict[str, object]:
    """Returns the plain modules in sys.modules. Inspecting a lazy module could start an import."""
    return {name: each for name, each in list(sys.modules.items()) if type(each) is type(sys)}
