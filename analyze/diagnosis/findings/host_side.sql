-- The figures that the findings of host_side.py quote.
-- Needs: the tables of every earlier stage. Makes: nothing.

-- name: syncs
-- A sync is charged with the gap that it opens, plus a little for each call, for the case that none does.
SELECT stack_id, count(*) AS calls, sum(1 + coalesce(gap_ns, 0))::BIGINT AS ns
FROM (
    SELECT c.stack_id, if(g.start_ns >= w.start_ns, g.duration_ns, 0) AS gap_ns
    FROM (
        SELECT span_id, min(start_ns) AS start_ns, max(end_ns) AS end_ns FROM waits
        WHERE reason = 'sync' AND pid = focus_pid()
            AND end_ns BETWEEN host_start() AND host_end() GROUP BY ALL
    ) w JOIN calls c USING (span_id)
    ASOF LEFT JOIN (FROM gaps WHERE device = focus_device()) g ON w.end_ns >= g.start_ns
) GROUP BY ALL;

-- name: samples
-- What the main thread was computing, by CPU samples, while it kept the device waiting.
SELECT coalesce(function || ' in ', '') || library AS name, count(*) / sum(count(*)) OVER () AS share
FROM (
    SELECT time_ns - origin_ns() AS time_ns, function, library FROM raw_samples JOIN threads USING (pid, tid)
    WHERE thread = main_thread()
) s
ASOF JOIN (FROM idle_causes WHERE cause = 'host_code' AND device = coalesce(focus_device(), -1)) i
    ON s.time_ns >= i.start_ns
WHERE s.time_ns < i.end_ns GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 2;
