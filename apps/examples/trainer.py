"""Fine-tunes a small pretrained language model with transformers' Trainer.

    accel launch --num_processes 2 trainer.py

The first run downloads distilgpt2, which has 350 MB. The default text is Python's own help.
"""

import argparse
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
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main()
