"""Short names for two runs, from the part of their paths that differs."""

import re

from whyidle.analyze.readers.formats import SUFFIXES


def of_paths(a: str, b: str) -> tuple[str, str]:
    """`runs/before/trace.json` and `runs/after/trace.json` are `before` and `after`."""
    old, new = ([piece for piece in re.split(r"[/\\]", path) if piece] or [path] for path in (a, b))
    if old == new:
        return _stem(old[-1]), _stem(new[-1])
    old, new = _differing(old, new)
    stems = [*old[:-1], _stem(old[-1])], [*new[:-1], _stem(new[-1])]
    if stems[0] != stems[1]:
        old, new = _differing(*stems)
    if len(old) == len(new):
        pairs = [(one, other) for one, other in zip(old, new, strict=True) if one != other]
        old, new = [one for one, _ in pairs], [other for _, other in pairs]
    elif old[-1] != new[-1]:  # they lie in unrelated folders
        old, new = old[-1:], new[-1:]
    both = "/".join(old), "/".join(new)
    # The words that both begin with go too, as long as a word is left of each.
    shared = re.fullmatch(r"([^/]*[_-])([a-z]{3}[^/]*)/\1([a-z]{3}[^/]*)", "/".join(both), re.IGNORECASE)
    return (shared[2], shared[3]) if shared else both


def _differing(a: list[str], b: list[str]) -> tuple[list[str], list[str]]:
    """Strip the start and the end that two lists share, but leave at least one item in each."""
    for end, rest in ((-1, slice(-1)), (0, slice(1, None))):
        while min(len(a), len(b)) > 1 and a[end] == b[end]:
            a, b = a[rest], b[rest]
    return a, b


def _stem(name: str) -> str:
    return SUFFIXES.sub("", name) or name
