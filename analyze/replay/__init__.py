"""Replays the recording with changes, to tell what each would gain."""

from dataclasses import dataclass

from whyidle.analyze.replay import what_if
from whyidle.analyze.replay.engine import Replay
from whyidle.analyze.replay.graph import Graph
from whyidle.analyze.results import WhatIf


@dataclass
class Prediction:
    replay: Replay
    what_if: dict[str, WhatIf]


def predict(graph: Graph, has_steps: bool, has_device: bool, has_input: bool) -> Prediction:
    replay = Replay(graph)
    return Prediction(replay, what_if.run(replay, has_steps, has_device, has_input))
