"""Reading the job records that a test's jobs have left."""

import json
import os
from pathlib import Path


def jobs_folder():
    return Path(os.environ["XDG_STATE_HOME"], "accel/jobs")


def job_ids():
    return sorted(path.name for path in jobs_folder().glob("*"))


def events_of(job):
    """The whole events that the job's launchers have written so far."""
    texts = [file.read_text() for file in (jobs_folder() / job).iterdir()]
    return [json.loads(line) for text in texts for line in text.split("\n")[:-1]]
