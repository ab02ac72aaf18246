"""Any trace as a Chrome trace, for ui.perfetto.dev, with a track of idle causes for each device."""

import json
from pathlib import Path

from whyidle.analyze.results import Report
from whyidle.analyze.storage.database import Database
from whyidle.analyze.storage.session import literal, query

# Every line that follows begins with a comma, so the list needs a first event.
FIRST_EVENT = (
    '{"ph":"M","cat":"__metadata","name":"trace_exporter","pid":0,"tid":0,"args":{"name":"whyidle"}}'
)


def write(db: Database, report: Report, path: Path, *, compressed: bool) -> None:
    """DuckDB writes the lines as they come, as a one-column CSV file with no quoting."""
    head = f'{json.dumps(_header(report))[:-1]}, "traceEvents": [\n{FIRST_EVENT}\n'
    compression = "gzip" if compressed else "none"
    db.ask("details/perfetto.prepare")
    db.connection.execute(
        f"COPY ({query('details/perfetto.events')}) TO {literal(path)} "
        f"(FORMAT csv, HEADER false, QUOTE '', ESCAPE '', PREFIX {literal(head)}, SUFFIX ']}}', "
        f"COMPRESSION {compression}, PRESERVE_ORDER false)",
        {"has_steps": report.window.steps is not None, "device": report.verdict.device},
    )


def _header(report: Report) -> dict[str, object]:
    header: dict[str, object] = {"schemaVersion": 1, "displayTimeUnit": "ns"}
    if report.simulated:
        header["simulated"] = True
    if report.rank is not None:
        header["distributedInfo"] = {"rank": report.rank, "world_size": report.world_size}
    devices = [(d.device, d.name) for d in report.devices + report.unused_devices]
    return header | {"deviceProperties": [{"id": number, "name": name} for number, name in sorted(devices)]}
