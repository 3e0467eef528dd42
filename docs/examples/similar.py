"""Find similar documents from sparse word counts: here, the docstrings of NumPy's functions."""

import numpy as np
from scipy.spatial.distance import jensenshannon
from sklearn.feature_extraction.text import CountVectorizer

import fastloss as fl

# An alias shares its function, and so counts once.
functions = (x for x in vars(np).values() if callable(x) and hasattr(x, "__name__"))
texts = {function.__name__: function.__doc__ for function in functions if function.__doc__}
names = list(texts)
counts = CountVectorizer(token_pattern="[a-z]{3,}", stop_words="english").fit_transform(
    texts.values()
)
print(f"{counts.shape[0]} documents, {counts.shape[1]} words, {counts.nnz} stored counts")

values, indices = fl.nearest(fl.js_divergence, counts, k=3, base=2)
for name in "mean", "argmax", "hstack", "zeros_like":
    row = names.index(name)
    found = zip(indices[row], values[row], strict=True)
    print(f"{name}:", ", ".join(f"{names[other]} ({value:.2f} bits)" for other, value in found))

row = names.index("argmax")
assert names[indices[row, 0]] == "argmin"
dense = counts[[row, indices[row, 0]]].toarray()
np.testing.assert_allclose(values[row, 0], jensenshannon(*dense, base=2) ** 2)
