"""Quantise GPT-2, and judge it on the paragraphs of a text. Usage: judge_gpt2.py TEXT FOLDER"""

import copy
import itertools
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import fastloss as fl

NAME, BATCH, LONGEST = "openai-community/gpt2", 8, 128


def quantised(model: torch.nn.Module, bits: int) -> torch.nn.Module:
    """Round each block of 32 weights of the layers' matrices to its nearest levels."""
    model = copy.deepcopy(model)
    for weight in model.transformer.h.parameters():
        if weight.ndim == 2:
            blocks = weight.view(-1, 32, weight.shape[1])
            step = blocks.abs().amax(1, keepdim=True) / (2 ** (bits - 1) - 1)
            blocks.copy_((blocks / step).round() * step)
    return model


torch.set_grad_enabled(False)
text, folder = Path(sys.argv[1]).read_text(encoding="utf-8"), Path(sys.argv[2])
documents = [" ".join(part.split()) for part in text.split("\n\n") if len(part.split()) > 20]
tokenizer = AutoTokenizer.from_pretrained(NAME, pad_token="<|endoftext|>")
original = AutoModelForCausalLM.from_pretrained(NAME)
models = {"original": original} | {f"q{bits}": quantised(original, bits) for bits in (8, 6, 4)}
folder.mkdir(exist_ok=True)

total = fl.Accumulator(fl.compare)
for number, batch in enumerate(itertools.batched(range(len(documents)), BATCH, strict=False)):
    texts, document = [documents[i] for i in batch], torch.tensor(batch)
    inputs = tokenizer(
        texts, padding=True, truncation=True, max_length=LONGEST, return_tensors="pt"
    )
    ids, mask = inputs.input_ids, inputs.attention_mask
    logits = {name: model(**inputs).logits for name, model in models.items()}
    total.update(
        fl.Logits(logits["original"][:, :-1]),
        fl.Logits(logits["q4"][:, :-1]),
        ids[:, 1:],
        mask=mask[:, 1:],
        groups=document[:, None],
    )
    # For the command.
    torch.save(logits | {"ids": ids, "mask": mask, "document": document}, folder / f"{number}.pt")

print(total)
worst = total.summary()["worst_groups"][0]
kl = total.by_group()["kl_mean"][worst]
print(f"\nDocument {worst}, with a mean KL of {kl:.3f}: {documents[worst][:60]}")
