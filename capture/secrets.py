"""Hides what may be a password or a key, before a command, an error or a line of source is stored or shown.

`mask` is the rule for all three. The other functions only bring their kind of text to it.
"""

from __future__ import annotations

import re
from typing import Iterable, Mapping, Sequence

MASK = "***"
LONGEST_LITERAL = 19  # few keys are shorter than 20 characters
SHORTEST_KNOWN = 6  # a shorter value, such as `true`, would be found in any text

# Such as `hf_token`, `apiKey` and `DB_PASSWORD`, but not `tokenizer`, `author` or `monkey`.
_CLEAR_NAME = (
    r"(?i:token|secret|passw(?:or)?d|passphrase|pwd|credentials?|auth(?:orization)?|login|bearer|dsn"
    r"|signature|(?:api|access|private|account).?key|_key)(?![a-z])"
)
_NAME = rf"(?:{_CLEAR_NAME}|(?<![A-Za-z])(?i:key|pass|sig)(?![a-z]))"  # the last three only before a value
_NAMES_SECRET = re.compile(rf"{_CLEAR_NAME}|{_NAME}\s*=")
_QUOTED = r"""\\?(?P<quote>["'])(?P<value>(?:(?!\\?(?P=quote)).)*)"""
_BARE = r"""(?P<value>[^\s"'\\,;&)}\]-][^\s"'\\,;&)}\]]*)"""
# Each of these finds a secret by what stands before it.
_AFTER_A_NAME = [
    re.compile(pattern)
    for pattern in (
        r"://(?P<value>[^\s/\"'@]*:[^\s\"']*|[^\s/\"']+)@",  # postgres://user:password@host
        r"(?i:\b(?:bearer|basic)) (?P<value>(?=\S*[\d=])[\w.~+/=-]{6,})",
        rf"""{_NAME}\\?["']?\]?\s*[:=]\s*[a-z]?{_QUOTED}""",  # "api_key": "value"
        rf"""(?<![\w-])--?[\w.-]*?{_NAME}(?:[= ]|["'], ){_QUOTED}""",  # ['--token', 'value']
        rf"(?<![\w-])--?[\w.-]*?{_NAME}[= ](?P<value>[^\s\"'-]\S*)",  # --token value
    )
]
# TOKEN=value, ?key=value, token: abc1, "password": 1234
_SET_WITHOUT_QUOTES = re.compile(rf"""{_NAME}(?:=|(?:: |["']: ?)(?=\S*\d)){_BARE}""")
# Each of these finds one by its own look.
_OF_A_KNOWN_FORM = re.compile(
    r"(?<![A-Za-z\d])(?:(?:hf_|sk-|gh[opsu]_|AKIA|ASIA)[A-Za-z\d]{16,}"
    r"|(?:sk-|xox[a-z]-|glpat-|github_pat_|wandb_v\d_|AIza|eyJ)(?=[\w.-]*[A-Z\d])[\w.-]{20,}"
    r"|[\da-f]{32,}|[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12})"
)
_LONG_WORDS = [re.compile(r"[A-Za-z\d+/_-]{30,}=*"), re.compile(r"[A-Za-z\d]{20,}")]
_PIECE_OF_A_NAME = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
# A comment, or a string. A string that goes on in the next line has no closing quote.
_LITERAL = re.compile(
    r"""(?P<comment>\#.*)
    | (?P<quote>"{3}|'{3}|"|') (?P<inside>(?:\\.?|(?!(?P=quote)).)*) (?P<close>(?P=quote)?)""",
    re.VERBOSE,
)


def mask(text: str, known: Iterable[str] = (), is_source: bool = False) -> str:
    """`known` are secrets to hide wherever they stand. In source, a word with no quotes is only a name."""
    for secret in sorted(known, key=len, reverse=True):
        text = text.replace(secret, MASK)
    for pattern in _AFTER_A_NAME if is_source else [*_AFTER_A_NAME, _SET_WITHOUT_QUOTES]:
        text = pattern.sub(_hide_value, text)
    text = _OF_A_KNOWN_FORM.sub(MASK, text)
    for pattern in _LONG_WORDS:
        text = pattern.sub(lambda found: MASK if _is_random(found[0]) else found[0], text)
    return text


def _hide_value(found: re.Match[str]) -> str:
    start, end = (at - found.start() for at in found.span("value"))
    return found[0][:start] + MASK + found[0][end:]


def _is_random(word: str) -> bool:
    """`ConvTranspose2dWithBatchNorm` is made of long pieces, and a path has many separators."""
    parts = re.findall(r"[A-Za-z\d]+", word)
    letters, pieces = sum(map(len, parts)), len(_PIECE_OF_A_NAME.findall(word))
    return letters >= 7 * len(parts) and letters <= 3.3 * pieces


def mask_command(words: Sequence[str]) -> list[str]:
    """A word that follows an option such as `--token` is hidden whole, even if it has spaces."""
    masked = []
    for before, word in zip(["", *words], words):
        if re.fullmatch(rf"-[\w.-]*{_NAME}", before) and not word.startswith("-"):
            word = MASK
        masked.append(mask(re.sub(rf"^([\w.+-]*{_NAME}=).+", rf"\1{MASK}", word)))
    return masked


def secrets_in(command: Sequence[str], environment: Mapping[str, str]) -> set[str]:
    """The program was given these, so its errors may repeat them with no name before them."""
    words = [*command, *(f"{name}={value}" for name, value in environment.items() if "PWD" not in name)]
    found: set[str] = set()
    for word, masked in zip(words, mask_command(words)):
        if masked != word and (
            hidden := re.fullmatch("(.*?)".join(map(re.escape, masked.split(MASK))), word)
        ):
            found.update(hidden.groups(), (each.partition(":")[2] for each in hidden.groups()))
    return {secret for secret in found if len(secret) >= SHORTEST_KNOWN and not secret.startswith("/")}


def mask_line(line: str) -> str:
    """A line of source is understood without its long strings, so those go too, whatever they look like."""

    def hide(piece: re.Match[str]) -> str:
        if piece["comment"]:
            return f"# {MASK}" if _NAMES_SECRET.search(line) or mask(piece[0]) != piece[0] else piece[0]
        inside = piece["inside"]
        if len(inside) > LONGEST_LITERAL or "://" in inside or _NAMES_SECRET.search(line, 0, piece.start()):
            inside = MASK
        return piece["quote"] + mask(inside) + piece["close"]

    # A line within a long string has no quote at all.
    return mask(_LITERAL.sub(hide, line), is_source=True)
