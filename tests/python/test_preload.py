"""Tests that --preload forks ranks that match executed ones, and falls back to exec in doubt."""

import json
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from support.jobs import (
    ACCEL,
    FAKE_TORCH,
    gpus,
    ranks_ready,
    read_until,
    report_of,
    wait_for,
    write,
)
from support.terminal import Terminal

LAUNCH = ["launch", "--cpu", "--num_processes", "2", "--python", sys.executable]
WHO_IMPORTED = 'print("executed" if {}.pid == os.getpid() else "forked", flush=True)'
FORKED_OR_NOT = "import os, torch\n" + WHO_IMPORTED.format("torch")


def install(name, source):
    """Writes an installed package whose `pid` shows which process imported it."""
    write(f"site-packages/{name}/__init__.py", "import os\npid = os.getpid()\n" + source)


@pytest.fixture(autouse=True)
def no_preload_flag_from_the_suite(monkeypatch):
    """Drops the flag that `scripts/test --preload` adds, since these tests choose their own."""
    monkeypatch.setattr("support.jobs.PRELOAD", [])


@pytest.fixture
def packages(monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"))


@pytest.fixture
def fake_torch(packages):
    install("torch", FAKE_TORCH)
    write("site-packages/torch/_dynamo.py", "")


def preloaded(accel, *words, **options):
    return accel(*LAUNCH, "--preload", *words, **options)


DESCRIBES_ITSELF = """
import atexit, fcntl, json, multiprocessing, os, random, resource, signal, sys, threading
import numpy, torch, witness

def is_lasting(fd):
    "The observer opens files under /proc for a moment."
    try: return not os.readlink("/proc/self/fd/" + fd).startswith("/proc/")
    except OSError: return False

def main():
    stream = lambda s: [s.name, s.encoding, s.errors, s.isatty(), s.line_buffering, s.seekable()]
    varying = ("ACCEL_", "MASTER_PORT", "TORCHELASTIC_ERROR_FILE", "TORCHELASTIC_RUN_ID")
    module = sys.modules["__main__"]
    same = {
        "main": [sorted(vars(module)), __file__, __package__, __spec__ and __spec__.name],
        "frames": sys._getframe(1).f_back and sys._getframe(1).f_back.f_code.co_name,
        "argv": [sys.argv, sys.orig_argv, open("/proc/self/cmdline", "rb").read().hex()],
        "name": open("/proc/self/comm").read(),
        "path": sys.path,
        "environment": {k: k.startswith(varying) or v for k, v in os.environ.items()},
        "streams": [stream(s) for s in (sys.stdin, sys.stdout, sys.stderr)],
        "descriptors": sum(map(is_lasting, os.listdir("/proc/self/fd"))),
        "leads its group": os.getpgrp() == os.getpid(),
        "parent": open(f"/proc/{os.getppid()}/comm").read(),
        "cpus": sorted(os.sched_getaffinity(0)),
        "threads": [torch.get_num_threads(), torch.get_num_interop_threads()],
        "main thread": threading.main_thread().native_id == os.getpid(),
        "handlers": [str(signal.getsignal(each)) for each in signal.valid_signals()],
        "blocked": list(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
        "limit": resource.getrlimit(resource.RLIMIT_NOFILE),
        "product": float((torch.ones(512, 512) @ torch.ones(512, 512)).sum()),
    }
    for method in ("spawn", "fork"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            same[method] = pool.map(abs, [-1])
    draws = [random.random(), numpy.random.rand(), torch.rand(1, dtype=torch.float64).item()]
    description = {"same": same, "draws": draws, "forked": witness.pid != os.getpid()}
    atexit.register(lambda: open("rank" + os.environ["RANK"], "w").write(json.dumps(description)))

if __name__ == "__main__":
    main()
"""


@pytest.mark.torch
@pytest.mark.parametrize("program", [["job/train.py"], ["-m", "job.train"]], ids=" ".join)
def test_a_forked_rank_is_like_an_executed_one(accel, packages, program):
    install("witness", "")
    write("job/train.py", DESCRIBES_ITSELF)

    def describe_ranks(*flags):
        accel(*LAUNCH, *flags, *program, "a b", "\udcff", env={"OMP_NUM_THREADS": "2"})
        return [json.loads(Path(f"rank{rank}").read_text()) for rank in range(2)]

    executed, forked = describe_ranks("--preload=false"), describe_ranks("--preload")
    assert [each["forked"] for each in executed + forked] == [False, False, True, True]
    for description in forked:
        # Importing torch._dynamo sets this variable. An executed rank would get it only later, when
        # the script makes an optimizer.
        description["same"]["environment"].pop("TORCHINDUCTOR_CACHE_DIR", None)
    assert [each["same"] for each in forked] == [each["same"] for each in executed]
    assert len({draw for each in forked for draw in each["draws"]}) == 6


@pytest.mark.torch
def test_ddp_is_observed_and_restarts_from_the_same_fork_server(accel, packages):
    install("witness", "")
    write(
        "train.py",
        """
        import os, torch, torch.distributed as dist, witness
        dist.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
        print(witness.pid, flush=True)
        for batch in torch.utils.data.DataLoader(torch.ones(4, 4), num_workers=1):
            model(batch).sum().backward()
        if dist.get_rank() == 1: raise ValueError("no good")
        dist.barrier()
        """,
    )
    result = preloaded(accel, "--max_restarts", 1, "train.py", code=1)
    assert len(result.stdout.split()) == 4 and len(set(result.stdout.split())) == 1
    assert "rank 1" in report_of(result) and "ValueError: no good" in report_of(result)
    assert 'train.py", line 7' in report_of(result)


@pytest.mark.parametrize(
    ("ending", "code"), [("sys.exit(7)", 7), ("1 / 0", 1), ("os.abort()", 134), ("def", 1)]
)
def test_exit_codes(accel, fake_torch, ending, code):
    write("train.py", f"import os, sys, torch\n{ending}")
    preloaded(accel, "train.py", code=code)


def test_a_seed_that_an_import_chose_stays(accel, fake_torch):
    install("seeder", "import random; random.seed(1)")
    write("train.py", "import random, torch, seeder; print(random.randrange(10**9))")
    assert preloaded(accel, "train.py").stdout == accel(*LAUNCH, "train.py").stdout


GENERATORS = """
import copy, random, numpy.random as np
class Own(random.Random): pass
unseeded = [random.Random(), Own(), np.default_rng(), np.RandomState(), *np.default_rng().spawn(1)]
seeded = [random.Random(1), random.Random(), np.default_rng(2**100), np.RandomState(1)]
seeded[1].seed(2)
seeded.append(copy.deepcopy(seeded[0]))
sequence = np.SeedSequence()
"""
DRAWS = """
import json, os, torch, generators as made
later = [made.np.default_rng(made.sequence), *made.unseeded[2].spawn(1)]
draws = [[each.random() for each in kind] for kind in (made.unseeded + later, made.seeded)]
attempt = os.environ["TORCHELASTIC_RESTART_COUNT"]
with open(f"draws{attempt}", "w") as file: json.dump([made.pid != os.getpid(), *draws], file)
exit(attempt == "0")
"""


def test_generators_that_an_import_made_without_a_seed_are_reseeded(accel, fake_torch):
    install("generators", GENERATORS)
    write("train.py", DRAWS)

    def attempts(flag):
        accel(*LAUNCH, flag, "--num_processes", 1, "--max_restarts", 1, "train.py")
        return [json.loads(Path(f"draws{attempt}").read_text()) for attempt in range(2)]

    executed, (first, second) = attempts("--preload=false")[0], attempts("--preload")
    assert (executed[0], first[0], second[0]) == (False, True, True)
    assert len({*first[1], *second[1]}) == 14
    assert first[2] == second[2] == executed[2]


@pytest.mark.parametrize(
    "source",
    [
        "from numpy.random import *; g = RandomState(); g.set_state(RandomState(1).get_state())",
        "from random import *; g = Random(getrandbits(16))",
        "from random import *; import os; g = Random(os.urandom(8))",
        "from random import *; import copy; g = copy.deepcopy(Random())",
        "from numpy.random import *; g = default_rng(randint(2**31))",
        pytest.param("import torch; g = torch.Generator(); g.seed()", marks=pytest.mark.torch),
    ],
)
def test_a_generator_that_may_be_seeded_is_left_to_the_ranks(accel, packages, source):
    install("maker", source)
    write("train.py", "import os, maker\n" + WHO_IMPORTED.format("maker"))
    result = accel(*LAUNCH, "--preload_modules", "json", "train.py")
    assert result.stdout.split() == ["executed"] * 2
    assert "makes a random generator" in result.stderr


@pytest.mark.parametrize("folder", ["my-packages", "site-packages/project", "with-dist-info"])
def test_the_users_modules_are_not_taken_for_installed(accel, fake_torch, folder):
    write("with-dist-info/other-1.dist-info/METADATA", "")
    write(f"{folder}/own.py", "import os\npid = os.getpid()")
    script = f"import torch, own\n{FORKED_OR_NOT}\n{WHO_IMPORTED.format('own')}"
    result = preloaded(accel, "--num_processes", 1, write(f"{folder}/train.py", script))
    assert result.stdout.split() == ["forked", "executed"]


def test_an_import_that_removes_its_temporary_files_is_preloaded(accel, fake_torch):
    install("tidy", "import tempfile as t; t.TemporaryDirectory().cleanup(); t.TemporaryFile()")
    write("train.py", "import os, torch, tidy\n" + WHO_IMPORTED.format("tidy"))
    assert preloaded(accel, "train.py").stdout.split() == ["forked"] * 2


def test_what_an_import_prints_comes_from_each_rank(accel, fake_torch):
    install("banner", "print('welcome')")
    write("train.py", "import banner\n" + FORKED_OR_NOT)
    lines = preloaded(accel, "--prefix", "train.py").stdout.splitlines()
    assert sorted(line.split()[-1] for line in lines) == ["forked", "forked", "welcome", "welcome"]


def test_a_rank_has_the_terminal(accel, fake_torch):
    ask = "print(sys.stdout.isatty(), input() if os.environ['RANK'] == '0' else '')"
    write("train.py", f"import sys\n{FORKED_OR_NOT}\n{ask}")
    terminal = Terminal([ACCEL, *LAUNCH, "--preload", "train.py"], accel.environment())
    terminal.expect("forked", times=2)
    terminal.type("hello\n")
    terminal.expect("True hello")
    assert terminal.finish() == 0


def test_each_rank_sees_its_own_gpu(accel, fake_torch):
    write("train.py", FORKED_OR_NOT + "; print(os.environ['CUDA_VISIBLE_DEVICES'])")
    flags = ["--nproc_per_node", 2, "--virtual_local_rank", "--python", sys.executable]
    result = accel("launch", "--preload", *flags, "train.py", env=gpus(2))
    assert sorted(result.stdout.split()) == ["0", "1", "forked", "forked"]


EDITS_ITSELF = """
import os, sys, torch, first, own
print(own.VERSION, torch.pid != os.getpid(), flush=True)
if own.VERSION == 1:
    open("own.py", "w").write({!r})
    sys.exit(1)
"""


@pytest.mark.parametrize("edit", ["VERSION = 22", "import second\nVERSION = second.VERSION"])
def test_the_users_code_is_read_anew(accel, fake_torch, edit):
    install("first", "")
    install("second", "VERSION = 22")
    write("own.py", "VERSION = 1")
    write("train.py", EDITS_ITSELF.format(edit))
    result = preloaded(accel, "--num_processes", 1, "--max_restarts", 1, "train.py")
    assert result.stdout == "1 True\n22 True\n"


def test_an_edit_that_comes_before_torch_ends_the_forking(accel, fake_torch):
    write("own.py", "VERSION = 1")
    install("first", "")
    script = EDITS_ITSELF.replace("torch, first, own", "own, torch")
    write("train.py", script.format("import os\nos.environ['A'] = 'b'\nVERSION = 22"))
    result = preloaded(accel, "--num_processes", 1, "--max_restarts", 1, "train.py")
    assert result.stdout == "1 True\n22 False\n"


UNSAFE_IMPORTS = {
    "uses the variable RANK": "rank = os.environ['RANK']",
    "uses the variable LOCAL_RANK": "os.getenv('LOCAL_RANK')",
    "reads the whole environment": "rank = os.environ.copy().get('RANK')",
    "seeds a random generator": "import random; random.seed()",
    "changes the order of sys.path": "import sys; sys.path.insert(0, 'vendor')",
    "starts a thread (beat)": "import threading as t; "
    "t.Thread(target=t.Event().wait, name='beat', daemon=True).start()",
    "starts a process": "import subprocess; subprocess.Popen(['sleep', '100'])",
    "log open": "file = open('log', 'a')",
    "maps memory": "import mmap; memory = mmap.mmap(-1, 4096)",
    "makes a temporary directory": "import tempfile; folder = tempfile.TemporaryDirectory()",
    "temporary directory, which": "from tempfile import mkdtemp; folder = mkdtemp(dir='.')",
    "makes a temporary file,": "import tempfile; os.close(tempfile.mkstemp(dir='.')[0])",
    "makes a temporary file name": "import tempfile; name = tempfile.mktemp()",
    "starts CUDA": "import torch, types; torch.cuda = types.SimpleNamespace(is_initialized=object)",
}


@pytest.mark.parametrize(("why", "source"), UNSAFE_IMPORTS.items(), ids=UNSAFE_IMPORTS)
def test_an_unsafe_import_is_left_to_the_ranks(accel, fake_torch, why, source):
    install("unsafe", source)
    write("train.py", f"{FORKED_OR_NOT}\n{WHO_IMPORTED.format('unsafe')}")
    write("train.py", Path("train.py").read_text().replace("torch\n", "torch, unsafe\n", 1))
    result = preloaded(accel, "train.py")
    assert sorted(result.stdout.split()) == ["executed", "executed", "forked", "forked"]
    (warning,) = [line for line in result.stderr.splitlines() if "skips unsafe" in line]
    assert why in warning


@pytest.mark.parametrize(
    ("top", "why"),
    [
        ("import os\nos.environ['OMP_NUM_THREADS'] = '1'", "train.py:2 runs before torch"),
        ("import os\nenv = os.environ\nenv |= {'A': 'b'}", "train.py:3 runs before torch"),
        ("import own", "own.py:2 runs before torch"),
        ("import killer", "the fork server was killed by SIGKILL"),
        ("import sleeper", "the fork server made no progress"),
    ],
)
def test_in_doubt_the_ranks_are_executed(accel, fake_torch, top, why):
    in_fork_server = "import sys\nif '_accel_fork_server' in sys.modules: "
    install("killer", in_fork_server + "os.kill(pid, 9)")
    install("sleeper", in_fork_server + "import time; time.sleep(1000)")
    write("own.py", "import os\nos.environ.setdefault('CUDA_VISIBLE_DEVICES', '')")
    write("train.py", f"{top}\n{FORKED_OR_NOT}")
    result = preloaded(accel, "train.py")
    assert result.stdout.split() == ["executed"] * 2
    assert f"--preload is off, and each rank imports for itself: {why}" in result.stderr


@pytest.mark.parametrize(
    ("source", "how"),
    [
        ("import torch; os.getenv('RANK')", "forked"),
        ("os.getenv('RANK'); import torch", "executed"),
    ],
)
def test_torch_is_preloaded_if_an_unsafe_module_imports_it_first(accel, fake_torch, source, how):
    install("unsafe", source)
    result = preloaded(accel, write("train.py", "import unsafe\n" + FORKED_OR_NOT))
    assert result.stdout.split() == [how] * 2


@pytest.mark.parametrize("program", [["train.py"], ["-m", "train"]], ids=" ".join)
def test_imports_see_what_they_would_in_a_rank(accel, fake_torch, program):
    install("looker", "import __main__, sys; print(__main__.__file__, sys.argv)")
    install("warner", "import warnings; warnings.warn('old', stacklevel=2)")
    install("unreached", "print('unreached')")
    write("token.py", "print('own token')")
    script = """
        import sys
        sys.path = ["src"] + sys.path
        import torch, looker, warner
        try:
            from looker import missing
            import unreached
        except ImportError:
            pass
        import token
        """
    write("train.py", script)
    executed, forked = (
        accel(*LAUNCH, "--quiet", "--num_processes", 1, f"--preload={on}", *program)
        for on in ("false", "true")
    )
    assert "train.py:3: UserWarning: old" in executed.stderr
    assert (forked.stdout, forked.stderr) == (executed.stdout, executed.stderr)


def test_a_package_with_an_odd_spec_survives_a_restart(accel, fake_torch):
    install("lazy", "import pathlib; __path__[0] = pathlib.Path(__path__[0])")
    ending = "exit(os.environ['TORCHELASTIC_RESTART_COUNT'] == '0')"
    write("train.py", f"import lazy\n{FORKED_OR_NOT}\n{ending}")
    result = preloaded(accel, "--num_processes", 1, "--max_restarts", 1, "train.py")
    assert result.stdout.split() == ["forked"] * 2


def test_other_programs_are_executed(accel):
    assert "--preload is off: " in preloaded(accel, "true").stderr


def test_named_modules_are_imported_too(accel, fake_torch):
    install("late", "")
    write(
        "train.py", "import os, torch\nprint(end='')\nimport late\n" + WHO_IMPORTED.format("late")
    )
    assert preloaded(accel, "train.py").stdout.split() == ["executed"] * 2
    result = accel(*LAUNCH, "--preload_modules", "absent,late", "train.py")
    assert result.stdout.split() == ["forked"] * 2
    assert "skips absent, so each rank imports it" in result.stderr


WAITS = f"""
import time, pathlib
{FORKED_OR_NOT}
if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
    pathlib.Path("pid" + os.environ["RANK"]).write_text(str(os.getpid()))
    os.rename("pid" + os.environ["RANK"], "ready" + os.environ["RANK"])
    time.sleep(1000)
"""


def test_a_fork_server_that_dies_is_replaced_by_exec(accel, fake_torch):
    job = accel.start(*LAUNCH, "--preload", "--max_restarts", 1, write("train.py", WAITS))
    ranks = ranks_ready(2)
    children = psutil.Process(ranks[0]).parent().children()
    (fork_server,) = [child for child in children if child.name() == "accel-preload"]
    fork_server.kill()
    read_until(job, "--preload is off")
    os.kill(ranks[1], signal.SIGKILL)
    assert job.communicate()[0].split() == ["forked", "forked", "executed", "executed"]
    assert job.returncode == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("phase", ["importing", "running"])
def test_nothing_outlives_the_job(accel, fake_torch, number, phase):
    install("slow", "import time; open('importing', 'w').close(); time.sleep(1000)")
    write("train.py", ("import slow" if phase == "importing" else "") + WAITS)
    job = accel.start(*LAUNCH, "--preload", "train.py")
    wait_for(Path("importing" if phase == "importing" else "ready1").exists)
    job.send_signal(number)
    job.communicate()
    assert job.returncode in (128 + number, -number)
    wait_for(lambda: not accel.survivors(), "the job's processes to end")


def test_slow_restarts_bring_up_the_flag(accel, packages):
    # accel advises from 1.5 s of imports on, which it measures on the real clock, once a second.
    first_attempt = "os.environ['TORCHELASTIC_RESTART_COUNT'] == '0'"
    install("heavy", f"import os, time\nif {first_attempt}: time.sleep(8)")
    write("train.py", f"import heavy, os; exit({first_attempt})")
    result = accel(*LAUNCH, "--max_restarts", 1, "--log_dir", "logs", "train.py")
    assert "pass --preload to import only once" in result.stderr
    assert "--preload" in json.loads(Path("logs/latest/report.json").read_text())["advice"]


@pytest.mark.torch
def test_notebooks(kernel):
    kernel(
        """
        import torch
        def work(): return "_accel_fork_server" in sys.modules, torch.ones(2).sum().item()
        assert notebook_launcher(work, num_processes=2, preload=True) == [(True, 2)] * 2
        """
    )
