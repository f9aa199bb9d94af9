"""Tests that DataLoader workers survive a stop signal only if their rank handles the signal."""

import contextlib
import signal
from pathlib import Path

import psutil
import pytest

from support.jobs import wait_for, write

METHODS = ["fork", "spawn", "forkserver"]
ONE_RANK = ["launch", "--cpu", "--nproc_per_node", 1]

START = """
import ctypes, multiprocessing, os, signal, sys, time, torch
def touch(name): open(name, "w").close()
def await_file(name):
    while not os.path.exists(name): time.sleep(0.01)

class Numbers:
    stuck_at = None
    def __len__(self): return 10**6
    def __getitem__(self, index):
        if index == self.stuck_at:
            touch("stuck")
            # A deadlock in native code that holds the GIL, where no handler in Python can run.
            mutex = ctypes.create_string_buffer(64)
            for _ in range(2): ctypes.PyDLL(None).pthread_mutex_lock(mutex)
        return index

def batches(stuck_at=None):
    numbers = Numbers()
    numbers.stuck_at = stuck_at
    method = sys.argv[1]
    return iter(torch.utils.data.DataLoader(numbers, num_workers=1, multiprocessing_context=method))
"""


def script(body):
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    return write("t.py", f"{START}\nif __name__ == '__main__':\n{lines}")


def signal_every_process(job, number):
    """Sends the signal to every process of the job, children first, as a scheduler does."""
    launcher = psutil.Process(job.pid)
    for process in [*reversed(launcher.children(recursive=True)), launcher]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


SAVES = """
loader = batches()
if sys.argv[2] == "running": next(loader)
asked = []
for name in ("HUP", "INT", "TERM", "USR1", "USR2"):
    signal.signal(getattr(signal, "SIG" + name), lambda *_: asked.append(1))
touch("ready")
await_file("signalled")
for _ in range(20): next(loader)
assert asked
touch("saved")
"""


@pytest.mark.torch
@pytest.mark.parametrize("method", METHODS)
def test_the_save_finishes(accel, method):
    job = accel.start(*ONE_RANK, "--shutdown_timeout", 300, script(SAVES), method, "running")
    wait_for(Path("ready").exists, timeout=200)
    for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM, signal.SIGHUP):
        signal_every_process(job, number)
    for process in psutil.Process(job.pid).children()[0].children(recursive=True):
        # accel gets no SIGINT, which would make it kill the job.
        process.send_signal(signal.SIGINT)
    Path("signalled").touch()
    errors = job.communicate()[1]
    assert Path("saved").exists() and "Traceback" not in errors, errors


@pytest.mark.torch
@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_worker_that_is_still_importing_outlives_it_too(accel, method):
    script(SAVES)
    slow = "if __name__ != '__main__': touch('importing'); await_file('signalled')\n"
    Path("t.py").write_text(Path("t.py").read_text() + slow)
    # If multiprocessing's fork server imported the script, the rank would wait for that import.
    early = "multiprocessing.set_forkserver_preload([])\nclass Numbers:"
    Path("t.py").write_text(Path("t.py").read_text().replace("class Numbers:", early))
    job = accel.start(*ONE_RANK, "--shutdown_timeout", 300, "t.py", method, "importing")
    wait_for(lambda: Path("ready").exists() and Path("importing").exists(), timeout=200)
    signal_every_process(job, signal.SIGTERM)
    Path("signalled").touch()
    errors = job.communicate()[1]
    assert Path("saved").exists(), errors


@pytest.mark.torch
@pytest.mark.parametrize("method", METHODS)
def test_the_rank_can_terminate_a_stuck_worker(accel, method):
    body = """
signal.signal(signal.SIGTERM, lambda *_: None)
loader = batches(stuck_at=0)
await_file("stuck")
[worker] = multiprocessing.active_children()
worker.terminate()
worker.join()
print(worker.exitcode)
"""
    # torch's handler exits with 0 only if the signal comes from the worker's parent.
    code = -signal.SIGTERM if method == "forkserver" else 0
    assert accel(*ONE_RANK, script(body), method).stdout.split() == [str(code)]


@pytest.mark.torch
@pytest.mark.parametrize("method", METHODS)
def test_a_stuck_worker_ends_with_its_rank(accel, method):
    body = """
signal.signal(signal.SIGTERM, lambda *_: None)
loader = batches(stuck_at=0)
await_file("stuck")
os.kill(os.getpid(), signal.SIGKILL)
"""
    accel(*ONE_RANK, "--shutdown_timeout", 3600, script(body), method, code=137)


@pytest.mark.torch
def test_a_signal_that_the_rank_does_not_handle_kills_a_worker(accel):
    body = """
loader = batches()
next(loader)
os.system(f"kill {multiprocessing.active_children()[0].pid}")
time.sleep(600)
"""
    assert "killed by signal: Terminated" in accel(*ONE_RANK, script(body), "fork", code=1).stderr


@pytest.mark.parametrize("method", METHODS)
def test_other_children_keep_their_signals(accel, method):
    program = """
        import multiprocessing, os, signal, sys, time
        def work(ready):
            ready.set()
            time.sleep(600)
        if __name__ == "__main__":
            context = multiprocessing.get_context(sys.argv[1])
            for end in (lambda child: child.terminate(), lambda c: os.system(f"kill {c.pid}")):
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                child = context.Process(target=work, args=(ready := context.Event(),))
                child.start()
                signal.signal(signal.SIGTERM, lambda *_: None)
                ready.wait()
                end(child)
                child.join()
                print(child.exitcode)
    """
    assert accel(*ONE_RANK, write("t.py", program), method).stdout.split() == ["-15", "-15"]
