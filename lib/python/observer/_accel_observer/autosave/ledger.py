"""Lists a job's complete checkpoints in files, and decides which are deleted.

The files lie in OUTPUT_DIRECTORY/_accel/JOB/. A checkpoint counts as complete only once it has an
entry there, and only while its files still match that entry. The name begins with an underscore
because Trainer leaves such names out when it uploads the output directory.
"""

from __future__ import annotations

import base64
import contextlib
import dataclasses
import hashlib
import json
import os
import shutil
import uuid
from pathlib import Path
from typing import Any

from .. import try_or
from .identity import Identity

_FORMAT = 1
_FOLDER = "_accel"
# How many entries a training keeps. An older checkpoint serves if the newer ones get damaged.
_KEPT_ENTRIES = 3

# What one rank needs beside the checkpoint, such as its random states, by name.
States = dict[str, bytes]


@dataclasses.dataclass(frozen=True)
class Entry:
    """The first line of an entry's file. Each further line holds the States of one rank."""

    identity: Identity
    training: str  # A random name, which a training keeps when it is resumed.
    serial: int  # Rises with each save of the job.
    step: int
    progress: dict[str, Any]  # What the framework's adapter needs in order to resume.
    slurm_launch: str
    requeues: int
    path: str = ""
    is_extra: bool = False  # True if accel made the checkpoint, and not the script.
    moved_from: str = ""  # The path of a checkpoint of the script's that accel has set aside.
    files: dict[str, str] = dataclasses.field(default_factory=dict)
    file: str = ""  # The entry's own file.

    @property
    def job(self) -> str:
        return Path(self.file).parent.name

    def is_intact(self) -> bool:
        try:
            return all(
                _digest(Path(self.path, name)) == known for name, known in self.files.items()
            )
        except OSError:
            return False

    def has_finished(self) -> bool:
        """True if the training has run to its end, although maybe after this checkpoint."""
        folder = Path(self.identity.directory, _FOLDER)
        return any(folder.glob(f"*/{self.training}.finished"))

    def read_states(self) -> list[States]:
        lines = Path(self.file).read_text().splitlines()[1:]
        return [
            {name: base64.b64decode(state) for name, state in json.loads(line).items()}
            for line in lines
        ]


def read_entries(directory: str) -> list[Entry]:
    """Returns the entries of all jobs in an output directory, without those that are damaged."""
    entries = []
    for file in Path(directory, _FOLDER).glob("*/*.jsonl"):
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
            entries.append(_read(file))
    return entries


def _read(file: Path) -> Entry:
    with file.open() as lines:
        fields = json.loads(lines.readline())
    if fields.pop("format") != _FORMAT:
        raise ValueError("a later release of accel has written this entry")
    return Entry(**{**fields, "identity": Identity(**fields["identity"]), "file": str(file)})


def still_needed(entries: list[Entry]) -> list[Entry]:
    """Returns the newest of a training's entries, and a few older ones of the script's."""
    *older, newest = entries
    kept = [each for each in older if not each.is_extra and each.path != newest.path]
    return [*kept, newest][-_KEPT_ENTRIES:]


def size_of(entry: Entry) -> int:
    return sum(file.stat().st_size for file in _files(Path(entry.path)))


def remove(path: str | Path) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path, ignore_errors=True)
    else:
        with contextlib.suppress(OSError):
            os.unlink(path)


def sync(path: Path) -> None:
    """Waits until the files at `path` are on disk, so that they outlast a power cut."""
    for file in _files(path):
        with file.open("rb") as opened:
            os.fsync(opened.fileno())


class Ledger:
    """The folder of one job in one output directory. Only one rank at a time may change it."""

    def __init__(self, directory: str, job: str) -> None:
        self.folder = Path(directory, _FOLDER, job)
        self._saving = self.folder / "saving"

    def add(self, entry: Entry, states: list[States], written_at: str | Path) -> Entry:
        """Lists the checkpoint that lies at `written_at`, and is or will be at `entry.path`."""
        root = Path(written_at)
        # A callback may rewrite the model card after the save, which does no harm.
        needed = [file for file in _files(root) if file.suffix != ".md"]
        files = {os.path.relpath(file, root): _digest(file) for file in needed}
        if not files:
            raise FileNotFoundError(f"no checkpoint was written to {root}")
        lines = [
            {name: base64.b64encode(s).decode() for name, s in each.items()} for each in states
        ]
        return self._write(
            dataclasses.replace(entry, files=files), "\n".join(map(json.dumps, lines))
        )

    def set_aside(self, entry: Entry) -> Entry:
        """Moves a checkpoint into this folder, where no framework overwrites or rotates it."""
        source = Path(entry.path)
        if source.parent.parent.parent.name == _FOLDER:
            return entry
        target = self.new_folder("kept") / source.name
        # Write the new entry first, so that one of the two entries is right at every moment.
        states = Path(entry.file).read_text().partition("\n")[2]
        origin = "" if entry.is_extra else entry.path
        moved = dataclasses.replace(entry, path=str(target), is_extra=True, moved_from=origin)
        moved = self._write(moved, states)
        try:
            # The script's own file stays in place, because it is replaced in one step.
            (os.link if source.is_file() and not entry.is_extra else os.rename)(source, target)
        except OSError:  # The checkpoint is on another file system, or this one cannot do that.
            self.forget(moved)
            return entry
        remove(entry.file)
        return moved

    def new_folder(self, purpose: str) -> Path:
        folder = self.folder / f"{purpose}-{uuid.uuid4().hex[:8]}"
        folder.mkdir(parents=True)
        return folder

    def prune(self, entries: list[Entry]) -> list[Entry]:
        """Deletes the extra checkpoints that the last entry replaces, and returns the rest."""
        kept = still_needed(entries)
        for entry in entries:
            if entry not in kept:
                self.forget(entry, keeps_files=entry.path == kept[-1].path)
        return kept

    def forget(self, entry: Entry, keeps_files: bool = False) -> None:
        # If the files have changed, someone else has written a checkpoint of the same name.
        if entry.is_extra and not keeps_files and entry.is_intact():
            if entry.moved_from and not os.path.lexists(entry.moved_from):
                with contextlib.suppress(OSError):  # Nothing has replaced it, so give it back.
                    os.rename(entry.path, entry.moved_from)
            else:
                remove(entry.path)
        remove(entry.file)
        if Path(entry.path).parent.parent.parent.name == _FOLDER:
            with contextlib.suppress(OSError):
                Path(entry.path).parent.rmdir()

    def note_saving(self, path: str | None) -> None:
        """Notes where the script is about to save, or with None that it has finished."""
        if path is None:
            return remove(self._saving)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._saving.write_bytes(os.fsencode(path))

    def note_finished(self, training: str) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / f"{training}.finished").touch()

    def clear_interrupted_saves(self, entries: list[Entry]) -> str | None:
        """Deletes accel's own unfinished saves, and moves one of the script's out of the way.

        Trainer would take the script's unfinished checkpoint for the newest. Returns its old path.
        """
        in_use = {Path(each.path) for each in entries if each.is_intact()}
        for folder in self.folder.glob("writing-*"):
            if not any(path.parent == folder for path in in_use):
                remove(folder)
        with contextlib.suppress(OSError):
            path = Path(os.fsdecode(self._saving.read_bytes()))
            self.note_saving(None)
            if path.is_absolute() and path.is_dir() and path not in in_use:
                path.rename(self.new_folder("incomplete") / path.name)
                return str(path)
        return None

    def _write(self, entry: Entry, states: str) -> Entry:
        self.folder.mkdir(parents=True, exist_ok=True)
        file = self.folder / f"step-{entry.step}-{uuid.uuid4().hex[:8]}.jsonl"
        fields = {**vars(entry), "identity": vars(entry.identity), "format": _FORMAT}
        del fields["file"]
        unfinished = file.with_suffix(".part")
        try:
            unfinished.write_text(f"{json.dumps(fields, default=_to_number)}\n{states}")
            unfinished.rename(file)
        finally:
            remove(unfinished)
        # Return what a reader would get, which has no tensors and can be sent to any rank.
        return _read(file)


def _to_number(value: Any) -> float | None:
    """Converts a tensor, such as a metric in an entry's progress, for JSON."""
    return try_or(lambda: float(value), None)


def _files(path: Path) -> list[Path]:
    return [path] if path.is_file() else sorted(each for each in path.rglob("*") if each.is_file())


def _digest(file: Path) -> str:
    """Returns a digest of the file's size and of a few pieces. Reading all could take minutes."""
    piece = 4096
    size = file.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with file.open("rb") as opened:
        for offset in (0, size // 3, 2 * size // 3, max(size - piece, 0)):
            digest.update(os.pread(opened.fileno(), piece, offset))
    return digest.hexdigest()[:16]
