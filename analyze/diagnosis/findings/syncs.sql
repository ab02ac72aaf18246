-- The figures that the findings of syncs.py go by.
-- Needs: calls, gaps, stacks, waits, window_work, work_names. Makes: nothing.

-- name: syncs
-- A sync is charged with the gap that it opens, plus a little for each call, for the case that none does.
SELECT stack_id, count(*) AS calls, sum(1 + coalesce(gap_ns, 0))::BIGINT AS ns
FROM (
    SELECT c.stack_id, if(g.start_ns >= w.start_ns, g.duration_ns, 0) AS gap_ns
    FROM (
        SELECT span_id, min(start_ns) AS start_ns, max(end_ns) AS end_ns FROM waits
        WHERE reason = 'sync' AND pid = focus_pid()
            AND end_ns BETWEEN host_start() AND host_end() GROUP BY ALL
    ) w JOIN calls c USING (span_id)
    ASOF LEFT JOIN (FROM gaps WHERE device = focus_device()) g ON w.end_ns >= g.start_ns
) GROUP BY ALL;

-- name: uploading_stacks
-- The ops whose small copies go mostly to the device. Their names are the same in both directions.
SELECT s.parent_id AS stack_id FROM window_work JOIN work_names USING (kind, name_id) JOIN stacks s USING (stack_id)
WHERE (to_host OR to_device) AND s.parent_id IS NOT NULL GROUP BY ALL HAVING avg(to_device::INTEGER) > 0.5;
