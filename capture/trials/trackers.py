"""Keeps experiment trackers from their servers: a trial is no experiment, and must not wait for one."""

from __future__ import annotations

import functools
import inspect
import os
from pathlib import Path
from typing import Any, Callable, Mapping

from .injector import Injector

_OFF = {
    "CLEARML_OFFLINE_MODE": "1",
    "COMET_AUTO_LOG_DISABLE": "1",
    "COMET_START_ONLINE": "0",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "NEPTUNE_MODE": "offline",
    "SWANLAB_MODE": "disabled",
    "WANDB_MODE": "disabled",
}
# These name a server, or something that only the server has.
_UNSET = (
    "MLFLOW_EXPERIMENT_ID",
    "MLFLOW_REGISTRY_URI",
    "MLFLOW_RUN_ID",
    "TRACKIO_SERVER_URL",
    "TRACKIO_SPACE_ID",
    "TRACKIO_WEBHOOK_URL",
)
MLFLOW_STORE = "mlruns"  # in the capture folder; MLflow has no switch, so it logs there


def turned_off(environment: Mapping[str, str], folder: Path) -> dict[str, str]:
    kept = {name: value for name, value in environment.items() if name not in _UNSET}
    return {**kept, **_OFF, "MLFLOW_TRACKING_URI": (folder / MLFLOW_STORE).as_uri()}


def put_in(injector: Injector) -> None:
    """An argument in the program would overrule the variables, so those arguments are replaced."""
    store = os.environ.get("MLFLOW_TRACKING_URI")
    only_local = dict.fromkeys(["space_id", "server_url", "dataset_id", "bucket_id", "webhook_url"])
    for module, function, arguments in (
        ("wandb", "init", {"mode": "disabled"}),
        ("trackio", "init", only_local),
        ("mlflow", "set_tracking_uri", {"uri": store}),
        ("mlflow", "MlflowClient.__init__", {"tracking_uri": store, "registry_uri": store}),
    ):
        injector.after_import(module, functools.partial(_overrule, injector, function, arguments))


def _overrule(injector: Injector, function: str, arguments: Mapping[str, Any], module: Any) -> None:
    def call(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(original).bind(*args, **kwargs)
        given.arguments.update(
            {name: arguments[name] for name in arguments if name in given.signature.parameters}
        )
        return original(*given.args, **given.kwargs)

    owner, _, name = function.rpartition(".")
    holder = getattr(module, owner, None) if owner else module
    if hasattr(holder, name):  # a folder of logs named `wandb` can be imported too
        injector.wrap(holder, name, call)
