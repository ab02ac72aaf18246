-- The figures that the findings of phases.py go by.
-- Needs: host_spans, labels. Makes: nothing.

-- name: recorded_ops
SELECT count(DISTINCT link) FROM host_spans JOIN labels USING (label_id)
WHERE kind = 'op' AND link >= 0 AND start_ns BETWEEN host_start() AND host_end();
