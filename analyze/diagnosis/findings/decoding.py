"""A model that makes one token at a time works through all the earlier ones again."""

from collections import Counter

import numpy as np

from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.candidate import Candidate, KnownFault
from whyidle.analyze.diagnosis.findings.gpu_work import LEAST_SHARE
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.results.wording import count

# The products must grow this often by the same number of rows, and in this share of all their changes. A new
# prompt begins again with fewer.
FEWEST_RISES = 3
STEADY_SHARE = 0.7
# A product of fewer rows than this takes about as long, since it has to read all of its weights.
FREE_ROWS = 200


def no_cache(evidence: Evidence) -> Candidate | None:
    """With a cache the keys grow too, but the rows of a layer's products do not."""
    if not evidence.db.one("kernels/totals.has_shapes") or evidence.calls(evidence.stacks.of("backward")):
        return None
    rows = evidence.db.columns("diagnosis/findings/decoding.rows")["rows"]
    changes = np.diff(rows)
    changes = changes[changes != 0]
    [(rise, times)] = Counter(changes.tolist()).most_common(1) or [(0, 0)]
    if rise <= 0 or times < max(FEWEST_RISES, STEADY_SHARE * len(changes)):
        return None
    computes = evidence.activities["computes"]
    left = min(max(rise, FREE_ROWS) / rows.mean(), 1)
    return KnownFault(
        "no_kv_cache",
        "Decoding with no key-value cache",
        f"The model's products have {count(rise, 'more row')} with each call, from {rows.min():,} to "
        f"{rows.max():,}. So for each new token, it works through all the earlier ones again.",
        ["key_value_cache"],
        evidence.by_launch(evidence.activity_ns * computes),
        Edit(device={"computes": left}),
        f"If each kernel had only the new rows, and took as long as it would for {FREE_ROWS}.",
        "compute",
        "work on earlier tokens, which a cache would keep",
        least_share=LEAST_SHARE,
    )
