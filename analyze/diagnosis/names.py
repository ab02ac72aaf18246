"""What a call's name tells the user."""

import re

from whyidle.analyze.events import frames
from whyidle.analyze.events.spans import Label

FRAMEWORK_BUILTIN = re.compile(
    r" of (torch\.|pybind11_builtins\.|(Tensor|type) object)|^<built-in \w+ (_cuda_|_\w*torch_)"
)
# Names that a framework gives its own ranges, and what a user would call them.
PLAIN_WORDS = {
    r"enumerate\(DataLoader\).*": "the loop over the DataLoader",
    r"enumerate\(DataPipe\).*": "the loop over the DataPipe",
    r"whyidle\.input\b.*": "data loading",
    r"Optimizer\.\w+#(\w+\.\w+)": r"\1",
    r"autograd::engine::evaluate_function: (?:\w+::)*(.+)": r"the backward pass's \1",
    r"## Call CompiledFxGraph \w+ ##": "a compiled graph",
}


def in_plain_words(name: str) -> str:
    for pattern, words in PLAIN_WORDS.items():
        if match := re.fullmatch(pattern, name):
            return match.expand(words)
    return name


def for_a_headline(name: str) -> str:
    """Such as `sleep()` for `<built-in function sleep>`, and `load() at data.py:3` for `data.py(3): load`."""
    if builtin := re.match(r"<built-in \w+ (\w+)", name):
        return f"{builtin[1]}()"
    if frame := frames.parse(name):
        return f"{frame.qualified}() at {frame.path}:{frame.line}"
    return in_plain_words(name).removeprefix("nn.Module: ")


def caption(name: str) -> str:
    """A call in few words."""
    frame = frames.parse(name)
    return frame.caption if frame else in_plain_words(name).removeprefix("nn.Module: ")


def is_plumbing(label: Label) -> bool:
    """The framework's own Python frames are never the place to change."""
    if label.kind != "python":
        return False
    is_builtin = label.name.startswith("<built-in")
    return (
        label.role == "framework"
        or (label.role == "wait" and not is_builtin)
        or (is_builtin and FRAMEWORK_BUILTIN.search(label.name) is not None)
    )


def is_library_frame(label: Label, file: str, function: str | None = None) -> bool:
    """Whether it is a frame of that file, whose path ends so, and not of a user's file of the same name."""
    frame = label.frame if label.role != "user" else None
    return frame is not None and f"/{frame.path}".endswith(f"/{file}") and function in (None, frame.function)


def is_named_function(label: Label) -> bool:
    """A function of the user's, and not a script's top level, a lambda or a comprehension."""
    return label.role == "user" and not label.name.endswith(">")
