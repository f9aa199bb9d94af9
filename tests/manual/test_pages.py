"""Tests that the manual's commands and Python run, its C++ compiles, and its links resolve.

test_guides.py has the commands whose output the manual shows.
"""

import itertools
import json
import re
import shlex
import subprocess
import sys

import pytest

from manual.transcripts import PAGES, name_of
from support.jobs import ACCEL, BIN, BUILD, MISBEHAVE, ROOT, ranks_ready, write
from support.live import running

# A command with one of these flags needs other machines or hardware, so it gets --dry_run.
NEEDS_CLUSTER = re.compile(r"--(hosts|hostfile|num_machines|nnodes|tpu|\w+_hostfile)\b")


def blocks(page, language):
    fences = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S)
    return [body for tag, body in fences if tag in language]


def commands(page):
    text = "".join(blocks(page, ("sh", ""))).replace("\\\n", " ")
    return re.findall(r"^(?:srun (?:-\S+ )*|mpirun .*? )?accel (?!\|)(.*)", text, re.M)


@pytest.mark.torch
@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=name_of)
def test_commands(accel, page):
    write("train.py", "import os; print(os.environ.get('RANK'))")
    for command in commands(page):
        words = shlex.split(command, comments=True)
        if words[0] in ("launch", "test") and NEEDS_CLUSTER.search(command):
            words.insert(1, "--dry_run")
        for flag, value in itertools.pairwise(words):
            if flag.endswith("hostfile"):
                write(value, "node-a slots=2\nnode-b slots=2\n")
        if "train" in words and not (BIN / "train").exists():
            continue
        if words[0] != "top":
            accel(*words, input="\n")
            continue
        with running(accel, MISBEHAVE, "touch=ready{}", "sleep") as job:
            ranks_ready(1)
            accel(*words, job.pid)


@pytest.mark.torch
@pytest.mark.parametrize(
    "code",
    [code for page in PAGES if "reference" in page.parts for code in blocks(page, ("python",))],
    ids=lambda _: "",
)
def test_python(accel, code):
    env = accel.environment({"PYTHONPATH": str(ROOT / "lib/python"), "ACCEL_LAUNCHER": str(ACCEL)})
    subprocess.run([sys.executable, write("example.py", code)], env=env, check=True)


# The manual's C++ fragments use these names without declaring them.
PREAMBLE = """
#include <accel/accel.hpp>
#include <torch/torch.h>
extern accel::Accelerator acc;
extern accel::Trainer trainer;
extern accel::Loader loader, test_loader;
extern accel::Batch batch;
extern torch::nn::Linear model, generator, discriminator;
extern torch::optim::SGD optimizer_g, optimizer_d;
extern double best_accuracy;
extern int64_t hits;
using LossOf = torch::Tensor(const accel::Batch&);
LossOf loss_of, generator_loss, discriminator_loss;
void train();
"""


@pytest.mark.torch
@pytest.mark.skipif(not (BIN / "train").exists(), reason="the runtime is not built")
def test_cpp():
    source = PREAMBLE
    for index, code in enumerate(code for page in PAGES for code in blocks(page, ("cpp",))):
        scope = f"namespace example{index}" if "int main(" in code else f"void example{index}()"
        source += f"{scope} {{\n{re.sub(r'^#include.*', '', code, flags=re.M)}}}\n"
    assert "example3" in source
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    [entry] = [entry for entry in entries if entry["file"].endswith("apps/train/main.cpp")]
    words = shlex.split(entry["command"])
    # Wrapping the examples causes two warnings: their variables shadow the preamble's, and a main()
    # inside a namespace is an ordinary function, which must return a value.
    flags = ["-fsyntax-only", "-Wno-shadow", "-Wno-return-type", "-xc++", "-"]
    command = [*words[: words.index("-o")], *flags]
    subprocess.run(command, input=source, text=True, cwd=entry["directory"], check=True)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {index.parent / path for path in re.findall(r"\]\(([^)#]+)", index.read_text())}
    assert set(PAGES) - listed == {index, ROOT / "README.md"}


def test_the_manuals_project_is_the_one_that_check_install_builds():
    project = (ROOT / "tests/install/package/CMakeLists.txt").read_text()
    for page in ("guides/cpp.md", "reference/building.md"):
        assert f"```cmake\n{project}```" in (ROOT / "docs" / page).read_text()


def test_the_guides_quote_the_examples_as_they_are():
    examples = [file.read_text() for file in (ROOT / "apps/examples").glob("*.py")]
    quotes = blocks(ROOT / "docs/guides/trainer-and-lightning.md", ("python",))
    assert quotes
    for quote in quotes:
        assert any(" ".join(quote.split()) in " ".join(code.split()) for code in examples), quote
