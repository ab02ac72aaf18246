-- Busy and idle time in the window, and the cause of each idle nanosecond.
-- Needs: call_causes, host_spans, labels, runs, work, work_names. Makes: idle_causes, step_parts.

-- name: prepare
CREATE TABLE step_parts (device INTEGER, step INTEGER, part VARCHAR, ns BIGINT);
CREATE TABLE idle_causes (device INTEGER, step INTEGER, start_ns BIGINT, end_ns BIGINT, cause cause);

-- name: devices
SELECT DISTINCT device FROM work ORDER BY device;

-- name: added
-- An activity adds only the time that no earlier activity covers. The three columns say where that time begins for all
-- work, for all work but collectives, and for computing.
SELECT end_ns, greatest(start_ns, busy_until_ns) AS collective,
    if(class = 'collective', end_ns, greatest(start_ns, local_until_ns)) AS copy,
    if(class = 'compute', greatest(start_ns, compute_until_ns), end_ns) AS compute
FROM work WHERE device = $device ORDER BY activity_id;

-- name: parts
-- This cuts a device's idle time into parts. A part with cause -1 gets its cause later, from what the host's timeline
-- says that its thread was doing. Thread -1 is the process's main thread.
WITH idle AS (
    SELECT greatest(busy_until_ns, window_start()) AS gap_start,
        least(start_ns, window_end()) AS gap_end,
        pid, thread, stack_id, launch_id, launch_start_ns, launch_end_ns,
        launch_end_ns <= gap_start AS queued,
        -- No launch ends a gap at the window's end or before a page migration, so the main thread explains it.
        start_ns > gap_end AND coalesce(launch_start_ns >= gap_end, true)
            OR launch_id IS NULL AND name_id IN (SELECT name_id FROM work_names WHERE migrates) AS by_main_thread
    FROM work WHERE device = $device AND gap_start < gap_end
    UNION ALL BY NAME
    -- This is the idle time after the last activity. With no device, it is the whole window.
    SELECT greatest(max(end_ns), window_start()) AS gap_start, window_end() AS gap_end,
        coalesce(arg_max(pid, end_ns), focus_pid()) AS pid, true AS by_main_thread
    FROM work WHERE device = $device
),
-- These calls load code, are held up by the profiler, or do the host's side of a copy. The host counts as late until
-- such a call returns, and not only until it begins.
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
INSERT INTO step_parts SELECT device, step, cause::VARCHAR, sum(end_ns - start_ns) AS ns FROM idle_causes GROUP BY ALL HAVING ns > 0;

-- name: device_parts
SELECT device, part, sum(ns) FROM step_parts GROUP BY ALL ORDER BY 3 DESC, part;

-- name: step_parts
SELECT step, part, ns FROM step_parts WHERE device = coalesce(focus_device(), -1) ORDER BY step, ns DESC, part;
