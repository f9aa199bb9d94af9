"""transformers' Trainer on a small GPT-2. Its argument is one of those in stamps.py."""

import sys

import torch
from transformers import (  # type: ignore[import-not-found]
    GPT2Config,
    GPT2LMHeadModel,
    PrinterCallback,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

from bench import stamps

# Trainer imports DeepSpeed wherever that is installed, as it is for the tests.
sys.modules["deepspeed"] = None  # type: ignore[assignment]
arguments = TrainingArguments(
    "out",
    max_steps=stamps.STEPS,
    use_cpu=True,
    ddp_backend="gloo",
    save_strategy="no",
    disable_tqdm=True,
)
model = GPT2LMHeadModel(GPT2Config(n_embd=16, n_layer=2, n_head=2))
data = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(256, (64, 32))]
callback = TrainerCallback()
callback.on_step_end = lambda _, state, *__, **___: stamps.after_step(state.global_step)
trainer = Trainer(model, arguments, train_dataset=data, callbacks=[callback])
trainer.remove_callback(PrinterCallback)
trainer.train()
