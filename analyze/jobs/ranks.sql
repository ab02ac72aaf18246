-- What shows that traces are ranks of one job, and which rank is late.
-- Needs: functions, host_spans, labels, periods, ranges, trace_bounds, work. Makes: nothing.

-- name: recorded
-- On the trace's own clock, which the ranks of one torch job share.
SELECT origin_ns, (origin_ns + length_ns)::BIGINT FROM trace_bounds;

-- name: collectives
-- A collective runs until the last rank has joined it, so all of its time counts, even behind other work.
-- Backends that use no device record theirs on a host thread.
WITH on_device AS (
    SELECT start_ns, end_ns FROM work WHERE class = 'collective' AND device = focus_device()
),
collectives AS (
    FROM on_device
    UNION ALL
    SELECT start_ns, end_ns FROM host_spans JOIN labels USING (label_id)
    WHERE regexp_matches(name, '^(gloo|mpi|ucc):') AND NOT EXISTS (FROM on_device)
)
SELECT count(c.start_ns) AS calls, coalesce(sum(c.end_ns - c.start_ns), 0) AS ns
FROM periods p LEFT JOIN collectives c ON c.start_ns >= p.start_ns AND c.start_ns < p.end_ns
GROUP BY step ORDER BY step;

-- name: costs
-- The user's own functions; in a trace with none, its ranges. A late rank spends longer in one of them.
WITH functions_of_the_user AS (
    SELECT name, host_ns FROM functions
    WHERE name IN (SELECT name FROM labels WHERE role = 'user') AND NOT ends_with(name, '>')
)
FROM (
    FROM functions_of_the_user
    UNION ALL
    SELECT name, host_ns FROM ranges
    WHERE name IN (SELECT name FROM labels WHERE role = 'plain') AND NOT EXISTS (FROM functions_of_the_user)
)
ORDER BY host_ns DESC, name LIMIT 200;
