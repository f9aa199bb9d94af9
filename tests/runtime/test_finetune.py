"""Tests the example `finetune` on a tiny random GPT-2; tests/ecosystem uses a real model."""

import json
import shutil
from pathlib import Path

import pytest

from runtime.ranks import FINETUNE, kill_a_rank_after, losses, needs, on

pytestmark = needs(FINETUNE)


@pytest.fixture(autouse=True)
def job():
    """Writes the weights in two shards, without the prefix "transformer." like the first GPT-2."""
    import numpy as np
    from safetensors.numpy import save_file

    shapes = {"wte.weight": (50, 16), "wpe.weight": (32, 16), "h.0.attn.bias": (32, 32)}
    for name in ("h.0.ln_1", "h.0.ln_2", "ln_f"):
        shapes |= {f"{name}.weight": (16,), f"{name}.bias": (16,)}
    sizes = {"attn.c_attn": (16, 48), "attn.c_proj": (16, 16)}
    for name, size in (sizes | {"mlp.c_fc": (16, 64), "mlp.c_proj": (64, 16)}).items():
        shapes |= {f"h.0.{name}.weight": size, f"h.0.{name}.bias": size[1:]}
    files = {name: f"model-{index % 2}.safetensors" for index, name in enumerate(shapes)}

    original = Path("job/original")
    original.mkdir(parents=True)
    dice = np.random.default_rng(0)
    weights = {name: dice.normal(0, 0.3, shape).astype("float32") for name, shape in shapes.items()}
    for file in set(files.values()):
        save_file({name: weights[name] for name in files if files[name] == file}, original / file)
    (original / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    config = dict(model_type="gpt2", vocab_size=50, n_positions=32, layer_norm_epsilon=1e-5)
    config |= dict(n_embd=16, n_head=2, n_layer=1)
    (original / "config.json").write_text(json.dumps(config))
    save_file({"tokens": np.arange(1000) % 50}, "job/tokens.safetensors")


def test_it_learns_and_a_kill_changes_nothing(accel):
    program = [FINETUNE, "job", "--updates=300", "--length=16", "--rate=0.01"]
    result = accel(*on(2), *program)
    assert "world size 2," in result.stdout
    unbroken = losses(result.stdout)
    assert unbroken[300] < unbroken[1] / 4
    exported = Path("job/finetuned/model.safetensors")
    expected = exported.read_bytes()
    assert sorted(path.name for path in exported.parent.iterdir()) == ["config.json", exported.name]

    shutil.rmtree("job/checkpoints")
    exported.unlink()
    stdout = kill_a_rank_after(accel.start(*on(2), "--max_restarts=1", *program), "update 41:")
    assert stdout.count("starting after update") == 2
    assert stdout.count("starting after update 0\n") == 1
    assert losses(stdout) == unbroken
    assert exported.read_bytes() == expected
