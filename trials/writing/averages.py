"""The way to write a moving average of the weights as list ops."""

import ast
import re

import libcst as cst

from whyidle.analyze.diagnosis.fixes import Recipe
from whyidle.trials.writing.draft import Draft, only
from whyidle.trials.writing.extracting import piece_of
from whyidle.trials.writing.frozen import Piece
from whyidle.trials.writing.source import Source, code_of

# Ways to write `kept = a * kept + b * weights` in place, each with its right side.
_AVERAGES = {
    r"(?P<kept>\S+)\.copy_\((?P<sum>.*)\)": r"\g<sum>",
    r"(?P<kept>\S+)\.data = (?P<sum>.*)": r"\g<sum>",
    r"(?P<kept>\S+)\.mul_\((?P<a>.*)\)\.add_\((?P<new>\S+), alpha=(?P<b>.*)\)": (
        r"(\g<a>) * \g<kept> + (\g<b>) * \g<new>"
    ),
    r"(?P<kept>\S+)\.mul_\((?P<a>.*)\)\.add_\((?P<new>.*)\)": r"(\g<a>) * \g<kept> + \g<new>",
    r"(?P<kept>\S+) \*= (?P<a>.*)\n(?P=kept) \+= (?P<new>.*)": r"(\g<a>) * \g<kept> + \g<new>",
    r"(?P<kept>\S+)\.sub_\((?P<b>[\w.]+|\([^()]*\)) \* \((?P=kept) - (?P<new>\S+)\)\)": (
        r"(1 - \g<b>) * \g<kept> + \g<b> * \g<new>"
    ),
    r"(?P<kept>\S+)\.lerp_\((?P<new>\S+), (?P<b>.*)\)": r"(1 - (\g<b>)) * \g<kept> + (\g<b>) * \g<new>",
}


def foreach_average(draft: Draft, recipe: Recipe) -> None:
    source, line = draft.program.blamed_line(recipe.id)
    functions = source.nodes(cst.FunctionDef, line)[-1:]
    loops = [
        each for each in source.nodes(cst.For) if line in source.lines(functions[0] if functions else each)
    ]
    found = [(loop, lines) for loop in loops if (lines := _as_list_ops(source, loop))]
    loop, lines = only(found, "loop of a known form that keeps that average")
    draft.of(source).need_import(loop, "torch")
    draft.of(source).insert(
        loop, "\n    ".join(["with torch.no_grad():", *lines]).replace("    ", source.module.default_indent)
    )
    draft.of(source).remove_whole(loop)


def _as_list_ops(source: Source, loop: cst.For) -> list[str]:
    node = piece_of(source, loop).node
    assert isinstance(node, ast.For)
    body, only_if = node.body, ""
    if len(body) == 1 and isinstance(first := body[0], ast.If) and not first.orelse:
        body, only_if = first.body, f" if {ast.unparse(first.test)}"
    text, names = "\n".join(map(ast.unparse, body)), set(Piece("", node.target).names(ast.Store))
    for pattern, right_side in _AVERAGES.items():
        if not (found := re.fullmatch(pattern, text)):
            continue
        total = ast.parse(found.expand(right_side), mode="eval").body
        is_sum = isinstance(total, ast.BinOp) and isinstance(total.op, ast.Add)
        terms = dict(
            filter(None, (_term(getattr(total, side), names) for side in ("left", "right") if is_sum))
        )
        kept = _bare(found["kept"])
        if len(terms) == 2 and kept in terms:
            old_share, (new, new_share) = terms.pop(kept), terms.popitem()
            pairs = f"[({kept}, {new}) for {code_of(loop.target)} in {code_of(loop.iter)}{only_if}]"
            # Of these ways, only `copy_` bears whole numbers, such as a BatchNorm's count of batches.
            has_counts = ".copy_(" in text and re.search("state_dict|buffers", pairs) and not only_if
            write = _beside_counts if has_counts else _list_ops
            return write(source, pairs, old_share, new_share)
    return []


def _list_ops(source: Source, pairs: str, old_share: str, new_share: str) -> list[str]:
    averages, weights = source.unused_name("averages"), source.unused_name("latest")
    return [
        f"{averages}, {weights} = zip(*{pairs})",
        f"torch._foreach_mul_({averages}, {old_share})",
        f"torch._foreach_add_({averages}, {weights}, alpha={new_share})",
    ]


def _beside_counts(source: Source, pairs: str, old_share: str, new_share: str) -> list[str]:
    name, old, new = map(source.unused_name, ("pairs", "old", "new"))
    floats = f"[pair for pair in {name} if pair[0].is_floating_point()]"
    return [
        f"{name} = {pairs}",
        *_list_ops(source, floats, old_share, new_share),
        f"for {old}, {new} in {name}:",
        f"    if not {old}.is_floating_point():",
        f"        {old}.copy_(({old_share}) * {old} + ({new_share}) * {new})",
    ]


def _term(product: ast.expr, names: set[str]) -> tuple[str, str] | None:
    """A tensor of the loop, and the number by which it is multiplied."""
    if isinstance(product, ast.BinOp) and isinstance(product.op, ast.Mult):
        for tensor, number in ((product.left, product.right), (product.right, product.left)):
            if names.isdisjoint(Piece("", number).names(ast.Load)):
                return _bare(ast.unparse(tensor)), ast.unparse(number)
    return None


def _bare(tensor: str) -> str:
    return re.sub(r"\.(data|detach\(\))$", "", tensor)
