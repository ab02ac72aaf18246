-- The figures that the findings of phases.py go by.
-- Needs: host_spans, labels. Makes: nothing.

-- name: recorded_ops
-- A custom Function takes a number even with gradients off, so only torch's own ops count.
SELECT count(DISTINCT link) FROM host_spans JOIN labels USING (label_id)
WHERE kind = 'op' AND starts_with(name, 'aten::') AND link >= 0 AND start_ns BETWEEN host_start() AND host_end();
