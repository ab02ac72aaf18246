-- What a sync or a stream's wait was for, where the profiler recorded that.
-- Needs: calls, raw_syncs, work. Makes: recorded_waits.

-- name: prepare
-- `awaited` is NULL if nothing had been launched on that stream.
CREATE TABLE recorded_waits (span_id INTEGER, awaited INTEGER, done_ns BIGINT, waiting_stream BIGINT);

-- name: any
SELECT EXISTS (FROM raw_syncs);

-- name: resolve
-- A stream sync waits for what was launched on its stream before it. An event stands for what was launched on its
-- stream before it was recorded.
INSERT INTO recorded_waits
WITH asked AS (
    SELECT c.span_id, c.pid, s.stream AS waiting_stream,
        if(c.role = 'sync', s.stream, record_stream) AS awaited_stream, if(c.role = 'sync', c.start_ns, r.start_ns) AS as_of_ns
    FROM raw_syncs s
    JOIN calls c ON c.correlation = s.correlation AND c.pid = coalesce(s.pid, c.pid) AND c.outermost
    LEFT JOIN calls r ON r.correlation = record_correlation AND r.pid = c.pid AND r.outermost
    WHERE c.role IN ('sync', 'event_sync', 'event_wait') AND awaited_stream IS NOT NULL AND as_of_ns IS NOT NULL
),
issued AS (
    SELECT pid, stream, least(launch_start_ns, start_ns) AS issued_ns, arg_max(activity_id, end_ns) AS activity_id,
        max(end_ns) AS end_ns
    FROM work GROUP BY ALL
)
SELECT span_id, arg_max(activity_id, end_ns), max(end_ns), min(waiting_stream)
FROM asked a ASOF LEFT JOIN issued i ON a.pid = i.pid AND a.awaited_stream = i.stream AND a.as_of_ns > i.issued_ns
GROUP BY span_id;
