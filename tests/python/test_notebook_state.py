"""Tests that what cells have set reaches notebook_launcher's ranks, as it would through a fork."""

import nbformat
import pytest
from nbclient import NotebookClient

from support.jobs import write

SETTINGS = """
    import dataclasses, enum, os, threading, types
    from os import environ
    from random import random

    LR, EPOCHS, MISSING, LOCK = 0.1, 1, object(), threading.Lock()
    TABLE, LAYERS = {"depth": 1, "old": 1}, [1]
    GUARDED = {"lock": threading.Lock(), "size": 1}
    options = types.SimpleNamespace(decay=0)

    class Config:
        width = 1

    class Mode(enum.Enum):
        FAST = 1

    class Loose(dict):
        "It can be pickled, and cannot be loaded."
        __getattr__ = dict.__getitem__

    loose, mode = Loose(beta=1), Mode.FAST
    KINDS = {"nameless": type("Nameless", (), {})}
    sample = (lambda kind: lambda: kind())(KINDS["nameless"])

    def configure(epochs):
        global EPOCHS
        EPOCHS = epochs

    def read(table=TABLE, *, absent=MISSING):
        assert absent is MISSING and table is TABLE and mode is Mode.FAST
        assert type(sample()) is KINDS["nameless"]
        with LOCK, GUARDED["lock"]:
            sizes = GUARDED["size"], Config.width, options.decay, loose.beta
        return LR, EPOCHS, table, LAYERS, sizes
"""


def test_the_users_own_modules_have_the_notebooks_values(kernel):
    write("settings.py", SETTINGS)
    kernel("""
        import random, settings
        from settings import TABLE, Config
        settings.LR = 0.5
        settings.configure(epochs=3)
        TABLE.pop("old")
        settings.LAYERS.append(2)
        settings.GUARDED.update(size=4)
        settings.loose.update(beta=7)
        setattr(Config, "width", 5)
        vars(settings.options).update(decay=6)

        def work():
            TABLE.update(depth=rank())
            random.seed(1)
            return settings.read(), settings.environ["RANK"], settings.random()
        draw = random.Random(1).random()
        assert notebook_launcher(work, num_processes=2) == [
            ((0.5, 3, {"depth": rank}, [1, 2], (4, 5, 6, 7)), str(rank), draw) for rank in range(2)
        ]
    """)


def test_what_a_module_computes_from_the_rank_stays_the_ranks_own(kernel):
    write(
        "project/place.py", "import os\ndef find(): return int(os.getenv('RANK', -1))\nN = find()"
    )
    write(
        "project/run.py", "from .place import N as ME\nIS_MAIN = ME < 1\nJOB = {'of': ME, 'lr': 1}"
    )
    kernel("""
        from project import run
        run.JOB["lr"] = 2
        assert notebook_launcher(lambda: (run.IS_MAIN, run.JOB), num_processes=2) == [
            (True, {"of": 0, "lr": 2}), (False, {"of": 1, "lr": 2})
        ]
    """)


LIBRARY = """
    import os
    LIMIT, PID, HANDLE = 1, os.getpid(), None
    class Learner:
        def fit(self): return 1
    def patch(function): setattr(Learner, function.__name__, function)
"""


def install_library():
    write("packages/library.py", LIBRARY)
    write("packages/library-1.dist-info/METADATA", "")


def test_a_library_has_the_cells_assignments_and_patches(kernel):
    install_library()
    _, stderr = kernel("""
        import functools, threading
        sys.path.append("packages")
        import library
        library.LIMIT = None
        library.HANDLE = threading.Lock()
        os.environ["RANK"] = "7"
        calls, original = [], library.Learner.fit

        @library.patch
        @functools.wraps(original)
        def fit(self):
            calls.append(rank())
            return original(self) + 1

        def work():
            return library.LIMIT, library.Learner().fit(), calls, library.PID == os.getpid()
        results = notebook_launcher(work, num_processes=2)
        assert results == [(None, 2, [0], True), (None, 2, [1], True)], results
    """)
    assert "the ranks do not get `library.HANDLE`" in stderr


def test_a_value_that_cannot_be_sent_fails_where_it_is_used(kernel):
    write("settings.py", "LOG = None")
    kernel("""
        import settings
        settings.LOG = open("log", "w")
        assert notebook_launcher(lambda: 1) == [1]
        assert "`settings.LOG`" in str(failure(lambda: settings.LOG and settings.LOG.write("")))
    """)


def test_a_real_kernels_cells_are_read(kernel):
    install_library()
    cells = [
        "import sys; sys.path.append('packages')\nimport library, accel_launch",
        "%pwd\nlibrary.LIMIT = 5",
        "assert accel_launch.notebook_launcher(lambda: library.LIMIT) == [5]",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    environment = {**kernel.environment, "IPYTHONDIR": str(kernel.temporary)}
    NotebookClient(notebook, startup_timeout=150).execute(env=environment)


@pytest.mark.torch
def test_torch_has_the_notebooks_settings(kernel):
    write(
        "parts.py",
        """
        import torch
        DTYPE, model = torch.float32, torch.nn.Linear(2, 2)
        optimizer = torch.optim.SGD(model.parameters())
        def set_up():
            global DTYPE
            DTYPE = torch.bfloat16
            torch.backends.cudnn.deterministic = True
            torch.backends.cuda.enable_flash_sdp(False)
        """,
    )
    kernel("""
        import numpy, parts, torch
        torch.set_default_dtype(torch.float64)
        torch.use_deterministic_algorithms(True, warn_only=True)
        torch.set_float32_matmul_precision("medium")
        torch.autograd.set_detect_anomaly(True)
        torch.set_num_threads(3)
        torch.set_autocast_dtype("cpu", torch.float16)
        torch.backends.mha.set_fastpath_enabled(False)
        torch._dynamo.config.recompile_limit = 99
        numpy.seterr(divide="raise")
        parts.set_up()
        torch.manual_seed(5)
        torch.rand(1)

        def read():
            return (
                torch.ones(1).dtype, torch.get_deterministic_debug_mode(),
                torch.get_float32_matmul_precision(), torch.is_anomaly_enabled(),
                torch.get_num_threads(), torch._dynamo.config.recompile_limit, numpy.geterr(),
                torch.backends.cudnn.deterministic, torch.backends.cuda.flash_sdp_enabled(),
                torch.backends.cuda.matmul.allow_tf32, torch.rand(1).item(),
                torch.get_autocast_dtype("cpu"), torch.backends.mha.get_fastpath_enabled(),
                parts.DTYPE, parts.model.weight.tolist(),
                parts.optimizer.param_groups[0]["params"][0] is parts.model.weight,
            )
        results = notebook_launcher(read, num_processes=2)
        assert results == [read()] * 2, results
    """)


@pytest.mark.torch
def test_torchs_modules_and_operators_are_sent_by_name(kernel):
    kernel("""
        import torch
        from torch.backends import cudnn
        aten, add = torch.ops.aten, torch.ops.aten.add.Tensor
        torch.backends.cuda.matmul.fp32_precision = "tf32"
        def work():
            torch.backends.cudnn.benchmark = True
            two = add(torch.ones(1), aten.ones([1]))
            product = torch.ops.aten.mul(two, two).item()
            return cudnn.benchmark, product, torch.backends.cuda.matmul.fp32_precision
        assert notebook_launcher(work) == [(True, 4, "tf32")]
    """)
