"""Results as JSON."""

import json
from collections.abc import Sequence

import msgspec


def dumps(result: object) -> str:
    """ASCII only, so that it survives any console and any redirection."""
    return json.dumps(msgspec.to_builtins(result), indent=1)


def rows(header: Sequence[str], values: Sequence[Sequence[object]]) -> str:
    """An object for each row. JSON has no infinity or NaN, which a division by 0 gives, so they are null."""
    loose = json.dumps([dict(zip(header, row, strict=True)) for row in values], default=str)
    return json.dumps(json.loads(loose, parse_constant=lambda _: None), indent=1)
