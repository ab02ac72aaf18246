"""The ways to write a step or a model as CUDA graphs, and an update as one function of JAX."""

import ast
import posixpath
import re
from importlib import resources

import libcst as cst

from whyidle.analyze.diagnosis.fixes import Recipe
from whyidle.trials.edits import HELPER, CannotEdit
from whyidle.trials.writing import frozen, models
from whyidle.trials.writing.accumulation import divisor_in
from whyidle.trials.writing.draft import Draft, Program, only
from whyidle.trials.writing.extracting import Extraction, Loop, loops_around, piece_of
from whyidle.trials.writing.frozen import Piece
from whyidle.trials.writing.source import Source, code_of
from whyidle.trials.writing.values import Setting, number_of

# What no graph can hold, wherever the program has it.
_ANYWHERE = {
    r"register_\w*(forward|backward)\w*hook|wandb\.watch\(": "a hook's Python would run only once",
    r"DataParallel|FullySharded|fully_shard|deepspeed": "the model is spread over several GPUs",
}
_CAPTURABLE = ("Adadelta", "Adamax", "ASGD", "NAdam", "RAdam", "RMSprop", "Rprop")


def _check_program(program: Program) -> None:
    if (program.report.world_size or 1) > 1:
        raise CannotEdit("the job has several ranks")
    for pattern, why in _ANYWHERE.items():
        if place := program.mentions(pattern):
            raise CannotEdit(f"{why} ({place})")


def _import_helper(draft: Draft, source: Source, statement: cst.CSTNode, name: str) -> None:
    """The helper goes beside the file that needs it."""
    program, folder = draft.program, posixpath.dirname(source.name)
    text = resources.files("whyidle.trials.helpers").joinpath(HELPER).read_bytes()
    path, there = program.read(posixpath.join(folder, HELPER))
    if there not in (None, text) or source.unused_name(name) != name:
        raise CannotEdit(f"your project has a {HELPER} or a `{name}` of its own")
    draft.texts[path] = text
    is_script = source.name == program.origins.loop[0][0] and "-m" not in draft.command
    in_package = not is_script and program.read(posixpath.join(folder, "__init__.py"))[1] is not None
    draft.of(source).add_import(
        statement, f"from {'.' * in_package}{HELPER.removesuffix('.py')} import {name}"
    )


def replay_model(draft: Draft, recipe: Recipe) -> None:
    program = draft.program
    _check_program(program)
    if place := program.mentions(r"(retain|create)_graph\s*=\s*True"):
        raise CannotEdit(f"a graph's backward pass can run only once, and has no derivative ({place})")
    if obstacle := frozen.Code(program).obstacle_in_models():
        raise CannotEdit(f"a graph would freeze the model's Python, but {obstacle}")
    for entry in models.in_use(program):
        source, statement, name = models.named_by(program, entry)
        _import_helper(draft, source, statement, "graph_model")
        kind = "" if entry.trains else ", with_gradients=False"
        draft.of(source).insert(statement, f"graph_model({name}{kind})", after=True)


def step_graph(draft: Draft, recipe: Recipe) -> None:
    program = draft.program
    _check_program(program)
    if place := program.mentions("GradScaler"):
        raise CannotEdit(f"a GradScaler decides in Python whether to update ({place})")
    source, loop, model_line, step_line = _loop_of_step(program)
    body = _flat_body(draft, source, loop)
    statements, first = _step_within(source, body, model_line, step_line)
    step = Extraction(draft, source, loop, statements, first)
    if obstacle := _against_replay(step) or step.obstacle(with_models=True):
        raise CannotEdit(f"a graph would freeze the step's Python, but {obstacle}")
    _make_capturable(draft)
    _import_helper(draft, source, loop, "graphed_step")
    step.pass_on_gpu()
    step.write("graphed_step", "train_step")


def _loop_of_step(program: Program) -> tuple[Source, Loop, int, int]:
    """The innermost loop around the optimizer's step, and its lines that lead to the model and the step."""
    at_step = program.origins.loop
    at_models = [entry.used or [] for entry in models.in_use(program)]
    for depth in reversed(range(len(at_step))):
        source, line = program.innermost(at_step[: depth + 1])
        for loop in loops_around(source, line)[-1:]:
            frames = [
                stack[depth] for stack in at_models if stack[depth:] and stack[:depth] == at_step[:depth]
            ]
            if lines := [at for file, at in frames if file == source.name and at in source.lines(loop)]:
                return source, loop, min(lines), line
    raise CannotEdit("no loop of yours both calls the model and steps the optimizer")


def _flat_body(draft: Draft, source: Source, loop: Loop) -> list[cst.BaseStatement]:
    """With one batch for each update, `if number % ACCUMULATE == 0:` is no branch."""
    body: list[cst.BaseStatement] = []
    for statement in cst.ensure_type(loop.body, cst.IndentedBlock).body:
        divisor = divisor_in(statement)
        if divisor and ".step(" in code_of(statement) and number_of(source, divisor) == 1:
            draft.of(source).insert(
                loop, f'assert {code_of(divisor)} == 1, "the graph makes an update of each batch"'
            )
            body += cst.ensure_type(cst.ensure_type(statement, cst.If).body, cst.IndentedBlock).body
        else:
            body.append(statement)
    return body


def _step_within(
    source: Source, body: list[cst.BaseStatement], model_line: int, step_line: int
) -> tuple[list[cst.BaseStatement], int]:
    """The statements of the graph, and which of them calls the model. What only reads stays, to run after."""
    start, end = (
        next(at for at, each in enumerate(body) if line in source.lines(each))
        for line in (model_line, step_line)
    )
    pieces = [piece_of(source, each) for each in body]
    is_zeroing = re.compile(r"\s*[\w.]+\.zero_grad\(.*\)").fullmatch
    zeroing = [at for at, each in enumerate(pieces) if is_zeroing(ast.unparse(each.node))]
    kept: list[int] = []
    for at in reversed(range(start, end + 1)):
        later = [pieces[each] for each in kept]
        kept += [at] * (at in (start, end) or not _can_wait(pieces[at], later))
    kept = sorted({*kept, *zeroing})
    return [body[at] for at in kept], kept.index(start)


def _can_wait(piece: Piece, later: list[Piece]) -> bool:
    """Whether it only notes results, and would note the same ones after the step."""
    reads, makes = set(piece.names(ast.Load)), set(piece.names(ast.Store))
    is_needed = any(
        makes & set(each.names(ast.Load)) or (reads | makes) & set(each.names(ast.Store)) for each in later
    )
    touches_model = re.search(
        r"\.(grad|backward|step|parameters|named_parameters|state_dict|weight)\b", ast.unparse(piece.node)
    )
    return bool(frozen.effect_of(piece)) and not (is_needed or touches_model or piece.jumps())


def _against_replay(step: Extraction) -> str:
    inside, others = step.reached(with_models=False), step.others()
    for piece in inside + others:
        for node in piece.walk((ast.Attribute, ast.Subscript)):
            text = ast.unparse(node)
            if re.search(r"(?i)(sched|warm|\blr)[\w.]*\.step\w*$|\['lr'\]$", text) and not (
                text.endswith("]") and isinstance(getattr(node, "ctx", None), ast.Load)
            ):
                return f"{piece.place(node)} changes the learning rate from step to step"
            if piece in others and re.search(r"\.(grad|backward|zero_grad)$|clip_grad", text):
                return f"{piece.place(node)} works on the gradients outside the step"
    if not any(name.endswith(".zero_grad") for piece in inside for name in piece.called()):
        return "it does not zero its gradients"
    return ""


def _make_capturable(draft: Draft) -> None:
    entry = only(draft.program.origins.of("optimizer"), "optimizer")
    source, line = draft.program.innermost(entry.made)
    calls = source.calls(rf"(.*\.)?{entry.kind}", line)
    if not (entry.is_torchs and calls and entry.kind in ("SGD", "Adam", "AdamW", *_CAPTURABLE)):
        raise CannotEdit(f"this {entry.kind} cannot be made part of a graph")
    if entry.kind in _CAPTURABLE:  # these refuse it for weights on a CPU
        draft.of(source).need_import(calls[0], "torch")
        Setting(draft, "capturable", "torch.cuda.is_available()", stack=entry.made).give(source, calls[0])
    elif entry.kind != "SGD":
        models.make_fused(draft, entry)
        Setting(draft, "capturable", "True", stack=entry.made).give(source, calls[0])


def jit_updates(draft: Draft, recipe: Recipe) -> None:
    """The statements from Optax's `update` to `apply_updates` become one compiled function."""
    found = draft.program.calls(r"optax\.apply_updates|.*\.apply_gradients", "apply_(updates|gradients)")
    source, call = only(
        [each for each in found if loops_around(each[0], each[0].lines(each[1])[0])], "update in a loop"
    )
    last = source.statement_of(call)
    body = list(cst.ensure_type(source.parents[last], cst.IndentedBlock).body)
    body = body[: body.index(last) + 1]
    is_update = re.compile(r".* = (\w+)\.update\(.*").fullmatch
    updates = [
        (at, match[1])
        for at, each in enumerate(body)
        if (match := is_update(ast.unparse(piece_of(source, each).node)))
    ]
    start, optimizer = updates[-1] if updates else (-1, "")
    step = Extraction(draft, source, loops_around(source, source.lines(call)[0])[0], body[start:])
    if obstacle := step.obstacle(with_models=False, spared=(optimizer,)):
        raise CannotEdit(f"`jax.jit` would freeze the update's Python, but {obstacle}")
    draft.of(source).need_import(last, "jax")
    step.write("jax.jit", "update")
