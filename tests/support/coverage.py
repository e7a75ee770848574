"""How often each choice of a generator has run, alone and beside each other choice."""

import itertools
from collections import Counter


def _pairs(features):
    return itertools.combinations(features.items(), 2)


def summary(ran, possible):
    """Lines of text. Each argument has a dictionary of choices for each case."""
    counts = Counter(choice for features in ran for choice in features.items())
    for name in dict.fromkeys(name for name, _ in counts):
        found = sorted((str(value), count) for (own, value), count in counts.items() if own == name)
        yield f"{name}: {', '.join(f'{value} {count}' for value, count in found)}"
    met, wanted = ({pair for each in cases for pair in _pairs(each)} for cases in (ran, possible))
    yield f"pairs of choices that ran: {len(met)} of the {len(wanted)} that were drawn"
