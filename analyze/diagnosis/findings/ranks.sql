-- The figures that the findings of ranks.py go by.
-- Needs: host_spans, labels, outermost_in_ddp, stack_figures, window_work, work_names. Makes: nothing.

-- name: collectives
SELECT coalesce(stack_id, -1) AS stack_id, concat_ws(' ', n.name, l.name) AS name, count(*) AS calls,
    sum(end_ns - start_ns)::BIGINT AS ns
FROM window_work JOIN work_names n USING (kind, name_id) LEFT JOIN stack_figures USING (stack_id)
LEFT JOIN labels l ON l.label_id = op_label_id
WHERE class = 'collective' AND device = focus_device() GROUP BY ALL;

-- name: buffer_broadcasts
-- As its forward pass begins, DDP packs the model's buffers, broadcasts them, and copies them back. That lasts
-- from its first such op until the first op of the model's own.
WITH ddp AS (
    SELECT span_id, thread, start_ns, end_ns FROM host_spans JOIN labels USING (label_id)
    WHERE name = 'DistributedDataParallel.forward' AND end_ns > host_start() AND start_ns < host_end()
),
ops AS (
    SELECT d.span_id, s.start_ns, s.end_ns, name,
        like_(name, '^(aten::((un)?flatten_dense_tensors|copy_|detach|to)|c10d::broadcast_|record_param_comms)$') AS is_packing
    FROM (FROM host_spans JOIN labels USING (label_id) WHERE kind = 'op' AND stack_id IN (SELECT stack_id FROM outermost_in_ddp)) s
    ASOF JOIN ddp d ON s.thread = d.thread AND s.start_ns >= d.start_ns WHERE s.start_ns < d.end_ns
),
leading_ops AS (
    FROM ops QUALIFY start_ns < coalesce(min(start_ns) FILTER (NOT is_packing) OVER (PARTITION BY span_id), end_ns)
)
SELECT min(start_ns) AS start_ns, max(end_ns) AS end_ns FROM leading_ops
GROUP BY span_id HAVING bool_or(name = 'c10d::broadcast_') ORDER BY 1;
