"""Fine-tunes a small pretrained language model with transformers' Trainer.

    accel launch --num_processes 2 trainer.py

The first run downloads distilgpt2, which has 350 MB. The default text is Python's own help.
"""

import argparse
import contextlib
import json
from pathlib import Path
from pydoc_data.topics import topics

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a directory")
parser.add_argument("--text", type=Path, help="a UTF-8 text file to train on")
parser.add_argument("--steps", type=int, default=6)
parser.add_argument("--output_dir", type=Path, default=Path("finetuned"))
args = parser.parse_args()

SAMPLE_LENGTH = 64


def last_complete_checkpoint(directory: Path) -> str | None:
    # Trainer writes trainer_state.json last, so a save that was killed has none, or a part of one.
    by_step = {}
    for state in directory.glob("checkpoint-*/trainer_state.json"):
        with contextlib.suppress(json.JSONDecodeError):
            by_step[json.loads(state.read_text())["global_step"]] = str(state.parent)
    return by_step[max(by_step)] if by_step else None


def main() -> None:
    training_args = TrainingArguments(
        str(args.output_dir),
        max_steps=args.steps,
        per_device_train_batch_size=2,
        logging_steps=2,
        save_steps=100,
        save_total_limit=2,
        ddp_find_unused_parameters=False,
        disable_tqdm=True,
    )
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForCausalLM.from_pretrained(args.model)

    text = args.text.read_text("utf-8") if args.text else "\n".join(topics.values())
    tokens = torch.tensor(tokenizer(text, verbose=False)["input_ids"])
    samples = tokens.unfold(0, SAMPLE_LENGTH, SAMPLE_LENGTH)
    data = [{"input_ids": sample, "labels": sample} for sample in samples]

    trainer = Trainer(model, training_args, train_dataset=data)
    # A restart runs this script again from the top, so the script looks for its own checkpoint.
    checkpoint = last_complete_checkpoint(args.output_dir)
    if checkpoint and trainer.is_world_process_zero():
        print(f"resuming from {checkpoint}")
    trainer.train(resume_from_checkpoint=checkpoint)
    trainer.save_model()


if __name__ == "__main__":
    main()
