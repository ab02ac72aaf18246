"""TensorFlow and JAX profiles. Both formats fill the staging tables that read.sql interprets."""

import re

from whyidle.analyze.readers import foreign
from whyidle.analyze.readers.source import Source
from whyidle.analyze.storage.database import Database

# An xplane starts with a plane's tag and length, perhaps the plane's id, and then the plane's name.
FIRST_PLANE = re.compile(
    rb"\n[\x80-\xff]{0,9}[\x01-\x7f](?:\x08[\x80-\xff]{0,9}[\x00-\x7f])?"
    rb"\x12[\x01-\x7f](?:/|#|Task Environment)"
)
# Only the framework's own events have these stats, which tells them from the user's annotations.
FRAMEWORK_STATS = (
    "_src", "_p", "_c", "eager_op", "hlo_op", "is_eager", "iter_num", "module_name", "tf_function_call",
)  # fmt: skip
# Depending on its version, the JSON exporter silently stops after one of these numbers of events.
JSON_EVENT_CAPS = (1_000_000, 5_000_000)


def read_xplane(db: Database, source: Source) -> None:
    from whyidle.analyze.readers.xla import plane  # importing protobuf takes a while

    db.ask("readers/xla/read.prepare")
    plane.stage(db, source)
    _convert(db, "xplane")


def read_events(db: Database) -> None:
    """Read a trace.json.gz whose events are in the table chrome.events."""
    db.ask("readers/xla/read.prepare")
    count = db.one("readers/xla/read.stage_json", framework_stats=list(FRAMEWORK_STATS))
    if count in JSON_EVENT_CAPS:
        db.warn(
            "events_dropped",
            f"The file has exactly {count:,} events, which is where the profiler stops writing JSON. "
            "Later events are missing. Give whyidle the .xplane.pb file beside it.",
        )
    _convert(db, "xla-json")


def _convert(db: Database, format_name: str) -> None:
    planes = [name for (name,) in db.ask("readers/xla/read.planes_in_use").fetchall()]
    db.ask("readers/xla/read.convert")
    db.facts({"other_accelerator": foreign.accelerator(planes), "format": format_name})
