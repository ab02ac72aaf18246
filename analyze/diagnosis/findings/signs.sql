-- The figures that idioms go by.
-- Needs: op_inputs, window_work, work_names. Makes: nothing.

-- name: kernels_named
SELECT activity_id, true AS is_named FROM window_work JOIN work_names USING (kind, name_id) WHERE regexp_matches(name, $pattern);

-- name: unread_rows
-- Each weight that is trained has its gradient stored by AccumulateGrad. An embedding's inputs are its table and the indices.
WITH inputs AS (
    SELECT starts_with(name, 'aten::') AS is_lookup, TRY_CAST(shapes AS DOUBLE[][]) AS dims FROM op_inputs
    WHERE name IN ('aten::embedding', 'aten::embedding_bag', 'torch::autograd::AccumulateGrad')
),
large AS (
    SELECT dims[1] AS shape FROM inputs WHERE is_lookup
    GROUP BY ALL HAVING shape[1] > $times * avg(list_product(dims[2]))
)
SELECT coalesce(sum(list_product(dims[1])) FILTER (dims[1] IN (FROM large)) / sum(list_product(dims[1])), 0)
FROM inputs WHERE NOT is_lookup;

-- name: uploads
-- Each tensor of a batch is copied to the GPU by itself.
SELECT count(*) FROM window_work JOIN work_names USING (kind, name_id) WHERE to_device AND device = focus_device();
