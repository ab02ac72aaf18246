"""The command line: one small module per command."""


def load_ipython_extension(shell: object) -> None:
    """`%load_ext whyidle.cli` calls this, and adds `%%whyidle` to a notebook."""
    from whyidle.cli import notebook

    notebook.register(shell)
