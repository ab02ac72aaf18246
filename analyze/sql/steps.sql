-- Steps, and the window that the diagnosis is about.

-- name: focus
SELECT getvariable('device') AS device, getvariable('pid') AS pid;

-- name: marks
-- A whyidle mark wins over the profiler's. With $name: a range, op or function, with or without a number.
WITH wanted AS (
    SELECT label_id, starts_with(name, 'whyidle') AS preferred FROM labels
    WHERE CASE WHEN $name IS NULL THEN role = 'step' AND NOT like_(name, '^whyidle\.(unfinished|rest)') ELSE
        $name IN (name, regexp_replace(name, '[\s#_:-]*(\d+|\bN)$', ''), regexp_extract(name, '\): (.*)$', 1)) END
),
found AS (
    SELECT thread, start_ns, end_ns FROM valid_spans JOIN wanted USING (label_id) JOIN threads USING (thread)
    QUALIFY dense_rank() OVER (ORDER BY pid = getvariable('pid') DESC, preferred DESC) = 1
)
SELECT start_ns, end_ns FROM found
WHERE thread = (SELECT thread FROM found GROUP BY thread ORDER BY count(*) DESC, thread LIMIT 1)
QUALIFY coalesce(end_ns > max(end_ns) OVER (
    ORDER BY start_ns, end_ns DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), true)
ORDER BY start_ns;

-- name: range_names
SELECT name FROM span_counts JOIN labels USING (label_id) WHERE kind = 'range' AND role <> 'step'
GROUP BY name ORDER BY sum(spans) > 1 DESC, max(last_ns) - min(first_ns) DESC, name LIMIT 8;

-- name: landmarks
-- The main thread's outermost optimizer steps, or calls for input.
SELECT start_ns, end_ns FROM host_spans
WHERE thread = getvariable('main_thread') AND start_ns >= 0 AND label_id IN (SELECT label_id FROM labels WHERE role = $role)
QUALIFY coalesce(start_ns >= max(end_ns) OVER (ORDER BY span_id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), true)
ORDER BY span_id;

-- name: launches
-- What was launched, in order. A copy to or from the host, a graph or a sync is a sign of a step's end.
WITH launched AS (
    SELECT launch_id AS span_id, min(name_id) AS token, bool_or(to_host OR to_device OR kind = 'graph') OR count(*) > 1 AS sign
    FROM work JOIN work_names USING (kind, name_id) WHERE pid = getvariable('pid') GROUP BY ALL
)
SELECT span_id, coalesce(token, hash(role)) AS token, coalesce(sign, true) AS sign
FROM calls LEFT JOIN launched USING (span_id)
WHERE pid = getvariable('pid') AND (token IS NOT NULL OR role IN ('sync', 'event_sync') AND outermost)
ORDER BY start_ns, span_id;

-- name: host_calls
-- With no device, the main thread's outermost ops stand in; lacking ops, its ranges.
SELECT span_id, hash(name) AS token, role IN ('backward', 'input') OR contains(name, 'item') AS sign
FROM host_spans JOIN labels USING (label_id)
WHERE thread = getvariable('main_thread') AND stack_id IN (SELECT stack_id FROM outermost_ops)
ORDER BY start_ns, span_id;

-- name: from_boundaries
-- `host_boundaries` has the host's entry into the first step, then its exit from each. A step ends when the
-- work launched by then has ended too. Work with no launch that starts before any with one came earlier.
CREATE OR REPLACE TABLE periods AS
WITH own AS (FROM work WHERE pid = getvariable('pid')),
issued AS (
    SELECT launch_start_ns AS host_ns, 1 AS after, NULL AS position, end_ns FROM own WHERE launch_id IS NOT NULL
    UNION ALL
    SELECT -4e18::BIGINT, 1, NULL, max(end_ns) FROM own
    WHERE start_ns < (SELECT min(start_ns) FROM own WHERE launch_id IS NOT NULL)
    UNION ALL
    SELECT host_ns, 0, position, host_ns FROM host_boundaries
),
ends AS (
    SELECT position, host_ns, max(end_ns) OVER (ORDER BY host_ns, after, position ROWS UNBOUNDED PRECEDING) AS end_ns
    FROM issued QUALIFY position IS NOT NULL
)
SELECT position::INTEGER AS step, lag(end_ns) OVER in_order AS start_ns, end_ns,
    lag(host_ns) OVER in_order AS host_start_ns, host_ns AS host_end_ns
FROM ends WINDOW in_order AS (ORDER BY position) QUALIFY position > 0;

-- name: single
CREATE OR REPLACE TABLE periods AS
SELECT 1 AS step, $start::BIGINT AS start_ns, $end::BIGINT AS end_ns, $start::BIGINT AS host_start_ns, $end::BIGINT AS host_end_ns;

-- name: periods
FROM periods ORDER BY step;

-- name: share_launched_after
SELECT avg((coalesce(launch_start_ns, start_ns) >= $time)::INTEGER) FROM work WHERE pid = getvariable('pid');
