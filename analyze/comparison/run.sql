-- What a comparison keeps of a trace once it is closed. Totals are over the window.
-- Needs: activities, grids, host_spans, labels, op_inputs, stacks, window_work, work, work_names. Makes: nothing.

-- name: host_costs
-- Python frames count only on threads that drive the device: a thread that sleeps in the background would
-- seem to get slower whenever the step does.
-- The built-in functions that the recorder calls are not the program's.
WITH driving AS (
    SELECT main_thread() AS thread
    UNION SELECT thread FROM work WHERE device = focus_device()
    UNION SELECT thread FROM host_spans JOIN labels USING (label_id) WHERE role = 'backward'
)
SELECT CASE WHEN role = 'module' THEN 'module' WHEN kind = 'python' THEN 'function' ELSE kind::VARCHAR END,
    CASE
        WHEN role = 'module' THEN replace(name, 'nn.Module: ', '')
        -- pybind11 names its functions' type after the compiler that built them.
        WHEN starts_with(name, '<built-in')
            THEN regexp_replace(name, '( of (pybind11_builtins\.\w+|PyCapsule) object)?( at 0x[0-9a-fA-F]+)?>$', '>')
        -- cudaMemcpyAsync, hipMemcpyAsync and cudaMemcpyAsync_v3020 are one call.
        WHEN kind = 'api' THEN regexp_replace(name, '^(cuda|hip)|_v\d+$', '', 'g')
        WHEN kind = 'range' THEN regexp_replace(name, '([\s#_:-])\d+$', '\1N')
        ELSE name
    END,
    sum(calls), sum(self_host_ns)
FROM stacks
WHERE calls > 0 AND role <> 'ours' AND kind IN ('op', 'range', 'api', 'python')
    AND (kind <> 'python' OR stack_id IN (SELECT stack_id FROM host_spans WHERE thread IN (FROM driving)))
    AND NOT (role = 'builtin' AND coalesce(parent_id IN (SELECT stack_id FROM stacks WHERE role = 'ours'), false))
GROUP BY ALL;

-- name: launched
-- The busiest device's work, with the ops and the ranges around each launch, innermost first.
WITH RECURSIVE launched AS (
    SELECT stack_id, coalesce(short_name, name) AS name, count(*) AS calls, sum(duration_ns) AS ns
    FROM activities WHERE in_window AND device = focus_device() GROUP BY ALL
),
callers AS (
    SELECT DISTINCT stack_id, stack_id::BIGINT AS caller_id, 0 AS depth FROM launched
    UNION ALL
    SELECT c.stack_id, parent_id, depth + 1 FROM callers c JOIN stacks s ON s.stack_id = caller_id
),
around AS (
    SELECT c.stack_id, list({name: name, stack: caller_id, calls: calls} ORDER BY depth) FILTER (kind = 'op') AS ops,
        list(name ORDER BY depth) FILTER (kind = 'range' AND role <> 'ours') AS ranges
    FROM callers c JOIN stacks s ON s.stack_id = caller_id GROUP BY ALL
)
SELECT name, coalesce(ops, []) AS ops, coalesce(ranges, []) AS ranges, sum(calls) AS calls, sum(ns) AS ns
FROM launched LEFT JOIN around USING (stack_id) GROUP BY ALL;

-- name: uploaded_bytes
SELECT coalesce(sum(bytes), 0) FROM window_work JOIN work_names USING (kind, name_id)
WHERE to_device AND device = focus_device();

-- name: marks_loading
SELECT EXISTS (FROM labels WHERE role = 'input');

-- name: own_functions
SELECT DISTINCT name
FROM stacks WHERE calls > 0 AND kind = 'python' AND role = 'user';

-- name: shapes
-- Only the ops of the forward pass show a batch: an optimizer's have the shapes of the weights.
SELECT DISTINCT name, shapes FROM op_inputs
WHERE regexp_matches(name, '^aten::(linear|matmul|b?mm|addmm|conv\dd|embedding|lstm|gru|scaled_dot_product_attention)$')
ORDER BY ALL LIMIT 10000;

-- name: grids
-- A kernel's grid of threads grows with its tensors, so it shows their size in a trace that has no shapes.
SELECT DISTINCT name, concat_ws(' ', grid_x, grid_y, grid_z) FROM activities JOIN grids USING (activity_id)
WHERE in_window AND device = focus_device() ORDER BY ALL LIMIT 10000;
