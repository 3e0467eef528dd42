"""Find the columns of some simulated orders that have drifted. Usage: drift.py [PICTURE]"""

import sys

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import fastloss as fl

rng = np.random.default_rng(0)


def orders(count: int, price: float, ways: dict[str | None, float]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "items": rng.poisson(2, count) + 1,
            "price": rng.lognormal(np.log(price), 0.6, count),
            "payment": rng.choice(np.array(list(ways), object), count, p=list(ways.values())),
        }
    )


before = orders(50_000, 30, {"card": 0.7, "invoice": 0.3})
now = orders(8_000, 39, {"card": 0.6, "invoice": 0.2, "wallet": 0.15, None: 0.05})
found = fl.drift(before, now, bins=6)
print(found)

worst = [found.columns[place] for place in np.argsort(-found.psi)[:2]]
figure = Figure((8, 3), layout="constrained")
for axes, name in zip(figure.subplots(1, 2), worst, strict=True):
    column = found[name]
    places, shares = np.arange(len(column.labels)), column.counts.T / column.counts.sum(1)
    axes.barh(places - 0.2, shares[:, 0], 0.4, color="grey", label="reference")
    axes.barh(places + 0.2, shares[:, 1], 0.4, label="now")
    axes.set(title=f"{name}: PSI {column.psi:.2f}", xlabel="share of orders")
    axes.set_yticks(places, column.labels)
    axes.invert_yaxis()
figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "drift.png")

assert worst == ["payment", "price"]
assert found["items"].psi < 0.01
