"""The command line of scripts/bench."""

import argparse
import contextlib
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from bench import (
    autosave,
    checks,
    cluster,
    elastic,
    large_model,
    launcher,
    live,
    observer,
    peers,
    preload,
    report,
    slowdowns,
    soak,
    training,
    verdicts,
    zoo,
)
from bench.harness import ROOT, Bench, BenchError, ZooOptions
from bench.results import Finding, Result, Run

Benchmark = Callable[[Bench], Iterator[Result]]

ALL: list[Benchmark] = [
    preload.first_step,
    preload.trainer_step,
    preload.recovery,
    preload.job_memory,
    observer.observer_start,
    observer.watched_step,
    live.top_step,
    live.stragglers,
    slowdowns.slowdowns,
    elastic.elastic,
    autosave.lost_work,
    autosave.useful_steps,
    autosave.autosave_step,
    launcher.start,
    launcher.memory,
    launcher.scale,
    launcher.failure,
    launcher.logs,
    launcher.env,
    live.status,
    cluster.launchers,
    cluster.stop,
    training.first,
    cluster.two_launchers,
    training.all_reduce,
    training.step,
    large_model.step_memory,
    large_model.checkpoints,
    verdicts.verdicts,
    checks.mistakes,
    checks.healthy_jobs,
    checks.checks_step,
    soak.restarts,
    soak.faults,
    soak.strain,
]


def name_of(benchmark: Benchmark) -> str:
    return benchmark.__name__.replace("_", "-")


BY_NAME = {name_of(benchmark): benchmark for benchmark in ALL}


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"  {name:<15}{benchmark.__doc__}" for name, benchmark in BY_NAME.items())
    parser = argparse.ArgumentParser(
        "scripts/bench",
        description="Runs accel and its peers in turns, and prints medians and ratios.",
        epilog=f"benchmarks:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="the benchmarks to run (default: all)")
    add("--json", action="store_true", help="print JSON, with every sample")
    add("--quick", action="store_true", help="a tenth of the repeats")
    add("--gpu", action="store_true", help="compare the training step over NCCL instead")
    add("--python", default=sys.executable, help="for --gpu, a Python whose torch has CUDA")
    add("--docs", action="store_true", help="write the figures into the README and the manual")
    add("--load", type=Path, metavar="FILE", help="read the output of --json instead of running")
    add = parser.add_argument_group(
        "for verdicts, mistakes, healthy-jobs and slowdowns"
    ).add_argument
    add("--kind", action="append", default=[], help="run only this kind; may be repeated")
    add = parser.add_argument_group("for verdicts").add_argument
    add("--seed", type=int, default=0, help="picks each job's ranks, culprit, step and launchers")
    add("--no_peers", action="store_true", help="score accel alone")
    add("--jobs", type=int, default=1, help="how many to run at a time")
    add("--preload", action="store_true", help="fork accel's ranks from a fork server")
    add("--record", action="store_true", help="score accel alone, and keep its evidence for replay")
    add("--ft_launcher", metavar="PATH", help="also score this launcher of nvidia-resiliency-ext")
    options = parser.parse_args()
    kinds = [*zoo.KINDS, *checks.NAMES, *slowdowns.NAMES]
    if unknown := [kind for kind in options.kind if kind not in kinds]:
        parser.error(f"there is no kind '{unknown[0]}'; choose from {', '.join(kinds)}")
    if options.record and (options.names != ["verdicts"] or options.seed or options.preload):
        parser.error("--record goes with the benchmark 'verdicts', without --seed or --preload")
    if options.ft_launcher and not shutil.which(options.ft_launcher):
        parser.error(f"--ft_launcher: there is no program '{options.ft_launcher}'")
    if unknown := [name for name in options.names if name not in BY_NAME]:
        parser.error(f"there is no benchmark '{unknown[0]}'; choose from {', '.join(BY_NAME)}")
    if sum(map(bool, (options.names, options.gpu, options.load))) > 1:
        parser.error("give only one of NAME, --gpu and --load")
    if not shutil.which(options.python):
        parser.error(f"--python: there is no program '{options.python}'")
    if options.gpu and training.count_gpus(options.python) == 0:
        parser.error(f"{options.python} has no torch that sees a GPU; name another with --python")
    if options.docs and (options.names or options.gpu or options.quick or options.kind):
        parser.error("--docs replaces every figure, so it takes a full run or --load")
    return options


def build(gpu: bool) -> Path:
    """$ACCEL_BUILD_DIR names a build to take as it is."""
    if folder := os.environ.get("ACCEL_BUILD_DIR"):
        return Path(folder).resolve()
    targets = ["accel", "accel-store", "bench-probe", "bench-worker", "bench-large-model"]
    subprocess.run([str(ROOT / "scripts" / "build"), *["--cuda"] * gpu, *targets], check=True)
    return ROOT / ("build-cuda" if gpu else "build")


@contextlib.contextmanager
def clean_slate() -> Iterator[None]:
    """Jobs run in a folder of their own, out of reach of the user's configs and scheduler."""
    for name in list(os.environ):
        if name.startswith(("ACCELERATE_", "ACCEL_CONFIG", "ACCEL_SHM", "SLURM_", "PET_", "OMP_")):
            del os.environ[name]
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ.update(
            XDG_CONFIG_HOME=folder, XDG_STATE_HOME=folder, HF_HOME=folder, TMPDIR=folder
        )
        yield


def zoo_options(options: argparse.Namespace) -> ZooOptions:
    found = options.ft_launcher and shutil.which(options.ft_launcher)
    ft_launcher = Path(found).absolute() if found else None
    return ZooOptions(
        kinds=options.kind,
        seed=options.seed,
        peers=not (options.no_peers or options.record),
        ft_launcher=ft_launcher,
        preload=options.preload,
        jobs=options.jobs,
        record=options.record,
    )


def measure(bench: Bench, benchmarks: list[Benchmark]) -> Run:
    machine = peers.describe_machine()
    results: list[Result] = []
    with clean_slate():
        for benchmark in benchmarks:
            print(f"==> {name_of(benchmark)}: {benchmark.__doc__}", file=sys.stderr)
            try:
                results.extend(benchmark(bench))
            except BenchError as error:
                print(error, file=sys.stderr)
                results.append(Finding(name_of(benchmark), "could not be measured", False))
    return Run(machine, results)


def load(file: Path) -> Run:
    try:
        return Run.from_json(json.loads(file.read_text()))
    except (OSError, ValueError, KeyError, TypeError) as error:
        sys.exit(f"scripts/bench: {file} is not the output of scripts/bench --json: {error}")


def main() -> int:
    options = parse_arguments()
    if options.load:
        run = load(options.load)
    else:
        chosen = [BY_NAME[name] for name in options.names] or ALL
        if options.gpu:
            chosen = [training.gpu_step]
        python = Path((shutil.which(options.python) if options.gpu else None) or sys.executable)
        bench = Bench(build(options.gpu), python.absolute(), options.quick, zoo_options(options))
        run = measure(bench, chosen)
    print(json.dumps(run.to_json(), indent=1) if options.json else report.markdown(run).rstrip())
    if options.docs:
        report.write_docs(run, ROOT)
    # A missed ratio is a figure to read. A property that does not hold is a fault.
    return int(any(isinstance(result, Finding) and not result.holds for result in run.results))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except subprocess.CalledProcessError as error:
        sys.exit(f"scripts/bench: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
