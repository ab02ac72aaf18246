"""`whyidle try`: write fixes as edits, run the edited program, and measure it."""

from pathlib import Path
from typing import Any

import click

from whyidle.analyze.diagnosis import fixes
from whyidle.analyze.storage.files import replacing
from whyidle.capture.launcher.program import locate
from whyidle.capture.messages import command_line, say
from whyidle.capture.sandbox.opening import opened
from whyidle.cli import outputs, shared
from whyidle.cli.run import Seconds, check_ssh_options, command_argument, ssh_options
from whyidle.reports import as_json, page, trials_summary
from whyidle.reports.text import printable
from whyidle.trials import attempts, own
from whyidle.trials.attempts import Attempt
from whyidle.trials.edits import Edit
from whyidle.trials.runner import Runner
from whyidle.trials.search import Search

BEFOREHAND = (
    "your command will be started several times, with experiment trackers off, and stopped after some steps."
)


# These have a daemon start the program, outside any sandbox of ours.
STARTS_IT_ELSEWHERE = ("bsub", "docker", "kubectl", "qsub", "salloc", "sbatch", "srun", "ssh", "systemd-run")


def _fixes(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> list[Attempt]:
    try:
        named = [attempts.parse(text) for text in dict.fromkeys(texts)]
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    ids = [each.id for each in named if each.id != "skip"]
    for id in (id for id in ids if ids.count(id) > 1):
        raise click.BadParameter(f"give {id} once. With no value, the best one is searched for.")
    return named


def _other_command(_context: click.Context, _option: click.Parameter, text: str | None) -> Edit | None:
    try:
        return None if text is None else own.parse_command(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command("try", context_settings={"allow_interspersed_args": False})
@click.option(
    "--fix",
    "named",
    multiple=True,
    metavar="ID[=VALUE]",
    callback=_fixes,
    help=f"Try this fix, and not the findings'. May be repeated. One of: {', '.join(fixes.editable())}.",
)
@click.option(
    "--edit",
    "diffs",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="FILE.diff",
    help="Try an edit of your own, which is not applied yet. May be repeated.",
)
@click.option("--since", metavar="REVISION", help="Try the changes to your files since this revision of git.")
@click.option("--instead", metavar="'COMMAND'", callback=_other_command, help="Try this other command.")
@click.option(
    "--patch", type=shared.PATH, metavar="FILE", help="Write the kept edits as a diff for `git apply`."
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
@shared.brief_option
@shared.markdown_option
@ssh_options
@command_argument
def command(
    words: tuple[str, ...],
    named: list[Attempt],
    diffs: tuple[Path, ...],
    since: str | None,
    instead: Edit | None,
    patch: Path | None,
    seconds: float,
    network: bool,
    unguarded: bool,
    html: Path | None,
    json_only: bool,
    brief: bool,
    markdown: Path | None,
    **ssh: Any,
) -> int:
    """Write the fixes for a program as edits, and measure what each gains.

    \b
      whyidle try --patch faster.diff -- python train.py
      whyidle try --fix workers=4 --fix skip=log_metrics -- python train.py
      whyidle try --since HEAD -- python train.py

    An edit is kept if it is faster beyond the noise, and the results stay the same. The runs are in a
    sandbox, so your files stay as they are. If an edit of your own is not kept, the exit code is 1.
    """
    shared.check_brief(brief, json_only)
    check_ssh_options(ssh["host"], ssh["ssh_dir"], ssh["ssh_setup"])
    for each in (words, instead.command) if instead else (words,):
        _check_command(each, ssh["host"], unguarded)
    if since is not None and (named or diffs):
        raise click.UsageError(
            "--since goes with neither --fix nor --edit. Try those in a command of their own."
        )
    prints_data = shared.prints_data(json_only, markdown)
    html = html or (None if json_only else Path("try.whyidle.html"))
    outputs.protect(diffs, {outputs.HTML: html, outputs.PATCH: patch, outputs.MARKDOWN: markdown})
    for path in (html, patch, markdown):  # the runs may take many minutes
        if path and not path.parent.is_dir():
            raise click.UsageError(f"cannot write {path}: there is no such folder.")
    with opened(words[0], network, unguarded, **ssh) as found:
        runner = Runner(found, seconds, **ssh)
        plain, own_edits = own.gather(runner, Edit(words), diffs, since, instead)
        say(f"{BEFOREHAND}\n{found.in_a_sentence()}")
        search = Search(runner, plain)
        result = search.result(complete=_try_all(search, named, own_edits))
        diff, folder = search.patch()
    shared.warn(result.warnings)
    if json_only:
        click.echo(as_json.brief_trials(result) if brief else as_json.dumps(result))
    elif not prints_data:
        click.echo(trials_summary.text(result))
    if markdown:
        shared.write_markdown(markdown, trials_summary.as_markdown(result))
    if patch:
        _write_patch(diff, None if folder == runner.folder else folder, patch, prints_data)
    if html:
        shared.write_page(
            html, lambda: page.render("trials.html", t=result, words=trials_summary), prints_data
        )
    if not result.complete:
        raise KeyboardInterrupt
    return int(any(trial.fix == own.ID and not trial.kept for trial in result.trials))


def _check_command(words: tuple[str, ...], host: str | None, unguarded: bool) -> None:
    if host is None:
        locate(words)
    if Path(words[0]).name in STARTS_IT_ELSEWHERE and not unguarded:
        raise click.UsageError(
            f"{Path(words[0]).name} would start the program outside the sandbox. Put `whyidle try --` "
            "after it, right before the program; for a server, there is --ssh."
        )


def _try_all(search: Search, named: list[Attempt], own_edits: list[Attempt]) -> bool:
    """Returns False after Ctrl-C. What was measured by then is still told."""
    try:
        if named or own_edits:
            search.try_given(named, own_edits)
        else:
            search.try_findings()
    except KeyboardInterrupt:
        return False
    return True


def _write_patch(diff: bytes, folder: str | None, path: Path, err: bool) -> None:
    if not diff:
        click.echo("No patch was written, as no kept edit changes a file.", err=err)
        return
    with replacing(path) as draft:
        draft.write_bytes(diff)
    apply = command_line(
        ["git", *(["-C", folder] if folder else []), "apply", str(path.resolve() if folder else path)]
    )
    click.echo(f"Patch:  {printable(apply)}", err=err)
