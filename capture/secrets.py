"""Hides what may be a password or a key in a line of source or a command, before that is stored or shown."""

from __future__ import annotations

import re
from typing import Sequence

MASK = "***"
LONGEST_LITERAL = 19  # few keys are shorter than 20 characters

# Such as `hf_token`, `apiKey` and `DB_PASSWORD`, but not `tokenizer` or `author`.
_NAME = r"(?i:token|secret|passw(or)?d|passphrase|pwd|credentials?|auth(orization)?|(api|access|private).?key"
_NAME += r"|_key|login|bearer|dsn)(?![a-z])"
_NAMES_SECRET = re.compile(rf"{_NAME}|\b(key|KEY)\s*=")
# A comment, or a string. A string that goes on in the next line has no closing quote.
_PIECES = re.compile(
    r"""(?P<comment>\#.*)
    | (?P<quote>"{3}|'{3}|"|') (?P<inside>(?:\\.?|(?!(?P=quote)).)*) (?P<close>(?P=quote)?)""",
    re.VERBOSE,
)
_LOOKS_LIKE_KEY = re.compile(r"://\S+@|(?=[\w+/=-]*\d)(?=[\w+/=-]*[A-Za-z])[\w+/=-]{20,}")


def mask_line(line: str) -> str:
    """Hide each long string, and each string that comes after a name such as `token`."""

    def mask(piece: re.Match[str]) -> str:
        if piece["comment"]:
            return f"# {MASK}" if _NAMES_SECRET.search(line) or _LOOKS_LIKE_KEY.search(piece[0]) else piece[0]
        inside = piece["inside"]
        if len(inside) > LONGEST_LITERAL or "://" in inside or _NAMES_SECRET.search(line, 0, piece.start()):
            inside = MASK
        return piece["quote"] + inside + piece["close"]

    # A line within a long string has no quote at all.
    return _LOOKS_LIKE_KEY.sub(_unless_a_name, _PIECES.sub(mask, line))


def _unless_a_name(found: re.Match[str]) -> str:
    """`resnet50_pretrained_backbone` is made of words, and a key is not."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", found[0])
    return found[0] if len(found[0]) > 3 * len(words) else MASK


def mask_command(words: Sequence[str]) -> list[str]:
    """Hide the value in `--token VALUE`, `--token=VALUE` and `TOKEN=VALUE`, and a password in a URL."""
    masked = []
    for before, word in zip(["", *words], words):
        if re.fullmatch(rf"-[\w.-]*{_NAME}", before) and not word.startswith("-"):
            word = MASK
        word = re.sub(rf"(?P<name>{_NAME}[= ])[^\s-]\S*", rf"\g<name>{MASK}", word)
        masked.append(re.sub(r"://\S+@", f"://{MASK}@", word))
    return masked
