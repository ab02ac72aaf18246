-- The figures that the findings of launches.py go by.
-- Needs: host_spans, labels, op_inputs, periods, window_work, work_names. Makes: nothing.

-- name: elements
-- An op that launches work goes over its largest input.
SELECT coalesce(sum(list_max(list_transform(TRY_CAST(shapes AS DOUBLE[][]), lambda shape: list_product(shape)))), 0)
FROM op_inputs WHERE span_id IN (SELECT parent_id FROM host_spans WHERE span_id IN (SELECT launch_id FROM window_work));

-- name: reads_between_calls
-- Copies from the GPU between a step's first call of a module and its last, as when a rollout reads each action.
WITH calls AS (
    SELECT min(s.start_ns) AS first_ns, max(s.start_ns) AS last_ns
    FROM (FROM host_spans JOIN labels USING (label_id) WHERE role = 'module' AND thread = main_thread()) s
    ASOF JOIN periods p ON s.start_ns >= p.host_start_ns WHERE s.start_ns < p.host_end_ns GROUP BY step
)
SELECT count(*) FROM window_work JOIN work_names USING (kind, name_id) ASOF JOIN calls ON launch_start_ns >= first_ns
WHERE to_host AND launch_start_ns < last_ns;
