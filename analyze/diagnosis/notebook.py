"""A notebook's cell is no command, so `whyidle run` and `whyidle try` cannot be put before it."""

import dataclasses
import re
from typing import Any

from whyidle.analyze.results import Fix

# In this order. The last takes out any other sentence that has such a command.
REWORDED = {
    r"`whyidle try` writes it with a small helper around": "use",
    r",? or record with `whyidle run[^`]*`[^.]*": "",
    r"`whyidle run` measures that, and ": "",
    r"(?<=\.) [^.]*`whyidle (run|try)[^`]*`[^.]*\.": "",
    r"`whyidle run[^`]*`": "`%%whyidle`",
}


def without_commands(value: Any) -> Any:
    """Takes any part of an answer."""
    if isinstance(value, str):
        for pattern, words in REWORDED.items() if "`whyidle " in value else ():
            value = re.sub(pattern, words, value)
        return value
    if isinstance(value, list):
        return list(map(without_commands, value))
    if not dataclasses.is_dataclass(value) or isinstance(value, type):
        return value
    changes = {name: without_commands(each) for name, each in vars(value).items()}
    return dataclasses.replace(value, **changes | ({"can_be_tried": False} if isinstance(value, Fix) else {}))
