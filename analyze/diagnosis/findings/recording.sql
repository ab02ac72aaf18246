-- The figures that the findings of recording.py go by.
-- Needs: the tables of every earlier stage. Makes: nothing.

-- name: busy_before
SELECT coalesce(sum(overlap(greatest(start_ns, busy_until_ns), end_ns, $since, window_start())), 0)
FROM work WHERE device = focus_device() AND start_ns < window_start();
