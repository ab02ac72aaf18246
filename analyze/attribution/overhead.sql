-- Host time per call stack and per name, in the window.
-- Needs: host_spans, labels, blocked, work, window_bounds; stack_figures and module_figures, for prepare.
-- Makes: stacks, overhead, ops, ranges, modules, functions, api_calls.

-- name: by_stack
-- Figures of a stack's own calls. Blocked and device time are then added to their callers.
WITH in_window AS NOT MATERIALIZED (
    SELECT span_id, stack_id, end_ns - start_ns AS whole_ns,
        overlap(start_ns, end_ns, host_start(), host_end()) AS ns
    FROM host_spans
    WHERE start_ns < host_end() AND (end_ns > host_start() OR start_ns = host_start())
)
SELECT stack_id, count(*) AS calls, sum(ns)::BIGINT AS ns, 0::BIGINT AS blocked_ns, 0::BIGINT AS device_ns FROM in_window GROUP BY ALL
UNION ALL
SELECT stack_id, 0, 0, sum(least(blocked_ns, ns))::BIGINT, 0 FROM in_window JOIN blocked USING (span_id) GROUP BY ALL
UNION ALL
SELECT stack_id, 0, 0, 0, sum(end_ns - start_ns)::BIGINT FROM work
WHERE launch_start_ns >= host_start() AND launch_start_ns < host_end() GROUP BY ALL;

-- name: prepare
CREATE VIEW stacks AS
SELECT stack_id, nullif(parent_id, -1) AS parent_id, nullif(forward_id, -1) AS forward_id, kind, role, name,
    calls, host_ns, self_host_ns, blocked_ns, device_ns, idle_ns
FROM stack_figures JOIN labels USING (label_id);

-- A call within a call of the same name is counted, but its time is not counted twice.
CREATE TABLE overhead AS
SELECT
    CASE WHEN role = 'module' THEN 'module' WHEN kind = 'python' THEN 'function' ELSE kind::VARCHAR END AS kind,
    name, sum(calls)::BIGINT AS calls,
    sum(if(recursive, 0, host_ns))::BIGINT AS host_ns, sum(self_host_ns)::BIGINT AS self_host_ns,
    sum(if(recursive, 0, blocked_ns))::BIGINT AS blocked_ns, sum(if(recursive, 0, device_ns))::BIGINT AS device_ns,
    sum(if(recursive, 0, idle_ns))::BIGINT AS idle_ns
FROM (
    SELECT * REPLACE (regexp_replace(name, ' at 0x[0-9a-fA-F]+', '') AS name) FROM (
        FROM stack_figures JOIN labels USING (label_id) WHERE role <> 'module' AND NOT is_ours
        UNION ALL BY NAME
        FROM module_figures JOIN labels USING (label_id) WHERE role = 'module'
    )
)
GROUP BY ALL HAVING sum(calls) > 0 ORDER BY self_host_ns DESC, name;

CREATE VIEW ranges AS SELECT * EXCLUDE (kind) FROM overhead WHERE kind = 'range';
CREATE VIEW modules AS SELECT * EXCLUDE (kind) FROM overhead WHERE kind = 'module';
CREATE VIEW functions AS SELECT * EXCLUDE (kind) FROM overhead WHERE kind = 'function';
CREATE VIEW api_calls AS SELECT * EXCLUDE (kind) FROM overhead WHERE kind = 'api';

-- The framework's ops; lacking those, ranges; lacking those, API calls.
CREATE VIEW ops AS
SELECT * EXCLUDE (kind) FROM overhead
WHERE kind = (SELECT kind FROM overhead WHERE kind IN ('op', 'range', 'api')
              ORDER BY list_position(['op', 'range', 'api'], kind) LIMIT 1);

-- name: top
FROM query_table($table) ORDER BY self_host_ns DESC, name LIMIT $limit;
