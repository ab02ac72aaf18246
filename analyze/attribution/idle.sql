-- Busy and idle time in the window, and the cause of each idle nanosecond.
-- Needs: work, work_names, window_bounds, focus, call_causes, host_spans, the type cause.
-- Makes: busy, idle_causes, step_parts.

-- name: prepare
CREATE TABLE busy (device INTEGER, step INTEGER, busy_ns BIGINT, local_ns BIGINT, compute_ns BIGINT);
CREATE TABLE idle_causes (device INTEGER, step INTEGER, start_ns BIGINT, end_ns BIGINT, cause cause);

-- name: devices
SELECT DISTINCT device FROM work ORDER BY device;

-- name: added
-- Each activity adds the time that no earlier one covers: to all work, to all but collectives, and to computing.
SELECT end_ns, greatest(start_ns, busy_until_ns) AS busy_from_ns,
    if(class = 'collective', end_ns, greatest(start_ns, local_until_ns)) AS local_from_ns,
    if(class = 'compute', greatest(start_ns, compute_until_ns), end_ns) AS compute_from_ns
FROM work WHERE device = $device ORDER BY activity_id;

-- name: parts
-- A device's idle time in parts. A part with a `cause` is settled. One with -1 goes by what its thread was doing,
-- which the host's timeline says; thread -1 is the process's main thread.
WITH idle AS (
    SELECT greatest(busy_until_ns, window_start()) AS gap_start,
        least(start_ns, window_end()) AS gap_end,
        pid, thread, stack_id, launch_id, launch_start_ns, launch_end_ns,
        launch_end_ns <= gap_start AS queued,
        -- No launch ends a gap at the window's end, nor one before a page migration.
        start_ns > gap_end AND coalesce(launch_start_ns >= gap_end, true)
            OR launch_id IS NULL AND name_id IN (SELECT name_id FROM work_names WHERE migrates) AS by_main_thread
    FROM work WHERE device = $device AND gap_start < gap_end
    UNION ALL BY NAME
    -- With no device, that leaves the main thread's whole time to explain.
    SELECT greatest(max(end_ns), window_start()) AS gap_start, window_end() AS gap_end,
        coalesce(arg_max(pid, end_ns), focus_pid()) AS pid, true AS by_main_thread
    FROM work WHERE device = $device
),
-- A launch that loads code or is held up by the profiler, or the host's side of a copy, explains its own length.
eventful AS (
    SELECT span_id AS launch_id FROM call_causes
    UNION SELECT outermost_call FROM host_spans JOIN labels USING (label_id) WHERE kind = 'overhead' AND role <> 'queue_full'
),
launched AS MATERIALIZED (
    SELECT pid, thread, stack_id, gap_start, gap_end, c.cause::cause AS call_cause,
        least(greatest(if(launch_id IN (FROM eventful), launch_end_ns, launch_start_ns), gap_start), gap_end) AS late_until,
        least(launch_end_ns + driver_delay_ns(), gap_end) AS driver_until
    FROM idle LEFT JOIN call_causes c ON c.span_id = launch_id WHERE NOT by_main_thread AND NOT queued
),
parts (start_ns, end_ns, pid, thread, stack_id, cause) AS (
    SELECT gap_start, gap_end, pid, -1, NULL::INTEGER, NULL::cause FROM idle WHERE by_main_thread
    UNION ALL
    SELECT gap_start, gap_end, pid, NULL, stack_id, if(queued, 'device_wait'::cause, 'unknown'::cause)
    FROM idle WHERE NOT by_main_thread AND (queued OR launch_id IS NULL)
    UNION ALL
    SELECT gap_start, late_until, pid, thread, NULL, NULL FROM launched
    UNION ALL
    SELECT late_until, driver_until, pid, NULL, stack_id, coalesce(call_cause, 'launch_latency'::cause) FROM launched
    UNION ALL
    SELECT driver_until, gap_end, pid, NULL, stack_id, if(call_cause = 'warmup', call_cause, 'device_wait'::cause)
    FROM launched
)
SELECT start_ns, end_ns, coalesce(pid, 0) AS pid, coalesce(thread, -1) AS thread, coalesce(stack_id, -1) AS stack_id,
    coalesce(enum_code(cause)::TINYINT, -1) AS cause
FROM parts WHERE start_ns < end_ns ORDER BY start_ns;

-- name: add_runs
INSERT INTO idle_causes
SELECT $device, step, start_ns, end_ns, (enum_range(NULL::cause)::cause[])[runs.cause + 1] FROM runs;

-- name: finish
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
