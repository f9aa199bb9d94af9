"""A library can include only the libraries that it links."""

import json
import shlex
import subprocess

import pytest

from support.jobs import BUILD


@pytest.mark.parametrize(
    ("library", "header", "allowed"),
    [
        ("plan", "config/options.hpp", True),
        ("plan", "supervise/job_state.hpp", False),
        ("analysis", "render/report.hpp", False),
        ("supervise", "remote/uplink.hpp", False),
        ("config", "host/host.hpp", False),
        ("contract", "base/os/fd.hpp", True),
        ("contract", "base/log.hpp", False),
    ],
)
def test_layers(library, header, allowed):
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    entry = next(entry for entry in entries if f"accel_{library}.dir/Unity" in entry["file"])
    words = shlex.split(entry["command"])
    command = [words[0], *(word for word in words if word.startswith("-I")), "-M", "-xc++", "-"]
    probe = f'#if __has_include("{header}")\n#error found\n#endif\n'
    result = subprocess.run(command, input=probe, text=True, capture_output=True)
    assert (result.returncode, "found" in result.stderr) == (int(allowed), allowed)
