"""Keeps experiment trackers from their servers: a trial is no experiment, and must not wait for one."""

from __future__ import annotations

import functools
import inspect
import os
from pathlib import Path
from typing import Any, Mapping

from ..in_process.hooking import BaseAgent, Hooks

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


def _overrule(owner: Any, name: str, arguments: Mapping[str, Any]) -> None:
    """An argument in the program would overrule the variables, so those arguments are replaced."""
    if not hasattr(owner, name):  # a folder of logs named `wandb` can be imported too
        return
    original = getattr(owner, name)

    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(original).bind(*args, **kwargs)
        given.arguments.update(
            {key: arguments[key] for key in arguments if key in given.signature.parameters}
        )
        return original(*given.args, **given.kwargs)

    setattr(owner, name, call)


def _keep_mlflow_local(mlflow: Any, _: BaseAgent) -> None:
    store = os.environ.get("MLFLOW_TRACKING_URI")
    _overrule(mlflow, "set_tracking_uri", {"uri": store})
    if hasattr(mlflow, "MlflowClient"):
        _overrule(mlflow.MlflowClient, "__init__", {"tracking_uri": store, "registry_uri": store})


_ONLY_LOCAL = dict.fromkeys(["space_id", "server_url", "dataset_id", "bucket_id", "webhook_url"])
AFTER_IMPORT: Hooks = {
    "wandb": lambda wandb, _: _overrule(wandb, "init", {"mode": "disabled"}),
    "trackio": lambda trackio, _: _overrule(trackio, "init", _ONLY_LOCAL),
    "mlflow": _keep_mlflow_local,
}
