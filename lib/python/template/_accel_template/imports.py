"""What the template imports, and whether that still holds for the next attempt."""

import gc
import os
import re
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from importlib.machinery import PathFinder

from . import fresh, top
from .audit import Audit

_COMPILER = "torch._dynamo"
#: The compiler reads these as it is imported, which a program may count on being late.
_COMPILER_VARIABLES = re.compile(rb"""["'](TORCH(DYNAMO|INDUCTOR|_COMPILE)|TRITON)_""")


class SpoiledError(Exception):
    """`module` must be left to the ranks, and with `acts` all that the program imports after it."""

    def __init__(self, module: str, why: str, acts: bool) -> None:
        self.module, self.why, self.acts = module, why, acts


def _changed_at(file: str) -> int:
    return os.stat(file).st_mtime_ns if os.path.exists(file) else 0


class Imports:
    def __init__(self, named: Sequence[str], left_out: Mapping[str, bool], audit: Audit) -> None:
        """`left_out` has the modules that spoiled earlier templates, and whether each acts."""
        self._named, self._left_out, self._audit = named, left_out, audit
        self._top = top.read(named)
        self._own_path = sys.path[:]
        self._files: dict[str, int] = {}

    def refuse_shadows(self, modules: Iterable[str]) -> None:
        """The template's own modules must not stand in for the program's of the same name."""
        folders = [folder for folder in self._top.search_path if folder not in sys.path]
        for name in {module.partition(".")[0] for module in modules}:
            if (spec := PathFinder.find_spec(name, folders)) and spec.origin:
                sys.exit(f"{os.path.relpath(spec.origin)} has the name of a module of Python's")

    def load(self) -> None:
        steps, end = self._top.imports, self._top.end
        for index, step in enumerate(steps):
            if any(acts and top.covers(name, step.module) for name, acts in self._left_out.items()):
                steps, end = steps[:index], f"the import of {step.module}"
                break
        too_early = f"{end} runs before torch is imported, and may bear on that"
        if not self._named and all(
            step.module.partition(".")[0] in sys.stdlib_module_names for step in steps
        ):
            sys.exit(too_early)

        # Collecting would only take time, and in a rank it would copy the pages that it visits.
        gc.disable()
        for step in steps:
            self._load(step)
        has_torch = "torch" in sys.modules
        later = [*self._named]
        if has_torch and not self._sets_compiler(self._top):
            later.append(_COMPILER)
        for module in later:
            self._load(top.Import(module, (), self._top.search_path))
        if not has_torch and ("torch" in sys.modules or not self._named):
            sys.exit(too_early)
        gc.freeze()
        gc.enable()
        files = [vars(each).get("__file__") for each in _modules()]
        self._files = {
            file: _changed_at(file)
            for file in files
            if isinstance(file, str) and not top.is_library(file)
        }

    def change(self) -> str:
        """What has been edited that a rank would now import differently; empty if nothing."""
        for file, time in self._files.items():
            if _changed_at(file) != time:
                return file
        search_path, sys.path[:] = sys.path[:], self._own_path
        now = top.read(self._named)
        sys.path[:] = search_path
        same = now.imports[: len(self._top.imports)] == self._top.imports and self._sets_compiler(
            now
        ) == self._sets_compiler(self._top)
        return "" if same else "the top of the program"

    @staticmethod
    def _sets_compiler(program: top.Top) -> bool:
        return any(map(_COMPILER_VARIABLES.search, program.sources))

    def _load(self, step: top.Import) -> None:
        if any(top.covers(name, step.module) for name in self._left_out):
            return
        before = set(sys.modules)
        settings = dict(os.environb), sys.meta_path[:]
        # What earlier imports added stays, and what the program adds is for it to add.
        sys.path[:] = [*step.search_path, *_without(sys.path, self._own_path)]
        try:
            __import__(step.module, fromlist=step.names)
            failure = ""
        except BaseException as error:
            failure = f"raises {error!r}"
        sys.path[:] = _without(sys.path, _without(step.search_path, self._own_path))
        fresh.take_over_temporary_folder()

        loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
        if not failure and loaded <= sys.stdlib_module_names:
            return
        # Only the variable's absence may have made it fail.
        why = failure if failure and not self._audit.variables_used else self._audit.objection()
        if why:
            unknown = failure or (self._audit.variables_used and "torch" not in before)
            acts = bool(unknown) or settings != (dict(os.environb), sys.meta_path)
            raise SpoiledError(step.module, why, acts)


def _without(entries: Iterable[str], others: Collection[str]) -> list[str]:
    return [entry for entry in entries if entry not in others]


def _modules() -> list[object]:
    """Others in sys.modules may import something when they are looked at."""
    return [each for each in list(sys.modules.values()) if type(each) is type(sys)]
