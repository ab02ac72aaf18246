"""Rewrites the invalid JSON that profilers produce as valid JSON.

They paste names in unescaped (quotes, backslashes, control characters, stray bytes), and leave bare words,
keys with no value and dangling commas. A string therefore ends not at the next quote, but at the next quote
that is followed by what may follow a value.
"""

import json
import re

from whyidle.analyze.storage import limits

SPACE = re.compile(r"\s*")
FILLER = re.compile(r"[\s,]*")
KEY = re.compile(r'"((?:[^"\\]|\\.)*+)"\s*:')
VALID_STRING = re.compile(r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+(?=")')
NUMBER_OR_CONSTANT = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?|true|false|null")
BARE_WORD = re.compile(r"[^,}\]\n]*")
_CLOSES = r'\s*(?:[}\]]|,\s*(?:["{\[}\]]|\Z)|\Z)'
END_IN_OBJECT = re.compile(rf'"(?=\s*(?:,\s*"[^"\n]*+"\s*:|,?\s*\}}{_CLOSES}|,?\s*\Z))')
END_IN_ARRAY = re.compile(r'"(?=\s*(?:,\s*[-"{\[0-9tfn]|,?\s*\]\s*[,}\]]|,?\s*\]?\s*\Z))')


class Unreadable(ValueError):
    """No value can be made out here."""


class Incomplete(Unreadable):
    """The text ends inside the value."""


def skip_filler(text: str, at: int) -> int:
    return _end_of(FILLER, text, at)


def read_value(text: str, at: int, depth: int = 0, end: re.Pattern[str] = END_IN_OBJECT) -> tuple[str, int]:
    """Return the value at `at` as valid JSON, and where it ends. Numbers keep all their digits."""
    at = _end_of(SPACE, text, at)
    if at == len(text):
        raise Incomplete
    if text[at] in "{[":
        limits.NESTING.check(depth + 1, "the nesting of its JSON")
        return _read_container(text, at, depth + 1)
    if text[at] == '"':
        return _read_string(text, at, end)
    stop = _end_of(BARE_WORD, text, at)
    word = text[at:stop].strip()
    if '"' in word:
        raise Unreadable  # a lost comma: the next key would vanish into this word
    return word if NUMBER_OR_CONSTANT.fullmatch(word) else "null", stop


def read_member(text: str, at: int, depth: int = 0) -> tuple[str, str, int]:
    """Return the key and the value at `at`, both as valid JSON, and where they end."""
    key = KEY.match(text, at)
    if not key:
        raise Unreadable if ":" in text[at:] else Incomplete
    value, at = read_value(text, key.end(), depth)
    return json.dumps(key[1]), value, at


def _read_container(text: str, at: int, depth: int) -> tuple[str, int]:
    opener = text[at]
    closer = "}" if opener == "{" else "]"
    items: list[str] = []
    at += 1
    while (at := skip_filler(text, at)) < len(text):
        if text[at] == closer:
            return opener + ",".join(items) + closer, at + 1
        if text[at] in "}]":
            raise Unreadable
        if opener == "{":
            key, value, at = read_member(text, at, depth)
            items.append(f"{key}:{value}")
        else:
            value, at = read_value(text, at, depth, END_IN_ARRAY)
            items.append(value)
    raise Incomplete


def _read_string(text: str, at: int, end: re.Pattern[str]) -> tuple[str, int]:
    valid = VALID_STRING.match(text, at)
    if valid and end.match(text, valid.end()):
        stop = valid.end()
        content = json.loads(text[at : stop + 1]).encode(errors="replace").decode()
    elif quote := end.search(text, at + 1):
        stop = quote.start()
        content = text[at + 1 : stop]  # the profiler escaped nothing, so a backslash is literal
    else:
        raise Incomplete
    return json.dumps(content), stop + 1


def _end_of(pattern: re.Pattern[str], text: str, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at
