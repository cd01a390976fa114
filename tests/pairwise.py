"""Thins a sweep to the cases that it needs to try every pair of values."""

from itertools import combinations

from targets import TARGETS


def combinations_in(item):
    """Its pairs of parameters. Each kernel's source also meets every value of every parameter."""
    values = {name: repr(value) for name, value in item.callspec.params.items()}
    found = {*combinations(values.items(), 2)}
    target = TARGETS[item.callspec.params["target"]]
    if target.backend != "reference":
        source = target.backend.partition("-")[0], values.get("build")
        found |= {(source, each) for each in values.items() if each[0] != "target"}
    return found


def covering(items):
    """Greedily: first the cases whose combinations are all new, then those with one fewer."""
    needs = {item: combinations_in(item) for item in items}
    covered, chosen = set(), set()
    for least in range(max(map(len, needs.values())), 0, -1):
        for item, own in needs.items():
            if len(own - covered) >= least:
                chosen.add(item)
                covered |= own
    return chosen
