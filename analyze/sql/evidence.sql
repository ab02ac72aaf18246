-- The figures that findings quote.

-- name: kernel_sizes
SELECT count(*) AS kernels, count(DISTINCT launch_id) AS launches,
    avg(end_ns - start_ns) AS mean_ns, quantile_disc(end_ns - start_ns, 0.5) AS median_ns,
    quantile_disc(launch_end_ns - launch_start_ns, 0.5) AS launch_ns
FROM window_work WHERE kind = 'kernel' AND device = getvariable('device');

-- name: launch_counts
FROM launch_counts;

-- name: activities
SELECT count(*) FROM window_work WHERE device = getvariable('device');

-- name: syncs
-- A sync is charged with the gap that it opens, plus a little for each call, for the case that none does.
SELECT stack_id, count(*) AS calls, sum(1 + coalesce(gap_ns, 0))::BIGINT AS ns
FROM (
    SELECT c.stack_id, if(g.start_ns >= w.start_ns, g.duration_ns, 0) AS gap_ns
    FROM (
        SELECT span_id, min(start_ns) AS start_ns, max(end_ns) AS end_ns FROM waits
        WHERE reason = 'sync' AND pid = getvariable('pid')
            AND end_ns BETWEEN getvariable('host_start') AND getvariable('host_end') GROUP BY ALL
    ) w JOIN calls c USING (span_id)
    ASOF LEFT JOIN (FROM gaps WHERE device = getvariable('device')) g ON w.end_ns >= g.start_ns
) GROUP BY ALL;

-- name: transfers
SELECT stack_id, count(*) AS calls, sum(end_ns - start_ns)::BIGINT AS ns, coalesce(sum(bytes), 0)::BIGINT AS bytes,
    coalesce(sum(bytes) FILTER (pageable), 0)::BIGINT AS pageable_bytes,
    coalesce(sum(bytes) FILTER (to_host), 0)::BIGINT AS to_host_bytes,
    sum(overlap(greatest(start_ns, local_until_ns), end_ns, getvariable('window_start'), getvariable('window_end')))::BIGINT
        AS exposed_ns
FROM (SELECT * REPLACE (coalesce(stack_id, -1) AS stack_id) FROM window_work) JOIN work_names USING (kind, name_id)
WHERE (to_host OR to_device) AND device = getvariable('device')
    AND activity_id NOT IN (SELECT activity_id FROM copy_calls WHERE cause = 'sync')
GROUP BY ALL;

-- name: collectives
SELECT coalesce(stack_id, -1) AS stack_id, count(*) AS calls, sum(end_ns - start_ns)::BIGINT AS ns
FROM window_work WHERE class = 'collective' AND device = getvariable('device') GROUP BY ALL;

-- name: calls_with_role
SELECT coalesce(sum(calls), 0) FROM stacks WHERE list_contains($roles, role);

-- name: device_waits
SELECT count(*) AS gaps, coalesce(sum(end_ns - start_ns) FILTER (end_ns - start_ns <= getvariable('driver_delay_ns')), 0) AS short_ns,
    coalesce(max(end_ns - start_ns), 0) AS longest_ns
FROM idle_causes WHERE cause = 'device_wait' AND device = getvariable('device');

-- name: samples
-- What the main thread was computing, by CPU samples, while it kept the device waiting.
SELECT coalesce(function || ' in ', '') || library AS name, count(*) / sum(count(*)) OVER () AS share
FROM (
    SELECT time_ns - getvariable('origin') AS time_ns, function, library FROM raw_samples JOIN threads USING (pid, tid)
    WHERE thread = getvariable('main_thread')
) s
ASOF JOIN (FROM idle_causes WHERE cause = 'host_code' AND device = coalesce(getvariable('device'), -1)) i
    ON s.time_ns >= i.start_ns
WHERE s.time_ns < i.end_ns GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 2;

-- name: optimizer_updates
-- An optimizer step may run a closure with the whole forward and backward pass. Its update comes after that.
WITH own AS (
    SELECT label_id, thread, start_ns, end_ns, parent_id, stack_id FROM host_spans JOIN threads USING (thread)
    WHERE pid = getvariable('pid') AND label_id IN (SELECT label_id FROM labels WHERE role IN ('optimizer', 'backward'))
),
optimizer AS (
    FROM own SEMI JOIN (FROM labels WHERE role = 'optimizer') USING (label_id)
    WHERE start_ns >= getvariable('host_start') AND start_ns < getvariable('host_end')
),
backward AS (SELECT end_ns FROM own SEMI JOIN (FROM labels WHERE role = 'backward') USING (label_id))
SELECT max(greatest(o.start_ns, b.end_ns)) AS start_ns, o.end_ns
FROM optimizer o ASOF LEFT JOIN backward b ON o.end_ns >= b.end_ns GROUP BY o.end_ns ORDER BY 1;

-- name: busy_before
SELECT coalesce(sum(overlap(greatest(start_ns, busy_until_ns), end_ns, $since, getvariable('window_start'))), 0)
FROM work WHERE device = getvariable('device') AND start_ns < getvariable('window_start');
