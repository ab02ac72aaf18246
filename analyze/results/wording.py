"""Numbers and names as a person reads them."""

import string

WORD = string.ascii_letters + string.digits


def duration(ns: float) -> str:
    for unit, size in (("s", 1e9), ("ms", 1e6), ("us", 1e3)):
        if abs(ns) >= size * 0.9995:
            value = ns / size
            return f"{value:,.0f} {unit}" if abs(value) >= 99.95 else f"{value:.3g} {unit}"
    return f"{ns:.0f} ns"


def percent(part: float, whole: float) -> str:
    share = 100 * part / whole if whole else 0
    return "under 1%" if 0 < share < 0.5 else "over 99%" if 99.5 <= share < 100 else f"{round(share)}%"


def change_of_speed(before_ns: float, after_ns: float) -> str:
    """One ratio whichever is the faster. A gain also gives the share that it saves, as a finding does."""
    low, high = sorted((max(before_ns, 1), max(after_ns, 1)))
    amount = f"{high / low:,.1f} times" if high >= 1.95 * low else percent(high - low, low)
    return (
        f"{amount} slower"
        if after_ns > before_ns
        else f"{amount} faster ({percent(high - low, high)} less time)"
    )


def count(number: float, one: str, many: str = "") -> str:
    return f"{number:,.0f} {one if round(number) == 1 else many or one + 's'}"


def size(number: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if number >= scale * 0.9995:
            return f"{number / scale:.3g} {unit}" if number < 1e12 else f"{number / scale:,.0f} GB"
    return f"{number:.0f} B"


def brief(name: str, limit: int = 100) -> str:
    """A name with words left out of its middle, since a frame's file and function come last."""
    if len(name) <= limit:
        return name
    head_end, tail_start = limit // 3, len(name) + -2 * limit // 3
    head, tail = name[:head_end], name[tail_start:]
    # A piece of a word goes too, unless there is nothing else.
    whole_head = head.rstrip(WORD) if name[head_end] in WORD else head
    whole_tail = tail.lstrip(WORD) if name[tail_start - 1] in WORD else tail
    if not (whole_head + whole_tail).strip(string.punctuation + " "):
        return f"{head}...{tail}"
    return f"{whole_head.rstrip('.')}...{whole_tail.lstrip('.')}"


def listing(names: list[str], limit: int = 8) -> str:
    """Like "1, 2 and 3"."""
    if len(names) > limit:
        names = [*names[: limit - 1], f"{len(names) - limit + 1:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def text_of(value: object) -> str:
    """A file's name need not be valid text."""
    return str(value).encode(errors="replace").decode()
