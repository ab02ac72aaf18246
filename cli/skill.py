from importlib import resources

import click


@click.command("skill")
def command() -> None:
    """Print SKILL.md, a short guide to whyidle for a coding assistant.

    Save it where your assistant looks for its skills, in a folder named whyidle.
    """
    click.echo(resources.files("whyidle.cli").joinpath("SKILL.md").read_text(encoding="utf-8"), nl=False)
