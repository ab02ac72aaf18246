-- What repeats in a program that does not mark its steps.
-- Needs: calls, host_spans, labels, outermost_ops, work, work_names. Makes: nothing.

-- name: landmarks
-- The main thread's outermost optimizer steps, or calls for input.
SELECT start_ns, end_ns FROM host_spans
WHERE thread = main_thread() AND start_ns >= 0 AND label_id IN (SELECT label_id FROM labels WHERE role = $role)
QUALIFY coalesce(start_ns >= max(end_ns) OVER (ORDER BY span_id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), true)
ORDER BY span_id;

-- name: launches
-- These are the launches and syncs, in order. A copy to or from the host, a graph or a sync may end a step.
WITH launched AS (
    SELECT launch_id AS span_id, min(name_id) AS token, bool_or(to_host OR to_device OR kind = 'graph') OR count(*) > 1 AS may_end_step
    FROM work JOIN work_names USING (kind, name_id) WHERE pid = focus_pid() GROUP BY ALL
)
SELECT span_id, coalesce(token, hash(role)) AS token, coalesce(may_end_step, true) AS may_end_step
FROM calls LEFT JOIN launched USING (span_id)
WHERE pid = focus_pid() AND (token IS NOT NULL OR role IN ('sync', 'event_sync') AND outermost)
ORDER BY start_ns, span_id;

-- name: host_calls
-- With no device, the main thread's outermost ops stand in for launches. With no ops either, its ranges do.
SELECT span_id, hash(name) AS token, role IN ('backward', 'input') OR name = 'aten::item' AS may_end_step
FROM host_spans JOIN labels USING (label_id)
WHERE thread = main_thread() AND stack_id IN (SELECT stack_id FROM outermost_ops)
ORDER BY start_ns, span_id;

-- name: share_of_work
-- How much of the GPU's work from then on was launched by a later time.
SELECT coalesce(coalesce(sum(end_ns - start_ns) FILTER (launch_start_ns <= $until), 0) / nullif(sum(end_ns - start_ns), 0), 1)
FROM work WHERE pid = focus_pid() AND launch_start_ns >= $since;
