"""Takes finetune's steps in one process of transformers, and compares with what it exported."""

import json
import sys

import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer, get_cosine_schedule_with_warmup

updates, rows_each, length = map(int, sys.argv[1:])
rows = load_file("job/tokens.safetensors")["tokens"].unfold(0, length, length)
model = AutoModelForCausalLM.from_pretrained("job/original").eval()
optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)
schedule = get_cosine_schedule_with_warmup(optimizer, updates // 10, updates)
before = model(rows[:4], labels=rows[:4]).loss.item()

losses = []
for batch in rows.split(rows_each)[:updates]:
    loss = model(batch, labels=batch).loss
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    schedule.step()
    optimizer.zero_grad()
    losses.append(loss.item())

exported, found = AutoModelForCausalLM.from_pretrained("job/finetuned", output_loading_info=True)
assert not any(found.values()), found
assert exported.lm_head.weight is exported.transformer.wte.weight
assert AutoTokenizer.from_pretrained("job/finetuned")("Hello").input_ids == [15496]
after = [each(rows[:4], labels=rows[:4]).loss.item() for each in (model, exported)]
print(json.dumps({"losses": losses, "before": before, "after": after}))
