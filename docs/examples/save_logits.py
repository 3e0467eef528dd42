"""Save the logits of GPT-2 and DistilGPT2 for a text file. Usage: save_logits.py TEXT"""

import sys
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

CONTEXT, WINDOWS = 512, 8

tokenizer = AutoTokenizer.from_pretrained("openai-community/gpt2")
ids = tokenizer(Path(sys.argv[1]).read_text(encoding="utf-8"), verbose=False).input_ids
ids = torch.tensor(ids[: min(WINDOWS, len(ids) // CONTEXT) * CONTEXT]).view(-1, CONTEXT)

for name in "openai-community/gpt2", "distilbert/distilgpt2":
    with torch.no_grad():
        output = AutoModelForCausalLM.from_pretrained(name)(ids, labels=ids)
    print(f"{name}: transformers' loss is {output.loss:.6f}")
    save_file({"logits": output.logits, "ids": ids}, f"{name.split('/')[1]}.safetensors")
