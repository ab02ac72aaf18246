"""The parts that a comparison shows: those of a trace, and a few that no trace has."""

from whyidle.analyze.parts import PARTS, TimePart

TERMS = PARTS | {
    part.id: part
    for part in (
        TimePart(
            "input_or_host_code",
            "data loading and other CPU code",
            "These are counted together, because one of the traces does not mark its data loading.",
            PARTS["input"].colour,
        ),
        TimePart(
            "checkpoint",
            "saving checkpoints",
            "The program stops to save a checkpoint. That time is spread over all steps.",
            "#6b8e23",
            where="pauses",
        ),
        TimePart(
            "validation",
            "validation",
            "The program stops to validate the model. That time is spread over all steps.",
            "#2d8f8a",
            where="pauses",
        ),
        TimePart(
            "waiting",
            "waiting for work",
            "The program waits for requests or for input from outside.",
            "#a9b7a0",
            where="pauses",
        ),
        TimePart(
            "pause",
            "pauses between steps",
            "The program does something else now and then. That time is spread over all steps.",
            "#8c6d9e",
            where="pauses",
        ),
        TimePart(
            "slow_steps",
            "slow steps outside the recording",
            "The whole run was slower than the few steps that were recorded, so no trace shows why.",
            "#5c6470",
            where="unknown",
        ),
    )
}
