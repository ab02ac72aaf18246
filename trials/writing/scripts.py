"""Changes a flag or a variable in the shell script that starts the program, as in `bash run.sh`."""

import posixpath
import re

from whyidle.trials.edits import CannotEdit
from whyidle.trials.writing.draft import Draft

_SCRIPT = r".+\.(sh|bash|zsh|slurm|sbatch)"
_VALUE = r"""("[^"\n]*"|'[^'\n]*'|\$\([^()\n]*\)|[^\s;&|()\\]+)"""


def set_flag(draft: Draft, flag: str, value: str) -> bool:
    """`flag` is a pattern. Like the others here, this returns whether a script has such a place."""
    return _change(draft, rf"(?<!\S)(?:{flag})(?:=|[ \t]+)(?!--)(?P<old>{_VALUE})", value)


def remove_flag(draft: Draft, flag: str) -> bool:
    return _change(draft, rf"(?P<old>[ \t](?:{flag}))(?!\S)", "")


def add_flag(draft: Draft, words: str) -> bool:
    """The flag goes right after the Python file, unless the script passes its own arguments on."""
    loop = draft.program.origins.loop
    if not loop or any(re.search(r"\$\{?[@*]", text) for text in _scripts(draft).values()):
        return False
    name = re.escape(posixpath.basename(loop[0][0]).encode().decode("latin-1").removesuffix(".py"))
    start = rf"""(?:(?<![\w-]){name}\.py["']?|-m[ \t]+(?:[\w.]*\.)?{name})"""
    return _change(draft, rf"{start}(?P<old>)(?!\S)", f" {words}")


def set_variable(draft: Draft, name: str, value: str) -> bool:
    return _change(draft, rf"(?<!\S){re.escape(name)}=(?P<old>{_VALUE})", value)


def _scripts(draft: Draft) -> dict[str, str]:
    """The text of each script that the command names, by its real path."""
    return draft.texts_of(word for word in draft.command if re.fullmatch(_SCRIPT, word))


def _change(draft: Draft, pattern: str, new: str) -> bool:
    """Replace the pattern's group `old`. Comments do not count."""
    found = [
        (path, match)
        for path, text in _scripts(draft).items()
        for match in re.finditer(pattern, text)
        if not re.search(r"(^|\s)#", text[: match.start()].rpartition("\n")[2])
    ]
    if len(found) > 1:
        name = posixpath.basename(found[0][0])
        raise CannotEdit(f"{name} has more than one place for it, and the one that ran is not known")
    for path, match in found:
        draft.replace_in_text(path, match, new)
    return bool(found)
