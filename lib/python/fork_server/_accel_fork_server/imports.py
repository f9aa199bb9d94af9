"""What the template imports, and whether that still holds for the next attempt."""

import contextlib
import gc
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from importlib.machinery import PathFinder

from . import fresh, top
from .audit import Audit

_COMPILER = "torch._dynamo"
#: The compiler reads these as it is imported, which a program may count on being late.
_COMPILER_VARIABLES = re.compile(rb"""["'](TORCH(DYNAMO|INDUCTOR|_COMPILE)|TRITON)_""")


# The effects of an import that is left to the ranks.
_ACTS = "acts"  # What the program imports after it may depend on it.
_BRINGS_TORCH = "brings-torch"  # It imports torch before it does anything that bears on that.


class SpoiledError(Exception):
    """`module` must be left to the ranks."""

    def __init__(self, module: str, why: str, effects: list[str]) -> None:
        self.module, self.why, self.effects = module, why, effects


def _changed_at(file: str) -> int:
    return os.stat(file).st_mtime_ns if os.path.exists(file) else 0


class Imports:
    def __init__(
        self, named: Sequence[str], left_out: Mapping[str, str], audit: Audit, seeds: fresh.Seeds
    ) -> None:
        """`left_out` has the modules that spoiled earlier templates, with their effects."""
        self._named, self._left_out, self._audit = named, left_out, audit
        self._top = top.read(named)
        self._own_path = sys.path[:]
        self._seeds = seeds
        self._files: dict[str, int] = {}

    def refuse_shadows(self, modules: Iterable[str]) -> None:
        """The template's own modules must not stand in for the program's of the same name."""
        folders = [folder for folder in self._top.search_path if folder not in sys.path]
        for name in {module.partition(".")[0] for module in modules}:
            if (spec := PathFinder.find_spec(name, folders)) and spec.origin:
                sys.exit(f"{os.path.relpath(spec.origin)} has the name of a module of Python's")

    def load(self) -> None:
        steps, end = self._steps()
        if not self._named and all(
            step.module.partition(".")[0] in sys.stdlib_module_names for step in steps
        ):
            sys.exit(end)

        # Collecting would only take time, and in a rank it would copy the pages that it visits.
        gc.disable()
        with _as_in_a_run_of(self._top.main_file):
            for step in steps:
                if not self._load(step):
                    end = top.too_early(str(step.place))
                    break
            has_torch = "torch" in sys.modules
            later = [*self._named]
            if has_torch and not self._sets_compiler(self._top):
                later.append(_COMPILER)
            for module in later:
                if self._effects_of(module) is None:
                    self._load(top.Import(module, (), self._top.search_path, top.NOWHERE))
        if not has_torch and ("torch" in sys.modules or not self._named):
            sys.exit(end)
        gc.freeze()
        gc.enable()
        self._files = {
            file: _changed_at(file)
            for name, module in _modules().items()
            if isinstance(file := vars(module).get("__file__"), str)
            and not top.is_library(name, file)
        }

    def change(self) -> str:
        """What has been edited that a rank would now import differently; empty if nothing."""
        for file, time in self._files.items():
            if _changed_at(file) != time:
                return file
        search_path, sys.path[:] = sys.path[:], self._own_path
        now = top.read(self._named)
        sys.path[:] = search_path
        # Lines may have moved.
        before, after = ([step[:-1] for step in each.imports] for each in (self._top, now))
        same = after[: len(before)] == before
        same &= self._sets_compiler(now) == self._sets_compiler(self._top)
        return "" if same else "the top of the program"

    @staticmethod
    def _sets_compiler(program: top.Top) -> bool:
        return any(map(_COMPILER_VARIABLES.search, program.sources))

    def _effects_of(self, module: str) -> list[str] | None:
        """None unless it is left out."""
        found = [each for name, each in self._left_out.items() if top.covers(name, module)]
        return " ".join(found).split() if found else None

    def _steps(self) -> tuple[list[top.Import], str]:
        """Those of the top that earlier templates have not ruled out, and why there are no more."""
        steps = []
        for step in self._top.imports:
            effects = self._effects_of(step.module)
            if effects is None:
                steps.append(step)
                continue
            if _BRINGS_TORCH in effects and self._effects_of("torch") is None:
                steps.append(step._replace(module="torch", names=()))
            if _ACTS in effects:
                return steps, top.too_early(f"the import of {step.module}")
        return steps, self._top.end

    def _load(self, step: top.Import) -> bool:
        """False if the program's own statement will fail, for a name that the module lacks."""
        before = set(sys.modules)
        settings = _variables(), sys.meta_path[:]
        self._audit.early = False
        # What earlier imports added stays, and what the program adds is for it to add.
        sys.path[:] = search_path = [*step.search_path, *_without(sys.path, self._own_path)]
        failure, complete = "", False
        try:
            complete = _run(step)
        except BaseException as error:
            failure = f"raises {error!r}"
        fresh.take_over_temporary_folder()
        reordered = sys.path[: len(search_path)] != search_path
        sys.path[:] = _without(sys.path, _without(step.search_path, self._own_path))

        loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
        if not failure and loaded <= sys.stdlib_module_names:
            return complete
        # Only a variable's absence may have made it fail.
        action = (
            (failure and (self._audit.variables_used or failure))
            or (reordered and "changes the order of sys.path")
            or (self._seeds.were_chosen() and "seeds a random generator, which is each rank's own")
        )
        if not (why := action or self._seeds.objection() or self._audit.objection()):
            return complete
        early = self._audit.early
        acts = action or early or settings != (_variables(), sys.meta_path)
        brings_torch = "torch" in loaded and not (early or reordered)
        effects = [_ACTS] * bool(acts) + [_BRINGS_TORCH] * brings_torch
        raise SpoiledError(step.module, why, effects)


def _run(step: top.Import) -> bool:
    """From the program's own line, for warnings. Whether the module has all the names."""
    module, file, line = step.place
    code = compile("\n" * (line - 1) + "__import__(step[0], fromlist=step[1])", file, "eval")
    imported = eval(code, {"__name__": module, "__file__": file, "step": step})
    return all(name == "*" or hasattr(imported, name) for name in step.names)


@contextlib.contextmanager
def _as_in_a_run_of(file: str) -> Iterator[None]:
    """Without a main file, libraries believe that they are in an interactive session."""
    main, first = vars(sys.modules["__main__"]), sys.argv[0]
    main["__file__"] = file
    if first == "-m":
        sys.argv[0] = file
    yield
    del main["__file__"]
    sys.argv[0] = first


def _variables() -> object:
    """Past the audit."""
    return dict(os.environ._data)  # type: ignore[attr-defined]


def _without(entries: Iterable[str], others: Collection[str]) -> list[str]:
    return [entry for entry in entries if entry not in others]


def _modules() -> dict[str, object]:
    """Others in sys.modules may import something when they are looked at."""
    return {name: each for name, each in list(sys.modules.items()) if type(each) is type(sys)}
