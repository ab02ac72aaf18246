-- The figures that the findings of device.py go by.
-- Needs: the tables of every earlier stage. Makes: nothing.

-- name: stretched_kernels
-- A kernel does the same work as those with its name and its turn in the other steps. When the GPU is handed to
-- another process in the middle of one, that one lasts a time slice longer.
WITH turns AS (
    SELECT activity_id, name_id, w.end_ns - w.start_ns AS ns,
        row_number() OVER (PARTITION BY step, name_id ORDER BY activity_id) AS turn
    FROM window_work w ASOF JOIN periods p ON w.launch_start_ns >= p.host_start_ns
    WHERE device = focus_device() AND kind = 'kernel' AND class = 'compute'
)
SELECT activity_id, (name_id >> 1)::BIGINT AS name, ns - min(ns) OVER (PARTITION BY name_id, turn) AS extra_ns FROM turns
QUALIFY extra_ns >= $least_ns AND extra_ns > ns / 4;

-- name: pageable_copies
SELECT activity_id, bytes FROM window_work JOIN work_names USING (kind, name_id) WHERE pageable AND bytes > 0;

-- name: stalled_by_migrations
-- How long pages were on their way while each kernel ran. Migrations that overlap each other count once.
WITH moving AS (
    SELECT greatest(start_ns, max(end_ns) OVER (ORDER BY activity_id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)) AS since_ns, end_ns
    FROM window_work JOIN work_names USING (kind, name_id) WHERE migrates AND device = focus_device()
)
SELECT activity_id, sum(overlap(since_ns, m.end_ns, k.start_ns, k.end_ns))::BIGINT AS ns
FROM moving m ASOF JOIN (FROM window_work WHERE class = 'compute' AND device = focus_device()) k ON since_ns >= k.start_ns
GROUP BY ALL;
