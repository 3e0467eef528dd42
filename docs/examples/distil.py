"""Distil a network that reads digits into one a sixteenth of its size, with few labels."""

import torch
from sklearn.datasets import load_digits
from torch import nn

import fastloss as fl
from fastloss import Logits

TEMPERATURE, LABELLED, TRAINING, UNLABELLED = 3.0, 50, 1300, -100

torch.manual_seed(0)
pixels, digits = load_digits(return_X_y=True)
images, labels = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(digits)
train, test = torch.randperm(len(images)).split(TRAINING)


def fitted(width: int, known: torch.Tensor, teacher: torch.Tensor | None = None) -> nn.Module:
    model = nn.Sequential(nn.Linear(64, width), nn.ReLU(), nn.Linear(width, 10))
    optimiser = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(300):
        z = model(images[train])
        loss = fl.cross_entropy(known, Logits(z), ignore_index=UNLABELLED, reduction="mean")
        if teacher is not None:
            p, q = Logits(teacher, TEMPERATURE), Logits(z, TEMPERATURE)
            loss = loss + TEMPERATURE**2 * fl.kl_divergence(p, q, reduction="mean")
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return model.requires_grad_(False)


large = fitted(256, labels[train])
few = labels[train].where(torch.arange(TRAINING) < LABELLED, UNLABELLED)
models = {"teacher": large, "alone": fitted(16, few)}
models["distilled"] = fitted(16, few, large(images[train]))

accuracy = {}
for name, model in models.items():
    logits = model(images[test])
    accuracy[name] = (logits.argmax(1) == labels[test]).float().mean().item()
    kl = fl.kl_divergence(Logits(large(images[test])), Logits(logits), reduction="mean")
    print(f"{name:9}  accuracy {accuracy[name]:.1%}  KL from the teacher {kl:.3f}")
assert accuracy["distilled"] > max(accuracy["alone"] + 0.05, accuracy["teacher"] - 0.03)
