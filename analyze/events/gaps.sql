-- Gaps and each device's extent: raw and exact, with no window and no correction of clock skew.
-- Needs: lost_launches, raw_devices, work. Makes: gaps.

-- name: prepare
CREATE VIEW gaps AS
SELECT device, busy_until_ns AS start_ns, w.start_ns AS end_ns, w.start_ns - busy_until_ns AS duration_ns,
    CASE WHEN launch_end_ns <= busy_until_ns THEN duration_ns ELSE 0 END AS queued_ns,
    CASE WHEN launch_end_ns > busy_until_ns
         THEN least(greatest(launch_start_ns - busy_until_ns, 0), duration_ns) ELSE 0 END AS host_late_ns,
    CASE WHEN launch_end_ns > busy_until_ns THEN duration_ns - host_late_ns ELSE 0 END AS launch_ns,
    CASE WHEN launch_id IS NULL THEN duration_ns ELSE 0 END AS unlinked_ns,
    activity_id AS next_activity_id
FROM work w WHERE w.start_ns > busy_until_ns;

-- name: extent
WITH totals AS (
    SELECT device,
        count(*) FILTER (kind = 'kernel') AS kernels,
        count(*) FILTER (kind = 'memcpy') AS memcpys,
        count(*) FILTER (kind = 'memset') AS memsets,
        coalesce(sum(end_ns - start_ns) FILTER (kind = 'kernel'), 0) AS kernel_ns,
        max(end_ns) - min(start_ns) AS span_ns,
        count(latency_ns) AS linked_kernels,
        count(*) FILTER (latency_ns < 0) AS early_kernels,
        quantile_disc(latency_ns, 0.5) AS latency_p50_ns,
        max(latency_ns) AS latency_max_ns
    FROM (SELECT *, CASE WHEN kind = 'kernel' THEN start_ns - launch_start_ns END AS latency_ns FROM work)
    GROUP BY device
),
idle AS (
    SELECT device, count(*) AS gaps, sum(duration_ns) AS idle_ns, max(duration_ns) AS longest_gap_ns,
        sum(host_late_ns) AS host_late_ns, sum(launch_ns) AS launch_ns, sum(queued_ns) AS queued_ns,
        sum(unlinked_ns) AS unlinked_ns
    FROM gaps GROUP BY device
)
SELECT totals.*, span_ns - coalesce(idle_ns, 0) AS busy_ns,
    coalesce(COLUMNS('^(gaps|idle_ns|longest_gap_ns|host_late_ns|launch_ns|queued_ns|unlinked_ns)$'), 0)
FROM totals LEFT JOIN idle USING (device) ORDER BY device;

-- name: devices
-- A list of devices that lacks an active device is numbered differently, so no listed device counts as unused.
-- An active device that is not listed still gets a name if all listed devices have the same name.
WITH listed AS (SELECT device, coalesce(min(name), 'GPU') AS name FROM raw_devices WHERE device IS NOT NULL GROUP BY device),
active AS (SELECT DISTINCT device, true AS has_work FROM work)
SELECT device, coalesce(name, (SELECT min(name) FROM listed HAVING count(DISTINCT name) = 1), 'GPU') AS name,
    has_work IS NULL AND NOT EXISTS (FROM active ANTI JOIN listed USING (device)) AS is_unused
FROM listed FULL JOIN active USING (device) ORDER BY device;

-- name: others_may_be_used
SELECT EXISTS (FROM work WHERE class = 'collective') OR EXISTS (FROM lost_launches) AND focus_device() IS NULL;
