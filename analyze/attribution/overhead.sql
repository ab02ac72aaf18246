-- Host time per call stack and per name, in the window.
-- Needs: blocked, frames, host_spans, labels, module_figures, stack_figures, threads, work. Makes: stacks, overhead,
-- ops, ranges, modules, functions, api_calls, module_types.

-- name: by_stack
-- These figures cover each stack's own calls. overhead.py then adds blocked and device time to the callers.
WITH in_window AS NOT MATERIALIZED (
    SELECT span_id, stack_id, overlap(start_ns, end_ns, host_start(), host_end()) AS ns
    FROM host_spans
    WHERE start_ns < host_end() AND (end_ns > host_start() OR start_ns = host_start())
)
SELECT stack_id, count(*) AS calls, sum(ns)::BIGINT AS ns, 0::BIGINT AS blocked_ns, 0::BIGINT AS device_ns FROM in_window GROUP BY ALL
UNION ALL
SELECT stack_id, 0, 0, sum(least(blocked_ns, ns))::BIGINT, 0 FROM in_window JOIN blocked USING (span_id) GROUP BY ALL
UNION ALL
SELECT stack_id, 0, 0, 0, sum(end_ns - start_ns)::BIGINT FROM work
WHERE launch_start_ns >= host_start() AND launch_start_ns < host_end() GROUP BY ALL;

-- name: waiting_labels
SELECT label_id FROM labels LEFT JOIN frames USING (label_id) WHERE role IN ('sleep', 'wait') OR waits;

-- name: lasting_frames
SELECT span_id FROM host_spans JOIN threads USING (thread) JOIN labels USING (label_id)
WHERE kind = 'python' AND NOT is_main AND overlap(start_ns, end_ns, host_start(), host_end()) >= 0.99 * (host_end() - host_start());

-- name: prepare
CREATE VIEW stacks AS
SELECT stack_id, nullif(parent_id, -1) AS parent_id, nullif(forward_id, -1) AS forward_id, kind, role, name,
    calls, host_ns, self_host_ns, blocked_ns, device_ns, idle_ns
FROM stack_figures JOIN labels USING (label_id);

-- A call within a call of the same name is counted, but its time is not counted twice.
CREATE TABLE overhead AS
WITH named AS (
    SELECT *, CASE WHEN role = 'module' THEN 'module' WHEN kind = 'python' THEN 'function' ELSE kind::VARCHAR END AS family,
        regexp_replace(name, ' at 0x[0-9a-fA-F]+', '') AS tidy_name
    FROM (
        FROM stack_figures JOIN labels USING (label_id) WHERE role <> 'module' AND NOT is_ours
        UNION ALL BY NAME
        FROM module_figures JOIN labels USING (label_id) WHERE role = 'module'
    ) WHERE calls > 0
    UNION ALL BY NAME
    SELECT * REPLACE (within_own_type AS recursive), 'module_type' AS family,
        regexp_replace(name, '^nn\.Module: |_\d+$', '', 'g') AS tidy_name
    FROM module_figures JOIN labels USING (label_id) WHERE role = 'module' AND calls > 0
),
callers AS (
    SELECT label_id AS caller_label_id,
        regexp_replace(name, if(role = 'module', '_\d+$', ' at 0x[0-9a-fA-F]+'), '') AS caller
    FROM labels WHERE role <> 'ours'
),
by_caller AS (
    SELECT family, tidy_name, caller, sum(calls) AS calls,
        sum(if(recursive, 0, host_ns)) AS host_ns, sum(self_host_ns) AS self_host_ns,
        sum(if(recursive, 0, blocked_ns)) AS blocked_ns, sum(if(recursive, 0, device_ns)) AS device_ns,
        sum(if(recursive, 0, idle_ns)) AS idle_ns, sum(if(recursive, 0, cpu_ns)) AS cpu_ns, sum(self_cpu_ns) AS self_cpu_ns
    FROM named LEFT JOIN callers USING (caller_label_id) GROUP BY ALL
)
SELECT family AS kind, tidy_name AS name,
    sum(COLUMNS(['calls', 'host_ns', 'self_host_ns', 'blocked_ns', 'device_ns', 'idle_ns', 'cpu_ns', 'self_cpu_ns']))::BIGINT,
    first(by_caller.caller ORDER BY host_ns + blocked_ns DESC, by_caller.caller) AS caller, count(by_caller.caller) AS callers,
    (list(by_caller.caller ORDER BY host_ns + blocked_ns DESC, by_caller.caller) FILTER (by_caller.caller IS NOT NULL))[:6] AS main_callers
FROM by_caller GROUP BY family, tidy_name ORDER BY sum(self_cpu_ns) DESC, tidy_name;

CREATE VIEW ranges AS SELECT * EXCLUDE (kind, main_callers) FROM overhead WHERE kind = 'range';
CREATE VIEW modules AS SELECT * EXCLUDE (kind, main_callers) FROM overhead WHERE kind = 'module';
CREATE VIEW module_types AS SELECT * EXCLUDE (kind, main_callers) FROM overhead WHERE kind = 'module_type';
CREATE VIEW functions AS SELECT * EXCLUDE (kind, main_callers) FROM overhead WHERE kind = 'function';
CREATE VIEW api_calls AS SELECT * EXCLUDE (kind, main_callers) FROM overhead WHERE kind = 'api';

-- If the trace has no framework ops, its ranges stand in for them, or else its API calls.
CREATE VIEW ops AS
SELECT * EXCLUDE (kind, main_callers) FROM overhead
WHERE kind = (SELECT kind FROM overhead WHERE kind IN ('op', 'range', 'api')
              ORDER BY list_position(['op', 'range', 'api'], kind) LIMIT 1);

-- name: top
SELECT * EXCLUDE (main_callers) FROM overhead WHERE kind IN ('op', 'range', 'module', 'function', 'api')
QUALIFY row_number() OVER (PARTITION BY kind ORDER BY self_cpu_ns DESC, name) <= $limit ORDER BY self_cpu_ns DESC, name;
