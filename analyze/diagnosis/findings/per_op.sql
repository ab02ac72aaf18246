-- The figures that the findings of per_op.py go by.
-- Needs: host_spans, labels, threads. Makes: nothing.

-- name: optimizer_updates
-- An optimizer step may run a closure with the whole forward and backward pass. Its update comes after that.
WITH own AS (
    SELECT label_id, start_ns, end_ns FROM host_spans JOIN threads USING (thread)
    WHERE pid = focus_pid() AND label_id IN (SELECT label_id FROM labels WHERE role IN ('optimizer', 'backward'))
),
optimizer AS (
    FROM own SEMI JOIN (FROM labels WHERE role = 'optimizer') USING (label_id)
    WHERE start_ns >= host_start() AND start_ns < host_end()
),
backward AS (SELECT end_ns FROM own SEMI JOIN (FROM labels WHERE role = 'backward') USING (label_id))
SELECT max(greatest(o.start_ns, b.end_ns)) AS start_ns, o.end_ns
FROM optimizer o ASOF LEFT JOIN backward b ON o.end_ns >= b.end_ns GROUP BY o.end_ns ORDER BY 1;
