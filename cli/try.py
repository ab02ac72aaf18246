"""`whyidle try`: put fixes into a command's runs, and measure them."""

from pathlib import Path
from typing import Any

import click

from whyidle.analyze.storage.files import replacing
from whyidle.capture.launcher.program import locate
from whyidle.capture.messages import command_line, say
from whyidle.capture.sandbox.opening import opened
from whyidle.capture.trials.fixes import FIXES
from whyidle.capture.trials.fixes.fix import Fix
from whyidle.cli import outputs, shared
from whyidle.cli.run import Seconds, check_ssh_options, command_argument, ssh_options
from whyidle.cli.trying.patch import Patch
from whyidle.cli.trying.runner import Runner
from whyidle.cli.trying.search import Search
from whyidle.reports import as_json, as_markdown, page, trials_terminal
from whyidle.reports.text import printable

BEFOREHAND = (
    "your command will be started several times, with experiment trackers off, and stopped after some steps."
)


# These have a daemon start the program, outside any sandbox of ours.
STARTS_IT_ELSEWHERE = ("bsub", "docker", "kubectl", "qsub", "salloc", "sbatch", "srun", "ssh", "systemd-run")


def _fixes(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> list[Fix]:
    fixes: list[Fix] = []
    for text in dict.fromkeys(texts):
        id, _, value = text.partition("=")
        if id not in FIXES:
            raise click.BadParameter(f"there is no fix {id!r}. The fixes are: {', '.join(FIXES)}.")
        if wanted := FIXES[id].takes(value):
            raise click.BadParameter(f"{id} takes {wanted}.")
        if id != "skip" and any(fix.id == id for fix in fixes):
            raise click.BadParameter(f"give {id} once. With no value, the best one is searched for.")
        fixes.append(FIXES[id](value))
    return fixes


@click.command("try", context_settings={"allow_interspersed_args": False})
@click.option(
    "--fix",
    "fixes",
    multiple=True,
    metavar="ID[=VALUE]",
    callback=_fixes,
    help=f"Try this, in place of the findings' fixes. May be repeated. One of: {', '.join(FIXES)}.",
)
@click.option(
    "--patch", type=shared.PATH, metavar="FILE", help="Write the kept fixes as a diff for `git apply`."
)
@click.option(
    "--seconds",
    type=Seconds(min=0, min_open=True),
    default=1.5,
    metavar="S",
    help="Time each run for about this long. Raise it to take in the ends of epochs.  [default: 1.5]",
)
@click.option("--network", is_flag=True, help="Let the runs use the network. What they upload is then real.")
@click.option(
    "--unguarded",
    is_flag=True,
    help="Do without a sandbox, as on Windows and macOS. The runs are then only in a copy of this folder.",
)
@shared.html_option
@shared.json_option
@shared.markdown_option
@ssh_options
@command_argument
def command(
    words: tuple[str, ...],
    fixes: list[Fix],
    patch: Path | None,
    seconds: float,
    network: bool,
    unguarded: bool,
    html: Path | None,
    json_only: bool,
    markdown: Path | None,
    **ssh: Any,
) -> int:
    """Try the fixes for a program, unedited, and measure what each gains.

    \b
      whyidle try -- python train.py
      whyidle try --patch faster.diff -- torchrun --nproc-per-node 2 train.py
      whyidle try --fix workers=4 --fix skip=log_metrics -- python train.py

    A fix is kept if it is faster beyond the noise, and the losses stay the same. The runs are in a sandbox,
    so your files stay as they are.
    """
    check_ssh_options(ssh["host"], ssh["ssh_dir"], ssh["ssh_setup"])
    if ssh["host"] is None:
        locate(words)
    if Path(words[0]).name in STARTS_IT_ELSEWHERE and not unguarded:
        raise click.UsageError(
            f"{Path(words[0]).name} would start the program outside the sandbox. Put `whyidle try --` "
            "after it, right before the program; for a server, there is --ssh."
        )
    prints_data = shared.prints_data(json_only, markdown)
    html = html or (None if json_only else Path("try.whyidle.html"))
    outputs.protect([], {outputs.HTML: html, outputs.PATCH: patch, outputs.MARKDOWN: markdown})
    for path in (html, patch, markdown):  # the runs may take many minutes
        if path and not path.parent.is_dir():
            raise click.UsageError(f"cannot write {path}: there is no such folder.")
    with opened(words[0], network, unguarded, **ssh) as found:
        say(f"{BEFOREHAND}\n{found.in_a_sentence()}")
        search = Search(Runner(words, seconds, found.required(), **ssh))
        complete = _try_all(search, fixes)
    result = search.result(complete)
    shared.warn(result.warnings)
    if json_only:
        click.echo(as_json.dumps(result))
    elif not prints_data:
        click.echo(trials_terminal.summary(result, patch is not None))
    if markdown:
        shared.write_markdown(markdown, as_markdown.of_trials(result, patch is not None))
    if patch:
        _write_patch(search.patch, patch, prints_data)
    if html:
        shared.write_page(
            html, lambda: page.render("trials.html", t=result, words=trials_terminal), prints_data
        )
    if not complete:
        raise KeyboardInterrupt
    return 0


def _try_all(search: Search, fixes: list[Fix]) -> bool:
    """Returns False after Ctrl-C. What was measured by then is still told."""
    try:
        for fix in fixes:
            search.try_fix(fix)
        if not fixes:
            search.try_findings()
    except KeyboardInterrupt:
        return False
    return True


def _write_patch(patch: Patch, path: Path, err: bool) -> None:
    diff, folder = patch.diff(), patch.folder()
    if not diff:
        click.echo("No patch was written, as no kept fix can be written as one.", err=err)
        return
    with replacing(path) as draft:
        draft.write_bytes(diff)
    apply = command_line(
        ["git", *(["-C", folder] if folder else []), "apply", str(path.resolve() if folder else path)]
    )
    click.echo(f"Patch:  {printable(apply)}", err=err)
