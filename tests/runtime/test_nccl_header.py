"""Tests that configuring the build fails with an nccl.h that differs from LibTorch's NCCL."""

import re
import subprocess
from pathlib import Path

import pytest

from support.jobs import ROOT, write

CACHE = ROOT / "build-cuda" / "CMakeCache.txt"


@pytest.mark.torch
@pytest.mark.skipif(not CACHE.exists(), reason="there is no build against a LibTorch with CUDA")
def test_another_versions_header_is_refused():
    kept = re.findall(r"^(?:Torch_ROOT|CMAKE_PREFIX_PATH):.*", CACHE.read_text(), re.M)
    write("nccl/include/nccl.h", "#define NCCL_MAJOR 2\n#define NCCL_MINOR 2\n")
    flags = [f"-D{entry}" for entry in [*kept, "ACCEL_TESTS=OFF", f"NCCL_ROOT={Path.cwd()}/nccl"]]
    result = subprocess.run(
        ["cmake", "-S", ROOT, "-B", "b", *flags], capture_output=True, text=True
    )
    assert result.returncode != 0
    said = " ".join(result.stderr.split())
    assert re.search(r"is that of NCCL 2\.2, but LibTorch was built with 2\.\d\d\.\d", said), said
