-- The figures that the findings of copies.py go by.
-- Needs: window_work, work_names. Makes: nothing.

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

-- name: pages_to_host
-- With nothing else running, a page comes back because the host has touched it, and waits for it.
SELECT greatest(start_ns, busy_until_ns) AS since_ns, end_ns FROM window_work JOIN work_names USING (kind, name_id)
WHERE migrates AND to_host AND launch_id IS NULL AND device = focus_device() AND since_ns < end_ns ORDER BY activity_id;
