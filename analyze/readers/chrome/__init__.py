"""Chrome trace JSON, as torch.profiler, TensorFlow and JAX write it."""

import itertools

from whyidle.analyze.readers import xla
from whyidle.analyze.readers.chrome.loading import GENERAL_TYPES, Loader, Piece
from whyidle.analyze.readers.chrome.stream import EventStream, Text
from whyidle.analyze.readers.chrome.torch import TorchReader
from whyidle.analyze.readers.source import Source
from whyidle.analyze.storage.database import Database
from whyidle.analyze.storage.session import Session


def read(db: Database, source: Source) -> None:
    stream = EventStream(source)
    pieces = stream.pieces()
    first = b"".join(next(pieces, []))
    is_xla = b'"cat"' not in first and (b'"process_name"' in first or "highres-ticks" in str(stream.header))
    texts = itertools.chain[Text]([[first]], pieces)
    db.ask("readers/chrome/read.prepare")
    if is_xla:
        db.ask("readers/chrome/read.prepare_xla")
        Loader(db, _parse_xla, stream.mended).load(texts)
        xla.read_events(db)
    else:
        reader = TorchReader(db)
        Loader(db, reader.parse, stream.mended).load(texts)
        stream.repaired += reader.finish(stream.header)
    db.ask("readers/chrome/read.clean_up")
    if stream.header.get("simulated") is True:
        db.facts({"simulated": "true"})
    _warn_of_damage(db, stream)


def _parse_xla(session: Session, piece: Piece) -> bool:
    return bool(session.one("readers/chrome/read.xla_piece", **piece.parameters, **GENERAL_TYPES))


def _warn_of_damage(db: Database, stream: EventStream) -> None:
    if stream.truncated:
        db.warn(
            "truncated",
            "The file ends early, so only its complete events were read. Profilers do not write in time "
            "order: what looks idle may be missing data. Copy or record the trace again.",
        )
    if stream.repaired:
        db.warn("repaired", f"The file is not valid JSON; {stream.repaired:,} place(s) were repaired.")
    if stream.lost:
        db.warn("invalid_events", f"{stream.lost:,} event(s) were damaged beyond repair and left out.")
    if stream.trailing_text:
        db.warn("invalid_events", "Text follows the end of the event list. Were two files joined?")
