"""Tests accel_launch/xla.py on a fake torch_xla and, in the ecosystem tests, on the real one."""

import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from support.jobs import write

REAL = [pytest.mark.ecosystem, pytest.mark.torch]

# On the CPU, torch_xla starts only one process. This prelude makes its real spawn start two
# processes, each with a world size of one. The fake torch_xla starts two when told that it has a
# TPU.
TWO_PROCESSES = """
import os, sys, time
import torch_xla
from torch_xla import runtime

if hasattr(torch_xla, "launch"):
    import types
    from torch_xla._internal import pjrt
    chips = types.SimpleNamespace(physical_chip_count=lambda: 2, configure_multiprocess=print)
    pjrt.plugins = types.SimpleNamespace(using_dynamic_plugins=lambda: True, default=lambda: chips)
    runtime.global_ordinal = lambda: int(os.environ["PJRT_LOCAL_PROCESS_RANK"])
else:
    os.environ["PJRT_DEVICE"] = "TPU"
"""


@pytest.fixture
def fake(monkeypatch):
    write("fake/torch_xla-2.9.0.dist-info/METADATA", "Name: torch_xla\nVersion: 2.9.0\n")
    source = Path(__file__).with_name("fake_torch_xla.py")
    shutil.copy(source, write("fake/torch_xla/__init__.py", ""))
    write("fake/torch_xla/distributed/__init__.py", "")
    write("fake/sitecustomize.py", "import torch_xla\ntorch_xla.runtime = torch_xla\n")
    monkeypatch.setenv("PYTHONPATH", str(Path("fake").resolve()))
    monkeypatch.setenv("PYTHON_EXEC", sys.executable)
    monkeypatch.setenv("PJRT_DEVICE", "CPU")


@pytest.fixture
def real(monkeypatch):
    monkeypatch.setenv("PYTHON_EXEC", os.environ["ACCEL_TEST_XLA_PYTHON"])
    monkeypatch.setenv("PJRT_DEVICE", "CPU")


@pytest.fixture(params=["fake", pytest.param("real", marks=REAL)])
def either(request):
    request.getfixturevalue(request.param)


def two_processes(body):
    write("job.py", body)
    Path("job.py").write_text(TWO_PROCESSES + Path("job.py").read_text())
    return "job.py"


@pytest.mark.parametrize("words", [["--num_processes", "1", "app/job.py"], ["-m", "app.job"]])
def test_the_named_function_runs_with_the_scripts_arguments(accel, either, words):
    write(
        "app/job.py",
        """
        import os, sys
        def train():
            print(sys.argv[1:], os.environ["XLA_USE_BF16"], os.environ["ACCEL_XLA"])
        assert __name__ != "__main__" and not any("accel_launch" in path for path in sys.path)
        """,
    )
    flags = ["--tpu", "--main_training_function", "train", "--mixed_precision", "bf16"]
    result = accel("launch", *flags, *words, "--", "--", "--function", "a b")
    assert result.stdout == "['--', '--function', 'a b'] 1 1\n"


@pytest.mark.parametrize(
    ("failure", "code", "words"),
    [
        ("os.kill(os.getpid(), 11)", 139, "SIGSEGV"),
        ("os.kill(os.getpid(), 15)", 143, "SIGTERM"),
        ("raise ValueError('no good')", 1, "ValueError: no good"),
        ("sys.exit(7)", 7, "code 7"),
        ("os._exit(0)", 1, "exited before main() returned"),
    ],
)
def test_a_failed_child_is_named_while_its_peer_waits(accel, either, failure, code, words):
    script = two_processes(f"""
        def main():
            if runtime.global_ordinal() == 0:
                open("waiting", "w").close()
                time.sleep(600)
            while not os.path.exists("waiting"):
                time.sleep(0.01)
            print("pid", os.getpid())
            {failure}
    """)
    result = accel("launch", "--tpu", script, code=code)
    report = result.stderr[result.stderr.index("job failed") :]
    assert "rank 1 (" in report and result.stdout.splitlines()[-1] in report and words in report
    assert "BrokenProcessPool" not in result.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signals_reach_the_children(accel, fake, number):
    script = two_processes("""
        import signal
        signal.signal(signal.SIGUSR1, lambda *_: os.write(1, b"usr1\\n"))
        def main():
            os.write(1, b"ready\\n")
            time.sleep(600)
    """)
    job = accel.start("launch", "--tpu", script)
    for line, sent in [("ready\n", signal.SIGUSR1), ("usr1\n", number)]:
        assert [job.stdout.readline() for _ in range(2)] == [line] * 2
        job.send_signal(sent)
    job.communicate()
    assert job.returncode == 128 + number


def test_the_count_is_one_or_all_devices(accel, fake):
    script = two_processes("def main(): os.write(1, b'%d' % runtime.global_ordinal())")
    for count, ranks in [(1, ["0"]), (2, ["0", "1"])]:
        result = accel("launch", "--tpu", "--num_processes", count, script, env={"PJRT_DEVICE": ""})
        assert sorted(result.stdout.strip()) == ranks
    result = accel("launch", "--tpu", "--num_processes", 3, script, env={"PJRT_DEVICE": ""}, code=2)
    assert "this machine's 2 devices" in result.stderr


def test_what_cannot_run_is_refused(accel, either, monkeypatch):
    script = write("job.py", "def main(): pass")
    result = accel("launch", "--tpu", "--main_training_function", "fit", script, code=2)
    assert "job.py has no function 'fit'" in result.stderr
    result = accel("launch", "--tpu", script, env={"PJRT_DEVICE": "CUDA"}, code=2)
    assert "torch_xla 2.9.0 no longer supports" in result.stderr
    monkeypatch.delenv("PJRT_DEVICE")
    result = accel("launch", "--tpu", "--num_processes", 2, script, code=2)
    assert "do not work across CPU processes" in result.stderr


def test_a_python_without_torch_xla_is_named(accel):
    result = accel("launch", "--tpu", "--python", sys.executable, write("job.py", ""), code=2)
    assert f"needs torch_xla, which {sys.executable} lacks" in result.stderr


def test_cuda_is_passed_on_to_an_older_torch_xla(accel, fake):
    write("fake/torch_xla-2.9.0.dist-info/METADATA", "Name: torch_xla\nVersion: 2.8.1\n")
    script = write("job.py", "import os\ndef main(): os.write(1, os.environb[b'GPU_NUM_DEVICES'])")
    result = accel("launch", "--tpu", "--num_processes", 2, script, env={"PJRT_DEVICE": "CUDA"})
    assert result.stdout.strip() == "22"


def test_a_notebook_on_a_tpu_takes_this_path(fake, kernel):
    kernel(
        """
        def work(bad):
            assert os.environ["ACCEL_XLA"] == "1"
            rank = sys.modules["torch_xla.runtime"].global_ordinal()
            return 1 / (rank - bad)
        assert notebook_launcher(work, (-1,)) == [1, 0.5]
        error = failure(work, (1,))
        assert error.rank == 1 and "ZeroDivisionError" in str(error)
        """,
        env={
            "PJRT_DEVICE": "TPU",
            "PYTHONPATH": f"{kernel.environment['PYTHONPATH']}:{os.environ['PYTHONPATH']}",
        },
    )


@pytest.mark.ecosystem
@pytest.mark.torch
class TestRealTorchXla:
    def test_accelerate_trains_on_xla_and_natively_in_one_environment(self, accel, real):
        script = write(
            "job.py",
            """
            import torch
            from accelerate import Accelerator

            def main():
                accelerator = Accelerator()
                model = torch.nn.Linear(1, 1)
                model, optimizer = accelerator.prepare(
                    model, torch.optim.SGD(model.parameters(), lr=0.25)
                )
                x = torch.ones(4, 1, device=accelerator.device)
                for _ in range(2):
                    optimizer.zero_grad()
                    loss = (model(x) - 3).square().mean()
                    accelerator.backward(loss)
                    optimizer.step()
                assert loss.item() < 1e-6
                accelerator.print(accelerator.device.type, accelerator.num_processes)

            if __name__ == "__main__":
                main()
            """,
        )
        config = write("xla.yaml", "distributed_type: TPU\nnum_processes: 1\n")
        assert accel("launch", "--config_file", config, script).stdout == "xla 1\n"
        assert accel("launch", "--cpu", "--num_processes", 2, script).stdout.endswith("cpu 2\n")

    @pytest.mark.parametrize("count", [[], ["--num_processes", "1"]])
    def test_accel_test_passes(self, accel, real, count):
        stdout = accel("test", "--tpu", *count).stdout
        assert "xla on xla" in stdout and "All checks passed on 1 rank" in stdout

    def test_a_notebook_gets_each_devices_result(self, real, kernel):
        kernel(
            """
            import torch, torch_xla, torch_xla.runtime
            weights = torch.ones(2)
            def work():
                rank, size = torch_xla.runtime.global_ordinal(), torch_xla.runtime.world_size()
                return size, weights.to(torch_xla.device()) * rank
            results = notebook_launcher(work, tpu=True)
            found = [(size, tensor.device.type, tensor.tolist()) for size, tensor in results]
            assert found == [(2, "cpu", [0, 0]), (2, "cpu", [1, 1])], found
            """,
            python=os.environ["PYTHON_EXEC"],
            env={"CPU_NUM_DEVICES": "2"},
        )
