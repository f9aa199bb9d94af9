"""Finds, writes and lists the checkpoints of one training, on all ranks together."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import shutil
import textwrap
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .. import observer
from . import ledger, ranks, rescue
from .identity import Identity, objection
from .ledger import Entry, Ledger, States
from .mark import Framework, Mark


class AutosaveError(RuntimeError):
    __module__ = "builtins"  # Tracebacks then show the class's name without a module.


def warn(text: str) -> None:
    observer.send_event("autosave_warning", {"text": text})


@dataclasses.dataclass
class _Choice:
    """What rank 0 has found for the training."""

    entries: list[Entry]  # The training's intact checkpoints, the newest last.
    others: list[Entry]  # The newest checkpoint of each earlier training in the directory.
    serial: int
    interrupted: str | None
    name: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex[:12])


class Checkpoints:
    def __init__(self, framework: Framework, identity: Identity, job: dict[str, Any]) -> None:
        """Looks for the checkpoint to resume from. `job` is the reply to TrainingBegins."""
        self._framework, self._identity, self._job = framework, identity, job
        self._ledger = Ledger(identity.directory, job["job"])
        self._is_first = ranks.rank() == 0
        self._leads_machine = observer.launch_env.get("ACCEL_SLOT") == "0"
        # A machine that has just joined knows of no earlier checkpoint, so ask all of them.
        known = ranks.gather((job["directories"], job["expected_checkpoint"]))
        choice = ranks.broadcast(self._choose(known) if self._is_first else None)
        assert choice is not None
        self._entries, self._others, self._serial = choice.entries, choice.others, choice.serial
        # A random name for this attempt at the training.
        self.name = choice.name
        # The script's checkpoint whose save was cut short, and which has now been moved away.
        self.interrupted = choice.interrupted
        self.resumes: Entry | None = self._entries[-1] if self._entries else None
        self._training = self.resumes.training if self.resumes else self.name
        self.saved_step = self.resumes.step if self.resumes else 0
        self.seconds_to_save: float | None = None
        self.saved_at = time.monotonic()

    def read_states(self, is_readable: Callable[[Path], bool]) -> States:
        """Returns this rank's states in the checkpoint that the training resumes from."""
        assert self.resumes is not None
        path = self.resumes.path
        blind = [r for r, sees in enumerate(ranks.all_gather(is_readable(Path(path)))) if not sees]
        if blind:
            raise AutosaveError(
                f"rank {blind[0]} cannot read {path}, from which the job must resume. Put the "
                "output directory on a file system that all machines share, or copy the checkpoint "
                "to each machine, and run 'accel resume'"
            )
        saved = self.resumes.read_states() if self._is_first else None
        world_size = ranks.world_size()
        return ranks.scatter(saved and [saved[rank % len(saved)] for rank in range(world_size)])

    def announce_resume(self, note: str) -> None:
        assert self.resumes is not None
        if self._leads_machine:
            self._announce(self.resumes, "resumed", 0, note, self._is_first)

    def save(self, mark: Mark, reason: str) -> str | None:
        """Writes an extra checkpoint with all ranks. Returns what went wrong, if anything did."""
        began = time.monotonic()
        self._serial += 1
        written = self._staging_path(f"{self.name}-{self._serial}", mark)
        target, error = ranks.broadcast(self._plan(mark) if self._is_first else (written, None))
        if error:
            return error
        try:
            try:
                written.parent.mkdir(parents=True, exist_ok=True)
                self._framework.write(written, mark, None)
            except (KeyboardInterrupt, SystemExit):
                raise
            except BaseException as failure:  # torch's CheckpointException is not an Exception.
                error = _describe(failure)
            results = ranks.gather((error, mark.all_states()))
            error = next((each for each, _ in results if each), None)
            entry = None
            if self._is_first and not error:
                try:
                    entry = self._install(mark, [states for _, states in results], written, target)
                except OSError as failure:
                    error = _describe(failure)
            entry, error = ranks.broadcast((entry, error))
        except BaseException:
            error = error or "interrupted"
            raise
        finally:
            if error and self._leads_machine:
                self._discard(written)
        if entry:
            if self._leads_machine and not self._is_first:
                self._follow_on_own_disk(written, entry)
            self._saved(entry, reason, began)
        return error

    def rescue(self, mark: Mark, all_states: Callable[[], tuple[list[States], list[int]]]) -> None:
        """Writes an extra checkpoint alone, unless another rank has already begun to."""
        began = time.monotonic()
        self._serial += 2  # Another rank may be one save ahead.
        written = self._staging_path(f"{self.name}-rescue", mark)
        claim = self._ledger.folder / f"{self.name}.rescued"
        try:
            claim.parent.mkdir(parents=True, exist_ok=True)
            claim.touch(exist_ok=False)
        except FileExistsError:
            return
        try:
            target, error = self._plan(mark)
            if error:
                raise OSError(error)
            states, lost = all_states()
            written.parent.mkdir()
            with rescue.as_rank_zero():
                self._framework.write(written, mark, states)
            entry = self._install(mark, states, written, target)
        except BaseException:
            self._discard(written)
            raise
        note = f"the random states of {len(lost)} of {len(states)} ranks were lost" if lost else ""
        self._entries = self._ledger.prune([*self._entries, entry])
        self.saved_step = entry.step
        self._announce(entry, "rescue", time.monotonic() - began, note, announces=True)

    def script_saves(self, path: str, write: Callable[[], Mark | None]) -> None:
        """Lists a checkpoint that the script writes, and protects the last one in the meantime.

        `write` saves to `path` on all ranks, and returns the mark at which it has saved. It returns
        None if the training cannot be resumed from that checkpoint.
        """
        began = time.monotonic()
        self._serial += 1
        if self._is_first:
            with self._tolerating_errors():
                self._make_way_for(path)
        self._entries = ranks.broadcast(self._entries)
        mark = write()
        states = ranks.gather(mark and mark.all_states())
        entry = None
        if self._is_first:
            with self._tolerating_errors():
                if mark:
                    all_states = [each or {} for each in states]
                    entry = self._ledger.add(self._entry(mark, path, False), all_states, path)
            self._ledger.note_saving(None)
        if entry := ranks.broadcast(entry):
            self._saved(entry, "script", began)

    def finish(self, keeps_last: bool) -> None:
        """Hides the last extra checkpoint. The supervisor deletes it once the job has succeeded."""
        if self._is_first and self._entries:
            with self._tolerating_errors():
                self._ledger.note_finished(self._training)
                # The attempt that failed may have written its last step twice: a save and a rescue.
                self._entries = self._ledger.prune(self._entries)
                if self._entries[-1].is_extra or keeps_last:
                    self._ledger.set_aside(self._entries[-1])

    def _choose(self, known: list[tuple[list[str], str]]) -> _Choice:
        identity, job = self._identity, self._job
        directories = {identity.directory, *(each for some, _ in known for each in some)}
        everything = [entry for each in directories for entry in ledger.read_entries(each)]
        entries = sorted(filter(self._is_of_this_job, everything), key=lambda each: each.serial)
        interrupted = None
        for name in {job["job"], *job["earlier_jobs"], *(each.job for each in entries)}:
            earlier = Ledger(identity.directory, name)
            interrupted = earlier.clear_interrupted_saves(entries) or interrupted

        here = [each for each in entries if each.identity.directory == identity.directory]
        intact = [each for each in entries if each.is_intact()]
        objections = {each.file: self._objection(each, bool(here)) for each in intact}
        fitting = [each for each in intact if not objections[each.file]]
        own = [each for each in intact if fitting and each.training == fitting[-1].training]
        newest = {each.training: each for each in intact if each in here and each not in own}
        others = []
        for entry in newest.values():
            if entry.identity.index_in_directory < identity.index_in_directory:
                others.append(entry)
            elif entry.identity.index_in_directory > identity.index_in_directory:
                # This training's saves would overwrite that checkpoint, or rotate it away.
                self._ledger.set_aside(entry)
            elif not own:
                why = objections[entry.file]
                warn(f"the training starts afresh and not from {entry.path}: {why}")
        expected = next((path for _, path in known if path), None)
        if expected and not intact and identity.index_in_directory == 0:
            warn(f"the training starts afresh, because {expected} is missing or has been changed")
        return _Choice(own, others, entries[-1].serial if entries else 0, interrupted)

    def _is_of_this_job(self, entry: Entry) -> bool:
        job = self._job
        return entry.job in (job["job"], *job["earlier_jobs"]) or (
            entry.slurm_launch == job["slurm_launch"] and entry.requeues < job["requeues"]
        )

    def _objection(self, entry: Entry, has_entries_here: bool) -> str | None:
        saved, new = entry.identity, self._identity
        has_moved = saved.directory != new.directory
        # A batch script may launch one command many times, and vary only its environment.
        is_before_requeue = entry.job not in (self._job["job"], *self._job["earlier_jobs"])
        if is_before_requeue and (
            saved.seed != new.seed or (has_moved and saved.inputs != new.inputs)
        ):
            return "the seed or the data differ"
        if has_moved and has_entries_here:
            return "it belongs to another training of this script"
        return objection(saved, new, entry.has_finished(), self._job["is_explicit"])

    def _make_way_for(self, path: str) -> None:
        """Moves away what the script's save would overwrite, or would count in its rotation."""
        if self._entries and (self._entries[-1].is_extra or self._entries[-1].path == path):
            self._entries[-1] = self._ledger.set_aside(self._entries[-1])
        if self._job["restart_can_follow"]:
            self._others = [
                self._ledger.set_aside(e) if e.path == path else e for e in self._others
            ]
        self._ledger.note_saving(path)

    def _staging_path(self, name: str, mark: Mark) -> Path:
        final = self._framework.checkpoint_path(mark.step)
        return self._ledger.folder / f"writing-{name}" / final.name

    def _plan(self, mark: Mark) -> tuple[Path, str | None]:
        """Returns where an extra checkpoint is to end up, and why it cannot be written, if so."""
        target = self._framework.checkpoint_path(mark.step)
        try:
            # A rank that runs out of space halfway can leave the others waiting in a collective.
            self._ledger.folder.mkdir(parents=True, exist_ok=True)
            free = shutil.disk_usage(self._ledger.folder)
            needed = sum(map(ledger.size_of, self._entries[-1:]))
            if free.total > 0 and free.free < needed:
                return target, f"the disk has {free.free >> 20} MiB free, and needs {needed >> 20}"
        except OSError as failure:
            return target, _describe(failure)
        return target, None

    def _install(self, mark: Mark, states: list[States], written: Path, target: Path) -> Entry:
        """Lists an extra checkpoint, and moves it from `written` to `target` in one step.

        It stays where it is if `target` is taken, for example by a checkpoint of another job.
        """
        ledger.sync(written)
        if not os.path.lexists(target):
            entry = self._ledger.add(self._entry(mark, str(target), True), states, written)
            try:
                target.parent.mkdir(parents=True, exist_ok=True)
                written.rename(target)
            except OSError:  # The target is on another file system, or this one cannot rename.
                ledger.remove(entry.file)
            else:
                ledger.remove(written.parent)
                return entry
        return self._ledger.add(self._entry(mark, str(written), True), states, written)

    def _discard(self, written: Path) -> None:
        listed = ledger.read_entries(self._identity.directory)
        if not any(each.path == str(written) for each in listed):
            ledger.remove(written.parent)

    def _follow_on_own_disk(self, written: Path, entry: Entry) -> None:
        """Repeats rank 0's move on a machine that has saved a copy to a disk of its own."""
        with contextlib.suppress(OSError):
            if not os.path.exists(entry.file) and not os.path.lexists(entry.path):
                written.rename(entry.path)
                ledger.remove(written.parent)
                for older in self._entries:
                    if older.is_extra and older.path != entry.path:
                        ledger.remove(older.path)

    def _entry(self, mark: Mark, path: str, is_extra: bool) -> Entry:
        slurm = self._job["slurm_launch"], self._job["requeues"]
        return Entry(
            self._identity,
            self._training,
            self._serial,
            mark.step,
            mark.progress,
            *slurm,
            path,
            is_extra,
        )

    def _saved(self, entry: Entry, event: str, began: float) -> None:
        # Every rank keeps the list, because any rank may have to rescue.
        if self._is_first:
            self._entries = self._ledger.prune([*self._entries, entry])
        else:
            self._entries = ledger.still_needed([*self._entries, entry])
        self.saved_step, self.saved_at = entry.step, time.monotonic()
        self.seconds_to_save = self.saved_at - began
        if self._leads_machine:
            note = "accel deletes this checkpoint if the job succeeds" if event == "end" else ""
            self._announce(entry, event, self.seconds_to_save, note, self._is_first)

    def _announce(
        self, entry: Entry, event: str, seconds: float, note: str, announces: bool
    ) -> None:
        where = {"path": entry.path, "directory": entry.identity.directory, "job": entry.job}
        what = {"event": event, "step": entry.step, "seconds": seconds, "note": note}
        observer.send_event("checkpoint", {**where, **what, "announces": announces})

    @contextlib.contextmanager
    def _tolerating_errors(self) -> Iterator[None]:
        """Keeps a failure of accel's own bookkeeping from ending a healthy job."""
        try:
            yield
        except OSError as error:
            warn(f"accel cannot list the checkpoints in {self._ledger.folder}: {error.strerror}")


def _describe(error: BaseException) -> str:
    # torch's CheckpointException holds the errors of several ranks.
    for cause, _ in getattr(error, "failures", {}).values():
        return _describe(cause)
    return textwrap.shorten(f"{type(error).__name__}: {error}", 300, placeholder=" ...")
