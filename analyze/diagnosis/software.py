"""Which framework and which trainer the program uses, since the right fix depends on them."""

from whyidle.analyze.storage.database import Database

FRAMEWORKS = ("torch", "jax", "tensorflow")  # an XLA profile that is not JAX's is TensorFlow's
# What may sit on top of torch. Advice is given for the first that applies.
ON_TORCH = ("vllm", "generate", "graphed", "derivative_in_loss", "compiled", "hf_trainer", "lightning")


def recognise(db: Database) -> tuple[str | None, list[str]]:
    """The framework, and the program's audiences: keys of fixes.toml, the most specific first."""
    signs = {name for (name,) in db.ask("diagnosis/software.recognise").fetchall()}
    framework = next((name for name in FRAMEWORKS if name in signs), None)
    # A gradient that is taken by itself, in a step that also runs a backward pass, is a part of the loss.
    # But torch's compiler takes one too, as it traces a model.
    if {"takes_gradient", "runs_backward"} <= signs and "compiled" not in signs:
        signs.add("derivative_in_loss")
    audiences = []
    if framework and "python" in signs:
        audiences += [name for name in ON_TORCH if name in signs and framework == "torch"]
        audiences += ["inference"] * (framework == "torch" and "trains" not in signs and "ops" in signs)
        audiences += [framework]
    audiences += sorted(signs & {"environments", "indexed_dataset", "manual_gc"})
    audiences += ["forks"] * ({"linux", "before_3_14"} <= signs)
    audiences += ["python"] * ("python" in signs)
    audiences += ["windows"] * ("windows" in signs or signs.isdisjoint({"os", "server"}))
    return framework, [*audiences, "any"]
