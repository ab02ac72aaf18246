-- The figures that the findings of recording.py go by.
-- Needs: unseen, work. Makes: nothing.

-- name: busy_before
-- Time that the trace cannot see into is not known to be idle, so it counts too.
SELECT coalesce(sum(overlap(greatest(start_ns, reach_ns), end_ns, $since, window_start())), 0)
FROM (
    SELECT *, max(end_ns) OVER (ORDER BY start_ns ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS reach_ns
    FROM (SELECT device, start_ns, end_ns FROM work UNION ALL SELECT device, start_ns, end_ns FROM unseen)
    WHERE device = focus_device() AND start_ns < window_start()
);
