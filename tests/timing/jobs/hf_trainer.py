"""A job with transformers' Trainer. planted.py describes its argument."""

import planted
import torch
from planted import KIND
from transformers import Trainer, TrainerCallback, TrainingArguments


class Progress(TrainerCallback):
    def on_step_end(self, *_, **__):
        planted.note_step()

    def on_log(self, *_, **__):
        if KIND == "slow_logging":
            planted.upload_metrics()


torch.manual_seed(0)
model = planted.Model()
model.register_state_dict_pre_hook(lambda *_: planted.write_to_slow_disk())
arguments = TrainingArguments(
    "out",
    use_cpu=True,
    max_steps=20_000,
    per_device_train_batch_size=planted.BATCH,
    per_device_eval_batch_size=planted.BATCH,
    dataloader_num_workers=planted.WORKERS,
    ddp_find_unused_parameters=False,
    logging_steps=1 if KIND == "slow_logging" else 500,
    save_steps=15 if KIND == "slow_save" else 10_000,
    save_total_limit=1,
    eval_strategy="steps" if KIND == "frequent_evaluation" else "no",
    eval_steps=10,
    disable_tqdm=True,
    report_to=[],
)
trainer = Trainer(
    model,
    arguments,
    data_collator=planted.collate,
    train_dataset=planted.Samples(),
    eval_dataset=planted.Samples(80),
    callbacks=[Progress()],
)
trainer.train()
