"""Makes a folder for `finetune`: a GPT-2 as it is published, and a text as its tokens."""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import save_file
from tokenizers import Tokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a file of UTF-8 text")
    parser.add_argument("job", type=Path, help="the folder to make")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="its name on the Hub")
    options = parser.parse_args()
    try:
        text = options.text.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {options.text}: {error}")
    if (options.job / "checkpoints").exists():
        parser.error(f"{options.job} holds a run that has begun; choose another folder")

    original = options.job / "original"
    wanted = ["config.json", "tokenizer*.json", "model*.safetensors*"]
    snapshot_download(options.model, local_dir=original, allow_patterns=wanted)
    tokens = Tokenizer.from_file(str(original / "tokenizer.json")).encode(text).ids
    save_file({"tokens": np.array(tokens, dtype=np.int64)}, options.job / "tokens.safetensors")
    print(f"{options.job}: {options.model} and {len(tokens):,} tokens")


if __name__ == "__main__":
    main()
