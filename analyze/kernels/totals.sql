-- Activities with their launch-to-execution latency, and their totals by name in the window.
-- Needs: labels, queue_depth, raw_inputs, stack_figures, window_work, work, work_names. Makes: activities, kernels.

-- name: prepare
-- The latency's parts: within the launch call; then behind earlier work; then on an idle device.
CREATE VIEW activities AS
SELECT activity_id, device, stream, pid, kind, class, name, short_name, start_ns, end_ns,
    end_ns - start_ns AS duration_ns, bytes, correlation,
    launch_id AS launch_span_id, stack_id, launch_start_ns, launch_end_ns,
    start_ns - launch_start_ns AS latency_ns,
    CASE WHEN launch_id IS NOT NULL THEN least(start_ns, launch_end_ns) - launch_start_ns END AS in_call_ns,
    CASE WHEN launch_id IS NOT NULL THEN greatest(start_ns - greatest(launch_end_ns, busy_until_ns), 0) END
        AS on_idle_device_ns,
    latency_ns - in_call_ns - on_idle_device_ns AS behind_work_ns,
    CASE WHEN start_ns >= launch_end_ns THEN start_ns - launch_end_ns END AS queue_ns,
    start_ns < window_end() AND end_ns > window_start() AS in_window
FROM work w JOIN work_names USING (kind, name_id);

CREATE TABLE kernels AS
WITH by_name AS (
    SELECT kind, name_id, count(*) AS calls, sum(end_ns - start_ns)::BIGINT AS device_ns, sum(bytes)::BIGINT AS bytes,
        quantile_disc(start_ns - launch_start_ns, 0.5) AS latency_p50_ns, max(start_ns - launch_start_ns) AS latency_max_ns
    FROM window_work GROUP BY ALL
),
launchers AS (
    SELECT kind, name_id, first(op ORDER BY launches DESC, op) AS op FROM (
        SELECT w.kind, name_id, l.name AS op, count(*) AS launches
        FROM window_work w JOIN stack_figures USING (stack_id) JOIN labels l ON l.label_id = op_label_id GROUP BY ALL
    ) GROUP BY ALL
)
SELECT name, coalesce(short_name, name) AS short_name, kind::VARCHAR AS kind, calls, device_ns, bytes, latency_p50_ns, latency_max_ns, op
FROM by_name JOIN work_names USING (kind, name_id) LEFT JOIN launchers USING (kind, name_id);

-- name: top
FROM kernels ORDER BY device_ns DESC, name LIMIT $limit;

-- name: latency
SELECT count(*) AS kernels,
    quantile_disc(latency_ns, 0.5) AS p50_ns, quantile_disc(latency_ns, 0.9) AS p90_ns,
    quantile_disc(latency_ns, 0.99) AS p99_ns, max(latency_ns) AS max_ns, sum(latency_ns) AS total_ns,
    sum(in_call_ns) AS in_call_ns, sum(behind_work_ns) AS behind_work_ns, sum(on_idle_device_ns) AS on_idle_device_ns,
    quantile_disc(queue_ns, 0.5) AS queue_p50_ns,
    (SELECT {queue_depth_p50: coalesce(quantile_disc(depth, 0.5), 0), queue_depth_max: coalesce(max(depth), 0)} FROM queue_depth
     WHERE launch_id IS NOT NULL AND device = focus_device()
        AND time_ns BETWEEN host_start() AND host_end()) AS depth
FROM activities WHERE in_window AND kind = 'kernel' AND device = focus_device() AND latency_ns IS NOT NULL
HAVING count(*) > 0;

-- name: has_collectives
SELECT EXISTS (FROM work WHERE class = 'collective');

-- name: has_shapes
SELECT EXISTS (FROM raw_inputs);
