-- The remaining tables for users to query. docs/sql.md describes them all.
-- Needs: host_spans, labels, periods, step_parts, threads, work. Makes: spans, steps.

CREATE VIEW spans AS
SELECT span_id, nullif(parent_id, -1) AS parent_id, pid, tid, kind, role, l.name, start_ns, end_ns,
    end_ns - start_ns AS duration_ns, stack_id, CASE WHEN kind = 'api' THEN nullif(link, -1)::BIGINT END AS correlation
FROM host_spans JOIN labels l USING (label_id) JOIN threads USING (thread);

-- With no steps, the window is the only row. With no GPU, the device is -1.
CREATE VIEW steps AS
SELECT coalesce(device, -1) AS device, step, start_ns, end_ns, end_ns - start_ns AS duration_ns, host_start_ns, host_end_ns,
    coalesce(b.busy_ns, 0) AS busy_ns, duration_ns - coalesce(b.busy_ns, 0) AS idle_ns
FROM periods LEFT JOIN (SELECT DISTINCT device FROM work) ON true
LEFT JOIN (SELECT device, step, sum(ns)::BIGINT AS busy_ns FROM step_parts WHERE part IN ('compute', 'copy', 'collective') GROUP BY ALL) b
    USING (device, step);
