-- The figures that findings quote.
-- Needs: calls, copy_calls, host_spans, idle_causes, labels, lost_work, nested_backward, op_inputs, periods,
-- raw_device_properties, stacks, threads, window_work, work, work_names. Makes: nothing.

-- name: kernel_sizes
SELECT count(*) AS kernels, count(DISTINCT launch_id) AS launches,
    avg(end_ns - start_ns) AS mean_ns, quantile_disc(end_ns - start_ns, 0.5) AS median_ns,
    quantile_disc(launch_end_ns - launch_start_ns, 0.5) AS launch_ns
FROM window_work WHERE kind = 'kernel' AND device = focus_device();

-- name: recorded_launches
SELECT count(*) FROM calls SEMI JOIN work ON launch_id = span_id WHERE role = 'launch' AND outermost;

-- name: lost_time
-- The estimated time of the kernels that the trace lacks.
SELECT sum(ns)::BIGINT FROM lost_work;

-- name: activities
SELECT count(*) FROM window_work WHERE device = focus_device();

-- name: transfers
SELECT stack_id, count(*) AS calls, sum(end_ns - start_ns)::BIGINT AS ns, coalesce(sum(bytes), 0)::BIGINT AS bytes,
    coalesce(sum(bytes) FILTER (pageable), 0)::BIGINT AS pageable_bytes,
    coalesce(sum(bytes) FILTER (to_host), 0)::BIGINT AS to_host_bytes,
    coalesce(sum(end_ns - start_ns) FILTER (migrates), 0)::BIGINT AS migrating_ns,
    sum(overlap(greatest(start_ns, local_until_ns), end_ns, window_start(), window_end()))::BIGINT
        AS exposed_ns
FROM (SELECT * REPLACE (coalesce(stack_id, -1) AS stack_id) FROM window_work) JOIN work_names USING (kind, name_id)
WHERE (to_host OR to_device) AND device = focus_device()
    AND activity_id NOT IN (SELECT activity_id FROM copy_calls WHERE cause = 'sync')
GROUP BY ALL;

-- name: calls_by_stack
SELECT stack_id, calls FROM stacks WHERE calls > 0;

-- name: compute_capability
SELECT coalesce(max(compute_major), 0), coalesce(max(compute_minor), 0) FROM raw_device_properties WHERE device = focus_device();

-- name: device_waits
SELECT coalesce(sum(end_ns - start_ns) FILTER (end_ns - start_ns <= driver_delay_ns()), 0) AS short_ns,
    coalesce(max(end_ns - start_ns), 0) AS longest_ns
FROM idle_causes WHERE cause = 'device_wait' AND device = focus_device();

-- name: backward_passes
-- Sequence numbers fall during a backward pass, so one above all before it begins another.
SELECT count(*) FILTER (is_first) FROM (
    SELECT link > coalesce(max(link) OVER (ORDER BY start_ns ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), -1) AS is_first
    FROM host_spans JOIN labels USING (label_id) JOIN threads USING (thread)
    WHERE role = 'backward' AND link >= 0 AND pid = focus_pid() AND start_ns BETWEEN host_start() AND host_end()
        AND stack_id NOT IN (SELECT stack_id FROM nested_backward)
);

-- name: work_in_window
-- The window's share of the GPU's work since a moment.
SELECT coalesce(sum(overlap(start_ns, end_ns, window_start(), window_end())) / nullif(sum(end_ns - start_ns), 0), 1)
FROM work WHERE device = focus_device() AND end_ns > $since;

-- name: forms_of_step
-- The steps that have matrix products or the like, and how many distinct sets of shapes those have.
SELECT count(*), count(DISTINCT form) FROM (
    SELECT sum(hash(name, shapes) >> 32) AS form
    FROM op_inputs JOIN host_spans s USING (span_id) ASOF JOIN periods p ON s.start_ns >= p.host_start_ns
    WHERE s.start_ns < p.host_end_ns AND like_(name, '^aten::(b?mm|addmm|convolution|embedding)$') GROUP BY step
);
