-- The figures that the findings of phases.py go by.
-- Needs: host_spans, labels, periods. Makes: nothing.

-- name: steps_with_gradients
-- A custom Function takes a number even with gradients off, so only torch's own ops count.
SELECT count(*) FROM (
    SELECT step FROM host_spans s JOIN labels USING (label_id) ASOF JOIN periods ON s.start_ns >= host_start_ns
    WHERE kind = 'op' AND starts_with(name, 'aten::') AND link >= 0 AND s.start_ns <= host_end()
    GROUP BY step HAVING count(DISTINCT link) > 1
);
