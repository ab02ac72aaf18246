-- The figures that the findings of device_side.py quote.
-- Needs: the tables of every earlier stage. Makes: nothing.

-- name: collectives
SELECT coalesce(stack_id, -1) AS stack_id, count(*) AS calls, sum(end_ns - start_ns)::BIGINT AS ns
FROM window_work WHERE class = 'collective' AND device = focus_device() GROUP BY ALL;
