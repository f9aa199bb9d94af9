"""One step of transformers' Trainer on a small GPT-2. Each rank prints the time at its end."""

import json
import os
import sys
import time

import torch
from transformers import (  # type: ignore[import-not-found]
    GPT2Config,
    GPT2LMHeadModel,
    PrinterCallback,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)


def stamp(*_: object, **__: object) -> None:
    record = {"time": time.monotonic(), "world_size": arguments.world_size}
    os.write(1, f"{json.dumps(record)}\n".encode())


# Trainer imports DeepSpeed wherever that is installed, as it is for the tests.
sys.modules["deepspeed"] = None  # type: ignore[assignment]
arguments = TrainingArguments(
    "out", max_steps=1, use_cpu=True, ddp_backend="gloo", save_strategy="no", disable_tqdm=True
)
model = GPT2LMHeadModel(GPT2Config(n_embd=16, n_layer=2, n_head=2))
data = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(256, (64, 32))]
callback = TrainerCallback()
callback.on_step_end = stamp
trainer = Trainer(model, arguments, train_dataset=data, callbacks=[callback])
trainer.remove_callback(PrinterCallback)
trainer.train()
