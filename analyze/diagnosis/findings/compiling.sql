-- The figures that the findings of compiling.py go by.
-- Needs: host_spans, labels, periods, tuning_ops, work. Makes: nothing.

-- name: recurring
-- How often the outermost start-up calls with such a name run in the window, and in how many of its steps.
WITH own AS (
    SELECT start_ns, end_ns FROM host_spans JOIN labels USING (label_id)
    WHERE role = 'startup' AND regexp_matches(name, $pattern) AND start_ns >= host_start() AND start_ns < host_end()
    QUALIFY coalesce(start_ns >= max(end_ns) OVER (ORDER BY start_ns, end_ns DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), true)
)
SELECT count(*), count(DISTINCT step) FROM own ASOF JOIN periods ON own.start_ns >= host_start_ns;

-- name: tuned_convolutions
SELECT count(*), count(DISTINCT step) FROM tuning_ops t ASOF JOIN periods ON t.start_ns >= host_start_ns
WHERE t.start_ns < host_end();

-- name: tuning_activities
SELECT activity_id, true AS is_trial FROM work JOIN host_spans s ON s.span_id = launch_id
WHERE s.parent_id IN (SELECT span_id FROM tuning_ops);
