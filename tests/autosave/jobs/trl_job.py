"""Fine-tunes a tiny Llama with TRL and LoRA. Its one argument is JSON for SFTConfig."""

import json
import sys

import journal
import torch
from datasets import Dataset
from peft import LoraConfig
from tokenizers import Tokenizer, models
from transformers import (
    LlamaConfig,
    LlamaForCausalLM,
    PreTrainedTokenizerFast,
    TrainerCallback,
    set_seed,
)
from trl import SFTConfig, SFTTrainer


class Journal(TrainerCallback):
    def on_substep_end(self, args, state, control, **_):
        journal.at("forward", state.global_step + 1)

    def on_step_end(self, args, state, control, **_):
        journal.at("step", state.global_step)

    def on_prediction_step(self, args, state, control, **_):
        journal.at("evaluation", state.global_step)


journal.introduce()
set_seed(0)
words = Tokenizer(models.WordLevel({str(token): token for token in range(64)}, "0"))
tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, eos_token="1", pad_token="0")
data = Dataset.from_dict({"input_ids": torch.randint(2, 64, (84, 16)).tolist()})
sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
usual = {
    "output_dir": "out",
    "use_cpu": True,
    "bf16": False,
    "num_train_epochs": 3,
    "per_device_train_batch_size": 2,
    "per_device_eval_batch_size": 2,
    "gradient_accumulation_steps": 2,
    "learning_rate": 1e-2,
    "eval_strategy": "epoch",
    "save_steps": 8,
    "save_total_limit": 1,
    "disable_tqdm": True,
    "report_to": [],
}
trainer = SFTTrainer(
    LlamaForCausalLM(LlamaConfig(vocab_size=64, intermediate_size=32, **sizes)),
    SFTConfig(**usual | json.loads(sys.argv[1] if sys.argv[1:] else "{}")),
    train_dataset=data,
    eval_dataset=data.select(range(16)),
    processing_class=tokenizer,
    peft_config=LoraConfig(r=4, lora_dropout=0.1, task_type="CAUSAL_LM"),
    callbacks=[Journal()],
)
trainer.train()
trainer.accelerator.wait_for_everyone()
journal.declare(trainer.model)
