"""How the build gets a library that the machine lacks."""

import hashlib
import shutil
import subprocess
from pathlib import Path

import pytest

from support.jobs import write

FETCH = Path(__file__).parents[2] / "lib/cmake/AccelFetch.cmake"


@pytest.fixture
def configure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("tiny/CMakeLists.txt", 'message(STATUS "tiny is configured")')
    archive = Path(shutil.make_archive("tiny", "gztar", base_dir="tiny")).resolve()
    found = archive.as_uri()
    pinned = hashlib.sha256(archive.read_bytes()).hexdigest()

    def run(*settings, url=found, sha256=pinned):
        write(
            "CMakeLists.txt",
            f"""
            cmake_minimum_required(VERSION 3.25)
            project(user LANGUAGES NONE)
            include("{FETCH}")
            _accel_fetch(tiny "{url}" {sha256})
            """,
        )
        command = ["cmake", "-G", "Ninja", "-B", "build", *settings]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        return result.returncode, " ".join((result.stdout + result.stderr).split())

    return run


def test_a_pinned_archive_is_built_in(configure):
    code, output = configure()
    assert code == 0 and "tiny is configured" in output, output


def test_a_named_source_folder_needs_no_download(configure):
    setting = f"-DFETCHCONTENT_SOURCE_DIR_TINY={Path('tiny').resolve()}"
    code, output = configure(setting, url="file:///absent.tar.gz")
    assert code == 0 and "tiny is configured" in output, output


@pytest.mark.parametrize(
    ("fault", "cause"),
    [({"url": "file:///absent.tar.gz"}, "cannot be downloaded"), ({"sha256": "0" * 64}, "SHA-256")],
)
def test_a_failed_download_names_the_packages(configure, fault, cause):
    code, output = configure(**fault)
    assert code != 0 and cause in output and "libcli11-dev" in output
    assert "tiny is configured" not in output
