"""The user's own edits: a diff, the changes since a revision, or another command."""

import posixpath
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from whyidle.capture.errors import CaptureError
from whyidle.trials.attempts import Attempt
from whyidle.trials.edits import CannotEdit, Edit
from whyidle.trials.runner import Runner

ID = "edit"


def gather(
    runner: Runner, plain: Edit, diffs: Sequence[Path], revision: str | None, other: Edit | None
) -> tuple[Edit, list[Attempt]]:
    """Returns the plain program, and the edits to try on it."""
    edits = [_from_diff(runner, file, plain, variant) for variant, file in enumerate(diffs, 1)]
    if revision is not None:
        plain, changes = _since(runner, revision, plain, len(edits) + 1)
        edits.append(changes)
    if other:
        instead = replace(other, variant=len(edits) + 1)
        edits.append(Attempt(ID, own=instead.on_top_of, title="the other command"))
    return plain, edits


def _from_diff(runner: Runner, file: Path, plain: Edit, variant: int) -> Attempt:
    def put_on(base: Edit) -> Edit:
        return Edit((), _applied(runner, diff, base), variant=variant).on_top_of(base)

    try:
        diff = file.read_bytes()
        if variant == 1:  # a later one may build on an earlier one
            put_on(plain)
    except (CannotEdit, OSError) as error:
        raise CaptureError(f"cannot use {file}: {error}") from None
    return Attempt(ID, file.name, own=put_on, title=file.name)


def _git_apply(diff: bytes, folder: str, *options: str) -> bytes:
    """In a folder of its own, git knows nothing of the user's repository."""
    command = ["git", "--git-dir", "none", "-c", "core.autocrlf=false", "apply", *options]
    done = subprocess.run(command, input=diff, cwd=folder, capture_output=True)
    if done.returncode:
        raise CannotEdit(" ".join(done.stderr.decode(errors="replace").replace("error: ", "").split()))
    return done.stdout


def _applied(runner: Runner, diff: bytes, base: Edit) -> dict[str, bytes | None]:
    """`git diff` names files from the top of the repository, which may be above the working folder."""
    if diff.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise CannotEdit("it is UTF-16, as PowerShell's `>` writes it. Use `git diff --output FILE`")
    strip = "-p1" if re.search(rb'(?m)^(--- "?a/|\+\+\+ "?b/|diff --git )', diff) else "-p0"
    folder, errors = PurePosixPath(runner.folder.replace("\\", "/")), []
    for top in (folder, *folder.parents):
        try:
            return _applied_in(runner, diff, strip, str(top), base)
        except CannotEdit as error:
            errors.append(error)
    raise errors[0]


def _applied_in(runner: Runner, diff: bytes, strip: str, top: str, base: Edit) -> dict[str, bytes | None]:
    with tempfile.TemporaryDirectory() as scratch:
        # A renamed file's old name is listed only for the reversed diff.
        listed = b"".join(_git_apply(diff, scratch, strip, "--numstat", "-z", *more) for more in ([], ["-R"]))
        copies = {}
        for name in {
            row.split(b"\t", 2)[2].decode(errors="surrogateescape") for row in listed.split(b"\0") if row
        }:
            copy = Path(scratch, name)
            if not copy.resolve().is_relative_to(Path(scratch).resolve()):
                raise CannotEdit(f"{name} leads out of the folder")
            path = runner.open(posixpath.join(top, name))[0]
            copies[path] = copy
            if (content := base.over(runner.read)(path)) is not None:
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(content)
        _git_apply(diff, scratch, strip, "--recount", "--ignore-whitespace")
        return {path: copy.read_bytes() if copy.exists() else None for path, copy in copies.items()}


def _since(runner: Runner, revision: str, plain: Edit, variant: int) -> tuple[Edit, Attempt]:
    """Returns the program as it was at the revision, and the edit that leads to the working tree."""

    def git(*words: str) -> bytes:
        # Without the setting, `git diff` would write to the repository's index.
        return bytes(runner.opened.look_up(git=["-c", "diff.autoRefreshIndex=false", *words])["content"])

    try:
        top = git("rev-parse", "--show-toplevel").decode().strip()
        commit = git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").decode().strip()
        rows = (
            git("-C", top, "diff", "--raw", "-z", "--no-renames", commit)
            .decode(errors="surrogateescape")
            .split("\0")
        )
        old, new = {}, {}
        for modes, name in zip(rows[:-1:2], rows[1::2], strict=True):
            if re.match(":(100|000)... (100|000)", modes):  # not a link or a submodule
                path = runner.open(posixpath.join(top, name))[0]
                new[path] = runner.read(path)
                old[path] = (
                    None
                    if modes.endswith("A")
                    else git("-C", top, "cat-file", "--filters", f"{commit}:{name}")
                )
    except CaptureError as error:
        raise CaptureError(f"cannot compare with {revision}: {error}") from None
    if old == new:
        raise CaptureError(f"no file that git tracks has changed since {revision}.")
    changes = Edit((), new, variant=variant)
    attempt = Attempt(ID, revision, own=changes.on_top_of, title=f"the changes since {revision}")
    return replace(plain, files=old), attempt


def parse_command(command: str) -> Edit:
    """The command may begin with variables, as in a shell. Raises ValueError."""
    # On Windows a backslash parts folders, and escapes nothing.
    words = shlex.split(command.replace("\\", "\\\\") if sys.platform == "win32" else command)
    variables: dict[str, str | None] = {}
    while words and (given := re.fullmatch(r"(\w+)=(.*)", words[0])):
        variables[given[1]] = words.pop(0).partition("=")[2]
    if not words:
        raise ValueError("it has no command")
    return Edit(tuple(words), variables=variables)
