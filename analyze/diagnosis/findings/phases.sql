-- The figures that the findings of phases.py go by.
-- Needs: raw_spans. Makes: nothing.

-- name: recorded_ops
SELECT count(DISTINCT sequence) FROM raw_spans WHERE kind = 'op' AND sequence >= 0;
