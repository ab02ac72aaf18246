"""Renders the templates in templates/ as self-contained pages.

A page extends base.html, imports macros.html, and may name more assets:

    {% extends "base.html" %}{% import "macros.html" as m %}
    {% set styles = ["mine.css"] %}{% set scripts = ["mine.js"] %}
    {% block title %}...{% endblock %}{% block body %}...{% endblock %}

Every value is escaped. Filters: `ns|duration`, `part|percent(whole)`, `n|count("step")`, `n|number`,
`bytes|size`, `name|brief(limit)`, `name|caption`, `name|full_name`, `text|prose`, `parts|in_order`,
`diff|stretches`.
Globals: PARTS (a comparison's too), VERDICTS, WORK_CLASSES, PHASES and FORMATS.
Only the named scripts run: the page's policy forbids inline handlers, and every request.
"""

import base64
import functools
import hashlib
import itertools
import re
from importlib import resources

import jinja2
from markupsafe import Markup, escape

from whyidle.analyze.diagnosis import names
from whyidle.analyze.events import frames
from whyidle.analyze.readers import formats
from whyidle.analyze.results import parts, wording
from whyidle.reports.text import printable

NONE = "\N{EN DASH}"
MAX_TEXT = 2000


def render(template_name: str, /, **context: object) -> str:
    return _environment().get_template(template_name).render(context)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_read),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    environment.filters.update(
        duration=duration,
        percent=wording.percent,
        count=wording.count,
        number=number,
        size=lambda number: NONE if number is None else wording.size(number),
        brief=brief,
        prose=prose,
        stretches=stretches,
        caption=caption,
        full_name=full_name,
        in_order=parts.in_order,
        sha256=lambda text: Markup(base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()),
    )
    environment.globals.update(
        {name: getattr(parts, name) for name in ("VERDICTS", "WORK_CLASSES", "PHASES")},
        PARTS=parts.COMPARED_PARTS,
        time_cell=_time_cell,
        amount_cell=_amount_cell,
        FORMATS=formats.TITLES,
        assets=lambda files: Markup("\n".join(map(_read, files))),
    )
    return environment


def duration(ns: float | None) -> str:
    if ns is None:
        return NONE
    return wording.duration(ns).replace("us", "\N{MICRO SIGN}s").replace(" ", "\N{NO-BREAK SPACE}")


def brief(name: str, limit: int = 100) -> str:
    short = wording.brief(name, limit)
    return short if short.isprintable() else wording.brief(printable(short), limit)


def caption(name: str, limit: int = 60) -> str:
    return brief(names.caption(name[-300:]), limit)


def full_name(name: str) -> str:
    """A frame's line is where its function begins, which a reader must not take for the line that is slow."""
    if (frame := frames.parse(name)) is None:
        return name
    if frame.function == frames.TOP_LEVEL:
        return f"the top level of {frame.file}"
    return f"{frame.qualified}, defined in {frame.file}" + f" at line {frame.line}" * (frame.line > 0)


def prose(text: str, commands: bool = True) -> Markup:
    """A sentence of the analysis, with the page's units, and its `commands` set as code."""
    html = re.sub(r"(?<=\d) us\b", "\N{NO-BREAK SPACE}\N{MICRO SIGN}s", str(escape(_visible(text))))
    if commands:  # code that follows a colon and ends its sentence is there to be pasted
        html = re.sub(r": `([^`]+)`\.", r': <code class="paste">\1</code>.', html)
        html = re.sub("`([^`]+)`", r"<code>\1</code>", html)
    return Markup(html)


def stretches(diff: str) -> list[tuple[str, list[str]]]:
    """A diff's lines without their marks, in stretches of one kind. Each kind is a class of style.css."""

    def kind_of(line: str) -> str:
        return "soft" if line.startswith(("+++ ", "@@")) else {"+": "added", "-": "removed"}.get(line[:1], "")

    lines = (line for line in diff.splitlines() if not line.startswith(("--- a/", "--- /dev/null")))
    return [
        (kind, [line.removeprefix("+++ b/") if kind == "soft" else line[1:] for line in stretch])
        for kind, stretch in itertools.groupby(lines, kind_of)
    ]


def number(value: float | None) -> str:
    return NONE if value is None else f"{value:,.0f}"


def _time_cell(ns: float | None) -> Markup:
    return _cell(ns, "0" if ns == 0 else duration(ns), "n" if ns else "n soft")


def _amount_cell(value: float | None) -> Markup:
    return _cell(value, number(value), "n")


def _cell(value: float | None, text: str, classes: str) -> Markup:
    """`text` is a formatted number, so nothing here needs escaping."""
    return Markup(f'<td class="{classes}" data-v="{"" if value is None else value}">{text}</td>')


def _read(name: str) -> str:
    return (resources.files("whyidle.reports") / "templates" / name).read_text(encoding="utf-8")


def _visible(value: object) -> object:
    """Bound any text, and spell out control characters, which would hide or reorder the text around them."""
    if type(value) is not str:
        return value
    text = wording.brief(value, MAX_TEXT)
    return text if text.replace("\N{NO-BREAK SPACE}", "").isprintable() else printable(text, lines=True)
