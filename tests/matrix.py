"""Which tests run without --exhaustive.

Compiling takes most of the time, and each mix of a loss, forms and a dtype has kernels of its own.
So a plain run takes a fixed number of those: the table's first rows of each kind, and its last.
"""

from collections import defaultdict

from bench.table import MEASURES, POINTWISE, TABLE

_FORMS = "logits", "probabilities"


def _variants(names, first):
    for number, name in enumerate([*names[:first], names[-1]]):
        forms = [_FORMS[number % 2], _FORMS[number // 3 % 2]][: len(TABLE[name].operands)]
        yield {
            "name": name,
            "forms": tuple(forms),
            "dtype": f"float{64 if number % 3 == 1 else 32}",
        }


VARIANTS = [*_variants(MEASURES, 4), *_variants(POINTWISE, 3)]


def _is_sampled(item):
    given = getattr(getattr(item, "callspec", None), "params", {})
    if item.get_closest_marker("quick"):
        return True
    if not (isinstance(given.get("name"), str) and given["name"] in TABLE):
        return True
    return any(all(given.get(key, value) == value for key, value in v.items()) for v in VARIANTS)


def sample(items):
    kept, marked = set(), defaultdict(list)
    for item in filter(_is_sampled, items):
        if mark := item.get_closest_marker("exhaustive"):
            marked[item.function, mark.kwargs.get("keep", 0)].append(item)
        else:
            kept.add(item)
    for (_, keep), cases in marked.items():
        # An odd step does not fall in with options that come in pairs.
        kept.update(cases[:: len(cases) // max(keep, 1) | 1][:keep])
    return [item for item in items if item in kept]
