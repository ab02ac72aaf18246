-- What shows the size of a batch.
-- Needs: host_spans, op_inputs, periods. Makes: nothing.

-- name: first_inputs
-- Of the ops with these stacks, the first in each step.
SELECT arg_min(name, s.start_ns), arg_min(shapes, s.start_ns)
FROM (FROM host_spans WHERE list_contains($stacks, stack_id)) s JOIN op_inputs USING (span_id)
ASOF JOIN periods p ON s.start_ns >= p.host_start_ns
WHERE s.start_ns < p.host_end_ns GROUP BY step ORDER BY step LIMIT 100;
