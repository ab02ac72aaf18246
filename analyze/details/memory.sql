-- The memory in tensors after each allocation and each free.
-- Needs: raw_memory, spans, trace_bounds. Makes: memory_levels.

-- name: any
SELECT EXISTS (FROM raw_memory);

-- name: prepare
-- torch counts the CPU's total from the start of the recording, and before 1.10 it gives no total at all.
CREATE OR REPLACE TEMP TABLE memory_levels AS
WITH own AS (
    SELECT m.* REPLACE ((time_ns::HUGEINT - origin_ns)::BIGINT AS time_ns), m.rowid AS position FROM raw_memory m, trace_bounds
    WHERE time_ns::HUGEINT - origin_ns BETWEEN 0 AND length_ns AND device IN ($device, -1)
    QUALIFY device = max(device) OVER ()
),
one_process AS (FROM own WHERE pid = (SELECT pid FROM own GROUP BY pid ORDER BY pid = focus_pid() DESC, count(*) DESC, pid LIMIT 1)),
summed AS (
    SELECT *, sum(bytes) OVER (ORDER BY time_ns, position) AS grown,
        device >= 0 AND bool_and(coalesce(total_bytes BETWEEN greatest(bytes, 0) AND 1e15, false)) OVER () AS is_total
    FROM one_process
)
SELECT device, pid, tid, time_ns, position, bytes, is_total,
    if(is_total, total_bytes, grown - least(min(grown) OVER (), 0))::BIGINT AS level
FROM summed;

-- name: slices
-- Each slice's level before its first change, at its highest, and after its last.
SELECT time_ns // $width, greatest(first(level - bytes ORDER BY time_ns, position), 0), max(level), last(level ORDER BY time_ns, position)
FROM memory_levels GROUP BY 1;

-- name: peak
WITH peak AS (FROM memory_levels WHERE level > 0 ORDER BY level DESC, time_ns LIMIT 1),
around AS (
    SELECT s.* FROM spans s JOIN peak p ON s.pid = p.pid AND s.tid = p.tid AND p.time_ns BETWEEN s.start_ns AND s.end_ns
)
SELECT device, is_total, time_ns AS peak_ns,
    (SELECT first(name ORDER BY start_ns, end_ns DESC) FROM around WHERE kind = 'op') AS peak_op,
    (SELECT first(name ORDER BY start_ns DESC, end_ns) FROM around WHERE role IN ('module', 'user')) AS peak_caller
FROM peak;
