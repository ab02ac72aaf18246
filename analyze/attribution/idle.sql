-- Busy and idle time in the window, and the cause of each idle nanosecond.
-- Needs: work, periods, window_bounds, focus, call_causes, host_spans, the type cause.
-- Makes: busy, idle_causes, step_parts.

-- name: prepare
-- Where kinds of work overlap, computing counts first, then copies, then collectives, which spin as they wait.
-- Each activity adds what no earlier one covers.
CREATE TABLE busy AS
SELECT device, step,
    sum(overlap(greatest(w.start_ns, busy_until_ns), w.end_ns, p.start_ns, p.end_ns))::BIGINT AS busy_ns,
    sum(if(class <> 'collective', overlap(greatest(w.start_ns, local_until_ns), w.end_ns, p.start_ns, p.end_ns), 0))::BIGINT
        AS local_ns,
    sum(if(class = 'compute', overlap(greatest(w.start_ns, compute_until_ns), w.end_ns, p.start_ns, p.end_ns), 0))::BIGINT
        AS compute_ns
FROM (
    SELECT *, greatest(start_ns, [compute_until_ns, local_until_ns, busy_until_ns][enum_code(class) + 1]) AS new_from_ns
    FROM work WHERE new_from_ns < end_ns
) w JOIN periods p ON new_from_ns < p.end_ns AND w.end_ns > p.start_ns
GROUP BY ALL;

-- The idle time in parts. A part with a `cause` is settled. One with a `thread` goes by what that thread was
-- doing, which the host's timeline says; -1 is the process's main thread.
CREATE TABLE blame AS
WITH idle AS (
    SELECT device, greatest(busy_until_ns, window_start()) AS gap_start,
        least(start_ns, window_end()) AS gap_end,
        pid, thread, stack_id, launch_id, launch_start_ns, launch_end_ns,
        launch_end_ns <= gap_start AS queued,
        start_ns > gap_end AND coalesce(launch_start_ns >= gap_end, true) AS at_end
    FROM work WHERE gap_start < gap_end
    UNION ALL BY NAME
    SELECT device, greatest(max(end_ns), window_start()) AS gap_start,
        window_end() AS gap_end, arg_max(pid, end_ns) AS pid, true AS at_end
    FROM work GROUP BY device
    UNION ALL BY NAME   -- with no device, the main thread's time is what is explained
    SELECT -1 AS device, window_start() AS gap_start, window_end() AS gap_end,
        focus_pid() AS pid, true AS at_end
    WHERE focus_device() IS NULL
),
-- A launch that loads code or is held up by the profiler, or the host's side of a copy, explains its own length.
eventful AS (
    SELECT span_id AS launch_id FROM call_causes
    UNION SELECT outermost_call FROM host_spans JOIN labels USING (label_id) WHERE kind = 'overhead' AND role <> 'queue_full'
),
launched AS MATERIALIZED (
    SELECT device, pid, thread, stack_id, gap_start, gap_end, c.cause::cause AS call_cause,
        least(greatest(if(launch_id IN (FROM eventful), launch_end_ns, launch_start_ns), gap_start), gap_end) AS late_until,
        least(launch_end_ns + driver_delay_ns(), gap_end) AS driver_until
    FROM idle LEFT JOIN call_causes c ON c.span_id = launch_id WHERE NOT at_end AND NOT queued
),
parts (device, start_ns, end_ns, pid, thread, stack_id, cause) AS (
    SELECT device, gap_start, gap_end, pid, -1, NULL::INTEGER, NULL::cause FROM idle WHERE at_end
    UNION ALL
    SELECT device, gap_start, gap_end, pid, NULL, stack_id, if(queued, 'device_wait'::cause, 'unknown'::cause)
    FROM idle WHERE NOT at_end AND (queued OR launch_id IS NULL)
    UNION ALL
    SELECT device, gap_start, late_until, pid, thread, NULL, NULL FROM launched
    UNION ALL
    SELECT device, late_until, driver_until, pid, NULL, stack_id, coalesce(call_cause, 'launch_latency'::cause) FROM launched
    UNION ALL
    SELECT device, driver_until, gap_end, pid, NULL, stack_id, if(call_cause = 'warmup', call_cause, 'device_wait'::cause)
    FROM launched
)
SELECT device, step, greatest(a.start_ns, p.start_ns) AS start_ns, least(a.end_ns, p.end_ns) AS end_ns,
    pid, thread, coalesce(stack_id, -1) AS stack_id, cause
FROM parts a JOIN periods p ON a.start_ns < p.end_ns AND a.end_ns > p.start_ns
WHERE a.start_ns < a.end_ns AND p.start_ns < p.end_ns;

CREATE TABLE idle_causes AS SELECT device, step, start_ns, end_ns, cause FROM blame WHERE cause IS NOT NULL;

-- name: settled_by_stack
SELECT stack_id, enum_code(cause) AS cause, sum(end_ns - start_ns)::BIGINT AS ns FROM blame
WHERE blame.cause IS NOT NULL AND device = focus_device() GROUP BY ALL;

-- name: blamed_threads
SELECT DISTINCT pid, thread FROM blame WHERE cause IS NULL ORDER BY ALL;

-- name: late
SELECT device, step, start_ns, end_ns FROM blame
WHERE cause IS NULL AND pid IS NOT DISTINCT FROM $pid AND thread = $thread ORDER BY device, start_ns;

-- name: add_runs
INSERT INTO idle_causes
SELECT device, step, start_ns, end_ns, known.cause
FROM runs JOIN (SELECT unnest(enum_range(NULL::cause))::cause AS cause) known ON enum_code(known.cause) = runs.cause;

-- name: finish
DROP TABLE blame;

CREATE TABLE step_parts AS
SELECT device, step, part, sum(ns)::BIGINT AS ns FROM (
    SELECT device, step, cause::VARCHAR AS part, ns
    FROM (SELECT device, step, cause, sum(end_ns - start_ns) AS ns FROM idle_causes GROUP BY ALL)
    UNION ALL SELECT device, step, 'compute', compute_ns FROM busy
    UNION ALL SELECT device, step, 'copy', local_ns - compute_ns FROM busy
    UNION ALL SELECT device, step, 'collective', busy_ns - local_ns FROM busy
) WHERE ns > 0 GROUP BY ALL;

-- name: device_parts
SELECT device, part, sum(ns) FROM step_parts GROUP BY ALL ORDER BY 3 DESC, part;

-- name: step_parts
SELECT step, part, ns FROM step_parts WHERE device = coalesce(focus_device(), -1) ORDER BY step, ns DESC, part;
