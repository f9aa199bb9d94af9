"""A Trainer script that neither saves on a stop nor resumes, with much that makes both hard.

It has dropout, a collator that masks at random, accumulation with a short last step, evaluations,
a rotation of checkpoints and a best model. Its one argument is JSON for TrainingArguments.
"""

import json
import sys

import journal
import torch
from transformers import (
    BertConfig,
    BertForMaskedLM,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)


def mask_at_random(rows):
    labels = torch.stack(rows)
    hidden = torch.rand(labels.shape) < 0.3
    return {"input_ids": labels.masked_fill(hidden, 0), "labels": labels.masked_fill(~hidden, -100)}


class Journal(TrainerCallback):
    def on_train_begin(self, args, state, control, optimizer, **_):
        if state.global_step > 0:
            print(f"rank {args.process_index} has resumed its optimizer: {bool(optimizer.state)}")

    def on_substep_end(self, args, state, control, **_):
        journal.at("forward", state.global_step + 1)

    def on_pre_optimizer_step(self, args, state, control, **_):
        journal.at("update", state.global_step + 1)

    def on_step_end(self, args, state, control, **_):
        journal.at("step", state.global_step)

    def on_prediction_step(self, args, state, control, **_):
        journal.at("evaluation", state.global_step)

    def on_epoch_end(self, args, state, control, **_):
        journal.at("epoch", state.global_step)


class JournalingTrainer(Trainer):
    def _save_optimizer_and_scheduler(self, directory):
        journal.at("save", self.state.global_step)
        super()._save_optimizer_and_scheduler(directory)


def make_trainer(**settings):
    set_seed(0)
    rows = list(torch.randint(1, 64, (84, 16)))
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = BertForMaskedLM(
        BertConfig(vocab_size=64, intermediate_size=32, attn_implementation="eager", **sizes)
    )
    usual = {
        "output_dir": "out",
        "use_cpu": True,
        "num_train_epochs": 3,
        "per_device_train_batch_size": 2,
        "per_device_eval_batch_size": 2,
        "gradient_accumulation_steps": 2,
        "learning_rate": 1e-2,
        "eval_strategy": "steps",
        "eval_steps": 4,
        "save_steps": 8,
        "save_total_limit": 2,
        "load_best_model_at_end": True,
        "disable_tqdm": True,
        "report_to": [],
        "ddp_find_unused_parameters": False,
    }
    return JournalingTrainer(
        model,
        TrainingArguments(**usual | settings),
        mask_at_random,
        train_dataset=rows,
        eval_dataset=rows[:16],
        callbacks=[Journal()],
    )


if __name__ == "__main__":
    journal.introduce()
    trainer = make_trainer(**json.loads(sys.argv[1] if sys.argv[1:] else "{}"))
    trainer.train()
    journal.at("end", 0)
    trainer.accelerator.wait_for_everyone()
    journal.declare(trainer.model)
