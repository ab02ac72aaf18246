-- The dependency graph of the process that feeds the busiest device.
-- Needs: calls, recorded_waits, waits, window_work, work, work_names. Makes: nothing.

-- name: activities
-- Rows are in stream order. Work with no launch was issued no later than what follows it on its stream.
WITH own AS (
    SELECT activity_id, device, stream, kind, name_id, class, stack_id, launch_id, launch_start_ns, launch_end_ns,
        greatest(start_ns, window_start()) AS start_ns, least(end_ns, window_end()) AS end_ns
    FROM window_work WHERE pid = focus_pid()
)
SELECT activity_id, dense_rank() OVER (ORDER BY device, stream)::INTEGER - 1 AS stream, start_ns, end_ns,
    coalesce(launch_id, -1) AS launch_id, coalesce(stack_id, -1) AS stack_id, device = focus_device() AS on_busiest,
    least(launch_start_ns, start_ns) AS issued_ns, coalesce(launch_end_ns, start_ns) AS returned_ns,
    class = 'compute' AS computes, class = 'collective' AS communicates, to_host OR to_device AS transfers, migrates
FROM own JOIN work_names USING (kind, name_id)
ORDER BY device, own.stream, activity_id;

-- name: waits
SELECT greatest(start_ns, host_start()) AS start_ns, least(end_ns, host_end()) AS end_ns,
    awaited, awaits_all, reason = 'sync' AS is_sync, reason = 'memory' AS is_free, reason = 'transfer' AS is_copy,
    reason = 'launch' AS is_launch, stack_id
FROM waits JOIN (SELECT span_id, stack_id FROM calls) USING (span_id)
WHERE pid = focus_pid() AND end_ns >= host_start() AND start_ns <= host_end()
ORDER BY start_ns, end_ns, span_id, awaited;

-- name: event_waits
-- These are the stream waits for which the profiler did not record the event.
SELECT start_ns FROM calls WHERE role = 'event_wait' AND pid = focus_pid()
    AND span_id NOT IN (SELECT span_id FROM recorded_waits WHERE awaited IS NOT NULL)
ORDER BY start_ns;

-- name: recorded_event_waits
-- The next activity on the waiting stream is the one that waits.
WITH waiting AS (
    FROM recorded_waits JOIN calls USING (span_id) WHERE role = 'event_wait' AND pid = focus_pid() AND awaited IS NOT NULL
),
issued AS (
    SELECT stream, launch_start_ns, min(activity_id) AS activity_id, min(start_ns) AS start_ns
    FROM window_work WHERE pid = focus_pid() AND launch_id IS NOT NULL GROUP BY ALL
)
SELECT activity_id, arg_max(awaited, done_ns) AS awaited
FROM waiting w ASOF JOIN issued i ON i.stream = waiting_stream AND w.start_ns <= i.launch_start_ns
WHERE done_ns <= i.start_ns GROUP BY ALL;

-- name: usual_launch
SELECT coalesce(quantile_disc(launch_end_ns - launch_start_ns, 0.1), 0) FROM work;

-- name: driver_delay
SELECT driver_delay_ns();
