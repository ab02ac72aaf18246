"""Gives an argument a new value where the user would: at its flag, its config, its constant or its call."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import libcst as cst

from whyidle.analyze.results.origins import Stack
from whyidle.trials.edits import CannotEdit
from whyidle.trials.writing import outside
from whyidle.trials.writing.draft import Draft
from whyidle.trials.writing.source import Source, code_of, key_of, keyword_of, last_name, name_of, text_of

MOST_HOPS = 12
MOST_POSITIONAL = 3  # with more, the argument may be among them
_READS_VARIABLE = r"os\.(environ(\.get)?|getenv)"


@dataclass(frozen=True)
class Setting:
    """One argument that is to get a value."""

    draft: Draft
    name: str
    value: str  # as Python
    default: str = "None"  # with which the call does what it does without this argument
    stack: Stack = field(default_factory=list)  # at which the call was seen, if it was
    measured: Sequence[Stack] = ()  # all the stacks that get this value
    needs: str = ""  # a condition at the call, without which the value True would be an error
    is_for_all: bool = False  # whether every use of its name is to get the value
    hops: int = 0

    def give(self, source: Source, call: cst.Call) -> None:
        given = keyword_of(call, self.name)
        spread = next((arg for arg in call.args if arg.star == "**"), None)
        if given and self._follow(source, given.value):
            return
        if not given and spread and self._follow_into(source, spread.value):
            return
        positional = [arg for arg in call.args if not arg.keyword and arg.star != "**"]
        if not given and (len(positional) > MOST_POSITIONAL or any(arg.star for arg in positional)):
            raise CannotEdit(f"`{self.name}` may be among the call's other arguments")
        value = self._value_for_measured_callers(
            source, call, code_of(given.value) if given else self.default
        )
        if self.needs:
            value = self.needs if value == "True" else f"{value} and {self.needs}"
        if spread and not given:
            self.draft.of(source).change(spread, lambda now: _with_entry(now, self.name, value))
        else:
            self.draft.of(source).set_keyword(call, self.name, value)

    def give_to(self, source: Source, node: cst.BaseExpression) -> None:
        """The same for an argument that has no keyword."""
        if not self._follow(source, node):
            self.draft.of(source).replace(node, self.value)

    def _follow(self, source: Source, node: cst.BaseExpression) -> bool:
        """Make the change where the node's value comes from. Returns False if that is the node itself."""
        if self.hops > MOST_HOPS:
            raise CannotEdit(f"the value of `{self.name}` could not be followed to its source")
        further = replace(self, hops=self.hops + 1)
        if isinstance(node, cst.Name):
            return node.value not in ("True", "False", "None") and further._follow_name(source, node)
        if isinstance(node, cst.IfExp):
            return further._follow_branch(source, node)
        if isinstance(node, cst.BinaryOperation | cst.BooleanOperation):
            return further._follow(source, node.left)
        if isinstance(node, cst.Call) and name_of(node) in ("int", "bool", "min", "max"):
            return any(further._follow(source, arg.value) for arg in node.args)
        if not (names := _names_in(node)):
            return False
        self.draft.reaches_others = True
        if re.fullmatch(_READS_VARIABLE, source.full_name(node.func if isinstance(node, cst.Call) else node)):
            outside.set_variable(self.draft, names[-1], self.value.strip('"'))
        elif not outside.set_by_name(self.draft, names, self.value):
            return further._follow_definition(names[-1])
        return True

    def _follow_branch(self, source: Source, node: cst.IfExp) -> bool:
        for branch in (node.body, node.orelse):
            if code_of(branch) == self.default:
                self.draft.of(source).replace(branch, self.value)
                return True
        return self._follow(source, node.body)

    def _follow_name(self, source: Source, node: cst.Name) -> bool:
        bindings = source.bindings(node, node.value)
        if len(bindings) != 1:
            return False
        bound = bindings[0].node
        if isinstance(bound, cst.Param):
            return self._follow_parameter(source, bound)
        if isinstance(bound, cst.ImportFrom):
            return self._follow_definition(last_name(cst.parse_expression(source.full_name(node))))
        if (value := _assigned_to(source, bound)) is None:
            return False
        if self._follow(source, value):
            return True
        if any(self._is_for_others(source, use.node) for use in bindings[0].references):
            return False
        self.draft.of(source).replace(value, self.value)
        return True

    def _is_for_others(self, source: Source, use: cst.CSTNode) -> bool:
        """Whether a name is used here for something that was not measured. Printing it is harmless."""
        calls = list(source.around(use, cst.Call))
        if self.is_for_all:
            return False
        if any(source.around(use, cst.FormattedString)) or any(name_of(call) == "print" for call in calls):
            return False
        return not any(
            source.is_on(stack, source.statement_of(use)) for stack in self.measured or [self.stack]
        )

    def _follow_definition(self, name: str) -> bool:
        """An attribute is taken for the one thing of that name that the user's code sets."""
        self.draft.reaches_others = True
        program, word = self.draft.program, rf"\b{name}\b"
        entries = program.nodes(cst.DictElement, word)
        found = [(source, each.value) for source, each in entries if text_of(each.key) == name]
        for source, target in program.nodes((cst.Name, cst.Attribute), word):
            if last_name(target) == name and (value := _assigned_to(source, target)):
                found.append((source, value))
        if not found:  # as with Lightning's `self.hparams`, and a dataclass or a namespace that a call fills
            for source, parameter in program.nodes(cst.Param, word):
                if parameter.name.value == name:
                    return self._follow_parameter(source, parameter)
        if len(found) != 1:
            raise CannotEdit(
                f"`{self.name}` comes from `{name}`, and the one place that sets it was not found"
            )
        source, value = found[0]
        is_field = isinstance(source.parents[value], cst.AnnAssign)
        if is_field and any(program.sources_with(r"HfArgumentParser|\btyro\b")):
            return outside.set_parsed_field(self.draft, name, self.value)
        self.give_to(source, value)
        return True

    def _follow_parameter(self, source: Source, parameter: cst.Param) -> bool:
        function = next(source.around(parameter, cst.FunctionDef), None)
        if function is None:
            return False
        name, caller = parameter.name.value, self._caller_of(source, function)
        if caller is None:
            if outside.set_by_name(self.draft, [name], self.value):
                return True
            if parameter.default:
                self.give_to(source, parameter.default)
            return bool(parameter.default)
        setting, outer, call = caller
        names = [each.name.value for each in function.params.params if each.name.value not in ("self", "cls")]
        given = dict(zip(names, (arg for arg in call.args if not arg.keyword and not arg.star), strict=False))
        if name in given:
            setting.give_to(outer, given[name].value)
        elif keyword_of(call, name) or not parameter.default or not self._follow(source, parameter.default):
            replace(setting, name=name).give(outer, call)
        return True

    def _follow_into(self, source: Source, settings: cst.BaseExpression) -> bool:
        """Follow `**settings` back. Returns False if the value is best laid over them at this call."""
        bindings = source.bindings(settings, settings.value) if isinstance(settings, cst.Name) else []
        if names := _names_in(settings):
            return outside.set_by_name(self.draft, [*names, self.name], self.value)
        if len(bindings) != 1:
            return False
        if isinstance(bound := bindings[0].node, cst.Param):
            caller = self._caller_of(source, next(source.around(bound, cst.FunctionDef)))
            if caller and bound.star == "**":
                caller[0].give(*caller[1:])
            return bool(caller and bound.star == "**")
        table = _assigned_to(source, bound)
        is_shared = any(self._is_for_others(source, use.node) for use in bindings[0].references)
        entries = [
            each
            for each in getattr(table, "elements", ())
            if text_of(getattr(each, "key", None)) == self.name
        ]
        entries += filter(None, [isinstance(table, cst.Call) and keyword_of(table, self.name)])
        if entries and not self._follow(source, entries[0].value):
            if is_shared:
                return False
            self.draft.of(source).replace(entries[0].value, self.value)
        return bool(entries)

    def _caller_of(
        self, source: Source, function: cst.FunctionDef
    ) -> tuple["Setting", Source, cst.Call] | None:
        """The call that was measured, or else the only one."""
        callers = self.draft.program.callers(source, function)
        seen = [(outer, call) for outer, call in callers if outer.is_on(self.stack, call)]
        if len(seen or callers) > 1:
            raise CannotEdit(
                f"{function.name.value}() has several callers, and the one that ran is not known"
            )
        return next(((replace(self, hops=self.hops + 1, needs=""), *each) for each in seen or callers), None)

    def _value_for_measured_callers(self, source: Source, call: cst.Call, old_value: str) -> str:
        """A helper that others call too gets a parameter, so that only the measured call of it changes."""
        function = next(source.around(call, cst.FunctionDef), None)
        callers = self.draft.program.callers(source, function) if function and self.stack else []
        are_measured = all(
            any(outer.is_on(stack, each) for stack in self.measured) for outer, each in callers
        )
        if function is None or len(callers) < 2 or are_measured:
            return self.value
        caller = self._caller_of(source, function)
        if (
            not caller
            or source.bindings(call, self.name)
            or not re.fullmatch(r"\d+|True|False|None", old_value)
        ):
            raise CannotEdit(f"{function.name.value}() also serves calls that were not measured")
        self.draft.of(source).change(function.params, lambda now: _with_parameter(now, self.name, old_value))
        replace(caller[0], default=old_value).give(*caller[1:])
        return self.name


def _names_in(node: cst.CSTNode) -> list[str]:
    """The names in a look-up: for `config["data"].get("workers", 0)`, data and workers."""
    if isinstance(node, cst.Attribute):
        inner, key = node.value, str(node.attr.value)
    elif isinstance(node, cst.Subscript):
        inner, key = node.value, key_of(node) or ""
    elif isinstance(node, cst.Call) and last_name(node) in ("get", "getenv") and node.args:
        inner, key = getattr(node.func, "value", node), text_of(node.args[0].value) or ""
    elif isinstance(node, cst.Call) and name_of(node) == "getattr":
        inner, key = node.args[0].value, text_of(node.args[1].value) or ""
    else:
        return []
    if not key.isidentifier():
        return []
    return [*(_names_in(inner) if isinstance(inner, cst.Attribute | cst.Subscript) else []), key]


def _assigned_to(source: Source, target: cst.CSTNode) -> cst.BaseExpression | None:
    parent = source.parents[target]
    if isinstance(parent, cst.AnnAssign) and parent.target is target:
        return parent.value
    if isinstance(parent, cst.Element):  # as in `BATCH, ACCUMULATE = 1, 2`
        names = cst.ensure_type(source.parents[parent], cst.BaseExpression)  # type: ignore[type-abstract]
        values = getattr(_assigned_to(source, names), "elements", ())
        pairs = zip(getattr(names, "elements", ()), values, strict=False)
        is_plain = not any(
            isinstance(each, cst.StarredElement) for each in (*getattr(names, "elements", ()), *values)
        )
        return next((value.value for name, value in pairs if name is parent and is_plain), None)
    assignment = source.parents[parent] if isinstance(parent, cst.AssignTarget) else None
    return assignment.value if isinstance(assignment, cst.Assign) and len(assignment.targets) == 1 else None


def number_of(source: Source, node: cst.BaseExpression) -> int | None:
    """The value of a whole number, or of a name that is given one just once."""
    bindings = source.bindings(node, node.value) if isinstance(node, cst.Name) else []
    value = _assigned_to(source, bindings[0].node) if len(bindings) == 1 else node
    return value.evaluated_value if isinstance(value, cst.Integer) else None


def _with_entry(spread: cst.Arg, name: str, value: str) -> cst.Arg:
    inner = code_of(spread.value)
    entries = inner[1:-1] if inner.startswith("{**") else f"**{inner}"
    return spread.with_changes(value=cst.parse_expression(f'{{{entries}, "{name}": {value}}}'))


def _with_parameter(parameters: cst.Parameters, name: str, default: str) -> cst.Parameters:
    group = "kwonly_params" if isinstance(parameters.star_arg, cst.Param | cst.ParamStar) else "params"
    tight = cst.SimpleWhitespace("")
    new = cst.Param(
        cst.Name(name), equal=cst.AssignEqual(tight, tight), default=cst.parse_expression(default)
    )
    old = getattr(parameters, group)
    return parameters.with_changes(
        **{group: old if any(each.name.value == name for each in old) else [*old, new]}
    )
