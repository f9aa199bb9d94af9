"""Tests notebook_launcher's arguments, results, failures and interrupts from a plain script."""

import inspect
import os
import signal
import socket
from pathlib import Path

import pytest

from accel_launch import binary, notebook_launcher
from support.jobs import ACCEL, ROOT, wait_for, write


def test_results_come_in_rank_order_as_often_as_it_is_called(kernel):
    kernel("""
        scale = 10
        def work(offset):
            return rank() * scale + offset, os.environ["WORLD_SIZE"]
        assert notebook_launcher(work, (1,), 2) == [(1, "2"), (11, "2")]
        scale = 1
        assert notebook_launcher(work, [0], 11) == [(rank, "11") for rank in range(11)]
        assert notebook_launcher(os.getpid) != [os.getpid()]
        assert notebook_launcher(lambda: rank() or sys.exit(0), num_processes=2) == [None, 1]
    """)


def test_arguments_and_flags_reach_the_ranks(kernel):
    write("config/accel/default_config.yaml", "num_machines: 2\n")
    write("mine.yaml", "mixed_precision: fp16\nnum_processes: 2\n")
    stdout, stderr = kernel("""
        def read(*names):
            print("here")
            return [os.environ[name] for name in names]
        names = "ACCELERATE_MIXED_PRECISION", "TORCHELASTIC_RUN_ID", "NOTE"
        found = notebook_launcher(read, names, 2, "BF16", rdzv_id="mine", env={"NOTE": "a,b c"},
                                  log_line_prefix_template="<${rank}>", cpu=True, quiet=True)
        assert found == [["bf16", "mine", "a,b c"]] * 2
        assert notebook_launcher(read, names[:1], config_file="mine.yaml", quiet=True,
                                 redirects=3) == [["fp16"]] * 2
    """)
    assert (sorted(stdout.splitlines()), stderr) == (["<0>here", "<1>here"], "")


@pytest.mark.parametrize("config", [None, "mine.yaml"])
def test_the_values_of_variables_are_on_no_command_line(kernel, config):
    write("mine.yaml", "env:\n  N: from the file\n")
    script = r"""
        import psutil, uuid
        values = {"HF_TOKEN": uuid.uuid4().hex, "TEXT": "é😀 '\"\n$x: #", "EMPTY": "", "N": "010"}
        def work():
            commands = [each.cmdline() for each in psutil.Process().parents()]
            return {name: os.environ[name] for name in values}, str(commands)
        ((found, commands),) = notebook_launcher(work, env=values, config_file=CONFIG)
        assert found == values and "launch" in commands and values["HF_TOKEN"] not in commands
    """
    kernel(script.replace("CONFIG", repr(config)))


def test_output_arrives_while_the_job_runs(kernel):
    process = kernel.start("""
        def work():
            print("wörking", rank())
            print("to stderr", file=sys.stderr)
            while not os.path.exists("go"):
                time.sleep(0.01)
        notebook_launcher(work, num_processes=2)
    """)
    assert {process.stdout.readline() for _ in range(2)} == {"wörking 0\n", "wörking 1\n"}
    Path("go").touch()
    assert process.communicate()[1].count("to stderr") == 2
    assert process.returncode == 0


def test_a_failure_raises_with_the_causing_ranks_traceback(kernel):
    _, stderr = kernel("""
        def step():
            raise ValueError("no good")
        def work():
            step() if rank() == 1 else time.sleep(600)
        for options in {}, {"log_dir": "logs"}, {"log_dir": "logs"}:
            error = failure(work, num_processes=3, **options)
            assert (error.rank, error.exit_code) == (1, 1)
            assert "in work" in str(error) and "in step" in str(error), error
            assert str(error).endswith("ValueError: no good") and "accel_launch" not in str(error)

        error = failure(lambda: rank() and os.kill(os.getpid(), 11), num_processes=2)
        assert (error.rank, error.exit_code) == (1, 139) and "SIGSEGV" in str(error)
        assert failure(sys.exit, (7,)).exit_code == 7
    """)
    pointers = [line for line in stderr.splitlines() if line.startswith("accel: the logs")]
    assert len(pointers) == 2 and not any("accel-notebook" in line for line in pointers)
    assert "config.yaml" not in stderr


def test_a_restart_returns_the_last_attempts_results(kernel):
    kernel("""
        def work():
            attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
            assert attempt == 1 or rank() == 0
            return attempt
        assert notebook_launcher(work, num_processes=2, max_restarts=1) == [1, 1]
    """)


def test_bad_arguments_are_explained(kernel):
    kernel("""
        error = failure(print, mixed_precision="fp61")
        assert (error.rank, error.exit_code) == (None, 2) and "fp16" in str(error)
        assert "hang_timeout" in str(failure(print, hang_timout=1))
        assert failure(print, num_processes=0).exit_code == 2
        assert "not callable" in str(failure(None, expected=TypeError))
        assert "its own ranks" in str(failure(lambda: notebook_launcher(print)))
    """)


def test_an_object_that_cannot_be_pickled_is_named(kernel):
    kernel("""
        import pickle, threading
        def named(*args):
            return str(failure(*args, expected=pickle.PicklingError))

        class Data:
            def __init__(self):
                self.itself, self.parts = self, {"lock": threading.Lock()}
        data, log = Data(), open("log", "w")
        assert "`data.parts['lock']` (lock)" in named(lambda: data)
        assert "`args[1]` (generator)" in named(print, (0, (n for n in [1])))
        def helper():
            print(file=log)
        assert "`log`" in named(lambda: helper())
        def close_over(guard):
            return lambda: guard
        assert "`guard`" in named(close_over(threading.Lock()))
        assert "`result[0]` (lock)" in str(failure(lambda: [threading.Lock()]))
    """)


def test_no_room_for_the_call_is_explained(kernel):
    kernel("""
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        assert "TMPDIR" in str(failure(len, (bytes(200_000),), expected=OSError))
    """)


def test_ranks_have_the_notebooks_imports_classes_and_random_state(kernel):
    write("elsewhere/toolkit/__init__.py", "class Learner: pass\n")
    write("elsewhere/toolkit/patches.py", "from . import Learner\nLearner.fit = lambda self: 1\n")
    kernel("""
        import pickle, random
        sys.path.append("elsewhere")
        from toolkit import Learner
        __import__("toolkit.patches")

        class Score:
            def unit(self):
                return unit
        def work():
            return Learner().fit(), pickle.loads(pickle.dumps(Score())), random.random()
        unit = "old"
        results = notebook_launcher(work, num_processes=2)
        unit, draw = "new", random.random()
        assert [(a, type(b), b.unit(), c) for a, b, c in results] == [(1, Score, "new", draw)] * 2
    """)


@pytest.mark.parametrize("interrupts", [1, 2])
def test_an_interrupt_stops_every_rank(kernel, accel, interrupts):
    process = kernel.start(f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def work():
            if {interrupts} == 2:
                signal.signal(signal.SIGTERM, lambda *_: os.write(1, b"not yet\\n"))
            print("ready")
            time.sleep(600)
        failure(work, num_processes=2, shutdown_timeout=600, expected=KeyboardInterrupt)
    """)
    for line in ["ready\n", "not yet\n"][:interrupts]:
        assert [process.stdout.readline() for _ in range(2)] == [line] * 2
        process.send_signal(signal.SIGINT)
    stderr = process.communicate()[1]
    assert process.returncode == 0, stderr
    wait_for(lambda: not accel.survivors())
    assert os.listdir(kernel.temporary) == []


def test_the_job_ends_with_a_kernel_that_is_killed(kernel, accel):
    process = kernel.start("notebook_launcher(lambda: (print('ready'), time.sleep(600)), (), 2)")
    assert [process.stdout.readline() for _ in range(2)] == ["ready\n"] * 2
    process.kill()
    process.communicate()
    wait_for(lambda: not accel.survivors(), "the ranks to end")


@pytest.mark.torch
def test_two_notebooks_are_two_machines(kernel):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    cell = """
        work = lambda: (rank(), os.environ["WORLD_SIZE"])
        print(notebook_launcher(work, (), 2, use_port={}, node_rank={}, num_nodes=2))
    """
    nodes = [kernel.start(cell.format(port, node), f"node{node}.py") for node in range(2)]
    printed = [node.communicate()[0] for node in nodes]
    assert printed == ["[(0, '4'), (1, '4')]\n", "[(2, '4'), (3, '4')]\n"]


@pytest.mark.torch
def test_what_was_on_gpu_0_goes_to_each_ranks_own(kernel):
    # Fakes two GPUs. A storage of 7 bytes counts as being on a GPU, and loading it onto cuda:N
    # fills it with N, so that the test can see where it went.
    write(
        "two_gpus/sitecustomize.py",
        """
        import torch
        chosen = [0]
        torch.cuda.is_available, torch.cuda.device_count = lambda: True, lambda: 2
        torch.cuda.set_device, torch.cuda.current_device = chosen.append, lambda: chosen[-1]
        torch.serialization.register_package(
            0,
            lambda storage: "cuda:0" if storage.nbytes() == 7 and len(chosen) == 1 else None,
            lambda storage, place: storage.fill_(int(place[5:])) if "cuda" in place else None,
        )
        """,
    )
    kernel(
        """
        import torch
        class SeesDevice:
            def __reduce__(self):
                return eval, ("__import__('torch').cuda.current_device()",)
        on_gpu, on_host = torch.full((7,), 9, dtype=torch.uint8), torch.zeros(4)
        view, device, seen = on_host[2:], torch.device("cuda:0"), SeesDevice()
        def work():
            view.add_(1)
            return seen, str(device), on_gpu[0].item(), on_host.tolist()
        assert notebook_launcher(work, num_processes=2, multi_gpu=True) == [
            (0, "cuda:0", 0, [0, 0, 1, 1]),
            (1, "cuda:1", 1, [0, 0, 1, 1]),
        ]
        assert notebook_launcher(work, cpu=True) == [(0, "cpu", 9, [0, 0, 1, 1])]
        """,
        env={"PYTHONPATH": f"{kernel.environment['PYTHONPATH']}:{Path('two_gpus').resolve()}"},
    )


@pytest.mark.torch
def test_the_manuals_example_runs(kernel):
    page = (ROOT / "docs/reference/notebook-launcher.md").read_text()
    kernel(page.split("```python\n")[1].split("```")[0])


@pytest.mark.torch
def test_it_takes_the_arguments_of_accelerates():
    accelerate = pytest.importorskip("accelerate")
    theirs = inspect.signature(accelerate.notebook_launcher).parameters
    assert list(inspect.signature(notebook_launcher).parameters) == [*theirs, "flags"]


def test_the_binary_is_found_by_name_then_beside_the_package_then_on_path(monkeypatch):
    for place in ("prefix/bin", "checkout/build/bin", "path"):
        Path(place).mkdir(parents=True)
        Path(place, "accel").symlink_to(ACCEL)
    monkeypatch.delenv("ACCEL_LAUNCHER", raising=False)
    monkeypatch.setenv("PATH", str(Path("path").resolve()))
    for package, place in {
        "prefix/share/accel/python": "prefix/bin",
        "checkout/lib/python": "checkout/build/bin",
        "site-packages": "path",
    }.items():
        monkeypatch.setattr(binary, "__file__", f"{package}/accel_launch/binary.py")
        assert binary.find_accel() == str(Path.cwd() / place / "accel")
    monkeypatch.setenv("ACCEL_LAUNCHER", str(ACCEL))
    assert binary.find_accel() == str(ACCEL)
    monkeypatch.setenv("ACCEL_LAUNCHER", "nowhere")
    with pytest.raises(FileNotFoundError, match="ACCEL_LAUNCHER is 'nowhere'"):
        binary.find_accel()
