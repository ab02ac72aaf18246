-- The longest instance of something in the window, as (start_ns, duration_ns), cut to the window.
-- Needs: host_spans, idle_causes, work. Makes: nothing.

-- name: call
SELECT greatest(start_ns, window_start()), overlap(start_ns, end_ns, window_start(), window_end()) AS ns
FROM host_spans WHERE stack_id = $stack AND ns > 0 ORDER BY ns DESC, start_ns LIMIT 1;

-- name: work
SELECT greatest(start_ns, window_start()), overlap(start_ns, end_ns, window_start(), window_end()) AS ns
FROM work WHERE stack_id = $stack AND device = focus_device() AND ns > 0 ORDER BY ns DESC, start_ns LIMIT 1;

-- name: idle
SELECT start_ns, end_ns - start_ns AS ns FROM idle_causes
WHERE cause::VARCHAR = $cause AND device = coalesce(focus_device(), -1) ORDER BY ns DESC, start_ns LIMIT 1;

-- name: activities
-- This one gives the start of one activity, and the end of another.
SELECT min(start_ns), max(end_ns) FROM work WHERE activity_id IN ($first, $last);
