-- Where the trace begins and ends. The profiler's own start and stop are no part of it.
-- Needs: labels, span_counts, valid_activities. Makes: stretches, trace_bounds, the one-row table origin.

-- name: prepare
-- A stretch runs from the first to the last span of one label on one thread. One more stretch covers all device work.
-- Python frames, OS calls and the profiler's own work are minor: they count only if they are all that there is.
CREATE TABLE stretches AS
SELECT pid, tid, label_id, kind, role, first_ns, last_ns, kind IN ('python', 'os', 'overhead') OR role = 'profiler' AS minor
FROM span_counts JOIN labels USING (label_id)
UNION ALL BY NAME
SELECT 'work' AS role, min(start_ns) AS first_ns, max(end_ns) AS last_ns, false AS minor
FROM valid_activities HAVING count(*) > 0;

CREATE TABLE trace_bounds AS
SELECT min(first_ns) AS origin_ns, max(last_ns)::HUGEINT - min(first_ns) AS length_ns
FROM (FROM stretches QUALIFY minor = min(minor) OVER ());
CREATE VIEW origin AS SELECT origin_ns FROM trace_bounds;

-- name: has_profiler_calls
SELECT count(*) > 0 FROM stretches, trace_bounds
WHERE kind = 'python' AND role = 'profiler' AND last_ns > origin_ns AND first_ns < origin_ns + length_ns;

-- name: without_profiler_calls
-- If the tracer misses the return of a profiler call, that frame stays open around the whole program. Such a frame does
-- not count as the profiler's start or stop.
CREATE TABLE profiler_calls AS
SELECT label_id, first_ns, last_ns, first_ns::HUGEINT - origin_ns AS before_ns, origin_ns + length_ns - last_ns AS after_ns,
    before_ns <= 0 AND after_ns <= 0 OR coalesce(first_launch_ns BETWEEN first_ns AND last_ns, false) AS is_left_open
FROM stretches
LEFT JOIN (SELECT pid, tid, min(first_ns) AS first_launch_ns FROM stretches WHERE role = 'launch' GROUP BY ALL) USING (pid, tid)
CROSS JOIN trace_bounds
WHERE kind = 'python' AND role = 'profiler';
UPDATE labels SET role = 'ours' WHERE label_id IN (SELECT label_id FROM profiler_calls WHERE is_left_open);

-- The program begins when the profiler's start call returns, and ends when its stop call begins. A start counts only if
-- it precedes all device work, and a stop only if it follows that work.
-- The host's spans are cut to that, except step marks, which torch opens and closes within those calls.
CREATE OR REPLACE TABLE trace_bounds AS
WITH program AS (
    SELECT max(c.last_ns) FILTER (before_ns < after_ns AND coalesce(c.first_ns <= w.first_ns, true)) AS begins_ns,
        min(c.first_ns) FILTER (before_ns >= after_ns AND coalesce(c.last_ns >= w.last_ns, true)) AS ends_ns
    FROM profiler_calls c LEFT JOIN stretches w ON w.role = 'work' WHERE NOT is_left_open
),
cut AS (
    SELECT if(role IN ('work', 'step'), first_ns, greatest(first_ns, begins_ns)) AS from_ns,
        if(role IN ('work', 'step'), last_ns, least(last_ns, ends_ns)) AS to_ns
    FROM stretches, program WHERE from_ns <= to_ns QUALIFY minor = min(minor) OVER ()
)
SELECT min(from_ns) AS origin_ns, max(to_ns)::HUGEINT - min(from_ns) AS length_ns FROM cut;

-- name: length
SELECT length_ns FROM trace_bounds;
