"""Which framework and which trainer the program uses, since the right fix depends on them."""

from whyidle.analyze.storage.database import Database

FRAMEWORKS = ("torch", "jax", "tensorflow")  # an XLA profile that is not JAX's is TensorFlow's
# What may sit on top of torch. Advice is given for the first that applies.
ON_TORCH = ("vllm", "generate", "graphed", "compiled", "hf_trainer", "lightning")


def recognise(db: Database) -> tuple[str | None, list[str]]:
    """The framework, and the program's audiences: keys of fixes.toml, the most specific first."""
    signs = {name for (name,) in db.ask("diagnosis/software.recognise").fetchall()}
    framework = next((name for name in FRAMEWORKS if name in signs), None)
    if framework is None or "python" not in signs:
        return framework, ["any"]
    on_top = [name for name in ON_TORCH if name in signs and framework == "torch"]
    return framework, [*on_top, framework, "any"]
