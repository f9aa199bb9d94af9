"""Fine-tunes a pretrained encoder with transformers' Trainer."""

import math

from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
    set_seed,
)
from verdict import declare

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
WORDS = [("awful", "dull", "poor", "boring"), ("great", "lovely", "superb", "fun")]

set_seed(0)
arguments = TrainingArguments(
    "out",
    use_cpu=True,
    num_train_epochs=6,
    per_device_train_batch_size=4,
    learning_rate=3e-4,
    save_strategy="no",
    disable_tqdm=True,
)
assert arguments.world_size == 2
with arguments.main_process_first():
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=2)
reviews = [
    {**tokenizer(f"the {thing} was {word}"), "label": label}
    for label, words in enumerate(WORDS)
    for word in words
    for thing in ("film", "book", "meal", "trip")
]
trainer = Trainer(
    model, arguments, train_dataset=reviews, eval_dataset=reviews, processing_class=tokenizer
)
# Not evaluated first: that marks the model as prepared, and train() then leaves out DDP.
assert trainer.train().global_step == 6 * len(reviews) // (4 * 2)
declare(model, math.log(2), trainer.evaluate()["eval_loss"])
