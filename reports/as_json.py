"""Results as JSON."""

import json

import msgspec


def dumps(result: object) -> str:
    """ASCII only, so that it survives any console and any redirection."""
    return json.dumps(msgspec.to_builtins(result), indent=1)
