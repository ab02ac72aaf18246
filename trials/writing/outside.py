"""Changes a value that the program gets from outside its code: a flag, a variable or a config file."""

import re
import shlex
from collections.abc import Iterator, Sequence

import libcst as cst

from whyidle.trials.edits import CannotEdit
from whyidle.trials.writing import scripts
from whyidle.trials.writing.draft import Draft
from whyidle.trials.writing.source import keyword_of, name_of, text_of

_CONFIG = r"[^\s\"'=]+\.(?:ya?ml|json|toml|ini|cfg)"
_DECLARES_FLAG = r".*\b(add_argument|option|DEFINE_\w+)"


def set_variable(draft: Draft, name: str, value: str | None) -> None:
    """The command itself may set it, as in `env NAME=1 python train.py`. With no value, it is turned off."""
    if scripts.set_variable(draft, name, value or "0"):
        return
    at = next((at for at, word in enumerate(draft.command) if word.startswith(f"{name}=")), None)
    if at is None:
        draft.variables[name] = value
    else:
        draft.command[at : at + 1] = [] if value is None else [f"{name}={value}"]


def set_flag(draft: Draft, spellings: Sequence[str], value: str, add: bool = True) -> bool:
    """The spellings are patterns, and the first is the one to add. Returns whether the flag is now set."""
    command, flag = draft.command, "|".join(spellings)
    for at, word in reversed(list(enumerate(command))):  # the last one counts
        if given := re.fullmatch(f"({flag})=.*", word):
            command[at] = f"{given[1]}={value}"
            return True
        if word.startswith("-") and re.fullmatch(flag, word):
            has_value = bool(command[at + 1 :]) and not command[at + 1].startswith("--")
            command[at + 1 : at + 1 + has_value] = [value]
            return True
    if scripts.set_flag(draft, flag, shlex.quote(value)):
        return True
    if add:
        _add_flag(draft, spellings[0], value)
    return add


def _add_flag(draft: Draft, *words: str) -> None:
    if not scripts.add_flag(draft, shlex.join(words)):
        draft.command += words


def set_parsed_field(draft: Draft, name: str, value: str) -> bool:
    """Set a field from which a library makes a flag, which it takes with `_` or with `-`."""
    return set_flag(draft, [f"--{name}", f"--{name.replace('_', '-')}"], value)


def set_by_name(draft: Draft, names: Sequence[str], value: str) -> bool:
    """For `config.data.workers`, the names are `data` and `workers`. Returns whether it was found."""
    name = names[-1]
    if _set_declared_flag(draft, name, value):
        return True
    # Hydra, Fire and their like take a flag for any name.
    spelled, parent = name.replace("_", "[-_]"), "|".join(names[-2:-1])
    if set_flag(draft, [rf"[-+]*(?:(?:[\w.]*\.)?(?:{parent})\.)?{spelled}"], value, add=False):
        return True
    return any(_set_in_config(draft, files, names, value) for files in _configs(draft))


def _set_declared_flag(draft: Draft, name: str, value: str) -> bool:
    for _, call in draft.program.calls(_DECLARES_FLAG, name.replace("_", "[-_]")):
        words = [text for arg in call.args if not arg.keyword and (text := text_of(arg.value))]
        spellings = sorted((word for word in words if word.startswith("-")), key=lambda word: word[1] != "-")
        spellings = spellings or [f"--{word}" for word in words[:1] if "DEFINE_" in name_of(call)]
        if spellings and (_text_for(call, "dest") or spellings[0].lstrip("-").replace("-", "_")) == name:
            if _text_for(call, "action") == "store_true" or keyword_of(call, "is_flag"):
                draft.command = [word for word in draft.command if word not in spellings]
                scripts.remove_flag(draft, "|".join(spellings))
                if value == "True":
                    _add_flag(draft, spellings[0])
                return True
            return set_flag(draft, spellings, value.strip('"'))
    return False


def _text_for(call: cst.Call, keyword: str) -> str | None:
    return text_of(arg.value) if (arg := keyword_of(call, keyword)) else None


def configs_in_command(draft: Draft) -> list[str]:
    return [found[1] for word in draft.command if (found := re.fullmatch(f"(?:.*=)?({_CONFIG})", word))]


def _configs(draft: Draft) -> Iterator[list[str]]:
    """The program's config files. Those in the command overrule those that the code names."""
    yield configs_in_command(draft)
    named = []
    for source in draft.program.sources_with(rf"{_CONFIG}|config_name"):
        texts = [
            text for text in map(text_of, source.nodes(cst.SimpleString)) if re.fullmatch(_CONFIG, text or "")
        ]
        for call in source.calls(r"hydra\.main"):
            texts.append(f"{_text_for(call, 'config_path') or '.'}/{_text_for(call, 'config_name')}.yaml")
        named += [name for text in texts for name in (str(text), f"{source.name}/../{text}")]
    yield named


def _set_in_config(draft: Draft, files: list[str], names: Sequence[str], value: str) -> bool:
    key = re.compile(rf"""(?m)^(?:[^#\n]*[\s{{,])?["']?{names[-1]}["']?\s*[:=][ \t]*(?P<old>[\w.-]+)""")
    found = []
    for path, text in draft.texts_of(files).items():
        matches = list(key.finditer(text))
        if len(matches) > 1 and names[1:] and (section := re.search(rf"\b{names[-2]}\b", text)):
            matches = [each for each in matches if each.start("old") > section.start()][:1]
        found += [(path, match) for match in matches]
    if len(found) > 1:
        raise CannotEdit(f"`{names[-1]}` is set in more than one place of the program's config")
    for path, match in found:
        draft.replace_in_text(path, match, _as_in_config(value))
    return bool(found)


def add_to_config(draft: Draft, file: str, name: str, value: str) -> None:
    path, content = draft.program.read(file)
    text, value = draft.texts.get(path, content) or b"", _as_in_config(value)
    if file.endswith(".json"):
        entry = f'"{name}": {value},'.encode()
        draft.texts[path] = re.sub(
            rb"\{(\s*)", lambda start: start[0] + entry + (start[1] or b" "), text, count=1
        )
    else:
        draft.texts[path] = text.rstrip(b"\n") + f"\n{name}: {value}\n".encode()


def _as_in_config(value: str) -> str:
    return value.replace("True", "true").replace("False", "false")
