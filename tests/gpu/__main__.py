"""Runs the checks for scripts/check-gpu, and prints their table."""

from __future__ import annotations

import argparse
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from gpu.checks import CASES, CHECKS, JOB
from gpu.machine import Failed, Machine, NotChecked, find_machine

OK, FAILED, NOT_CHECKED = "ok", "FAILED", "not checked"


@dataclass(frozen=True)
class Result:
    state: str
    detail: str


def check_of(case: str) -> str:
    return case.partition("/")[0]


def run_case(name: str, machine: Machine) -> Result:
    try:
        result = Result(OK, CASES[name](machine))
    except NotChecked as why:
        result = Result(NOT_CHECKED, str(why))
    except Exception as error:
        text = str(error) if isinstance(error, Failed) else repr(error)
        print(f"--- {name}\n{text[:2000]}\n...\n{text[2000:][-3000:]}", file=sys.stderr)
        result = Result(FAILED, f"{name}: {text.splitlines()[0]}")
    print(f"==> {name}: {result.state}", file=sys.stderr)
    return result


def try_sharing(machine: Machine) -> None:
    try:
        machine.accel("launch", *machine.pair, JOB, "count")
    except Failed as error:
        print(f"--- two ranks on one GPU\n{str(error)[-4000:]}", file=sys.stderr)
        machine.cannot_share = True


def row_of(title: str, results: list[Result]) -> str:
    states = [result.state for result in results]
    counts = [
        f"{states.count(each)} {each}" for each in (FAILED, OK, NOT_CHECKED) if each in states
    ]
    details = dict.fromkeys(result.detail for result in results if result.detail)
    return f"| {title} | {', '.join(counts)} | {'; '.join(details)} |"


def main() -> int:
    parser = argparse.ArgumentParser("scripts/check-gpu")
    parser.add_argument("checks", nargs="*")
    parser.add_argument("--list", action="store_true", help="print the chosen cases' names")
    parser.add_argument("--build", type=Path)
    parser.add_argument("--build_seconds", type=int)
    options = parser.parse_args()
    for name in options.checks:
        if name not in CHECKS and name not in CASES:
            sys.exit(f"check-gpu: there is no check '{name}'; --help and --list show their names")
    wanted = set(options.checks or CHECKS)
    chosen = [name for name in CASES if wanted & {name, check_of(name)}]
    if options.list:
        print(*chosen, sep="\n")
        return 0

    began = time.monotonic()
    machine, description = find_machine(options.build, Path(sys.executable))
    if machine.gpus == 1:
        try_sharing(machine)
    together = [name for name in chosen if not CHECKS[check_of(name)].alone]
    with ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // 4)) as pool:
        pending = {name: pool.submit(run_case, name, machine) for name in together}
    results = {
        name: pending[name].result() if name in pending else run_case(name, machine)
        for name in chosen
    }

    place = "the stand-in" if machine.is_standin else "GPUs" if machine.gpus else "the CPU"
    print(f"\n| Check | Cases on {place} | Detail |\n| --- | --- | --- |")
    for group in dict.fromkeys(map(check_of, chosen)):
        found = [result for name, result in results.items() if check_of(name) == group]
        print(row_of(CHECKS[group].title, found))
    if machine.is_standin or not machine.gpus:
        print("\nNothing was checked on a real GPU.")
    elif machine.gpus == 1:
        print("\nNot checked with one GPU: NVLink, peer-to-peer, and the choice among GPUs.")
    seconds = time.monotonic() - began
    print(f"\n{description}. Built in {options.build_seconds} s, checked in {seconds:.0f} s.")
    return int(any(result.state == FAILED for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())
