-- What shows that traces are ranks of one job, and which rank is late.
-- Needs: functions, host_spans, idle_causes, labels, periods, ranges, trace_bounds, work. Makes: collective_spans.

-- name: recorded
-- On the trace's own clock, which the ranks of one torch job share.
SELECT origin_ns, (origin_ns + length_ns)::BIGINT FROM trace_bounds;

-- name: prepare
-- A collective runs until the last rank has joined it, so all of its time counts, even behind other work.
-- Backends that use no device record theirs on a host thread.
CREATE OR REPLACE TEMP TABLE collective_spans AS
WITH on_device AS (
    SELECT start_ns, end_ns FROM work WHERE class = 'collective' AND device = focus_device()
)
FROM on_device
UNION ALL
SELECT start_ns, end_ns FROM host_spans JOIN labels USING (label_id)
WHERE regexp_matches(name, '^(gloo|mpi|ucc):') AND NOT EXISTS (FROM on_device);

-- name: collectives
-- Those that run side by side, as the buckets of a gradient do, wait for the same rank. That time counts once.
WITH once AS (
    SELECT start_ns, greatest(end_ns - greatest(start_ns, max(end_ns) OVER earlier), 0) AS ns FROM collective_spans
    WINDOW earlier AS (ORDER BY start_ns, end_ns ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
)
SELECT count(c.start_ns) AS calls, coalesce(sum(c.ns), 0) AS ns
FROM periods p LEFT JOIN once c ON c.start_ns >= p.start_ns AND c.start_ns < p.end_ns
GROUP BY step ORDER BY step;

-- name: last_steps
SELECT start_ns, end_ns FROM periods ORDER BY step DESC LIMIT $limit;

-- name: collectives_between
FROM collective_spans WHERE start_ns >= $start AND start_ns < $end ORDER BY ALL;

-- name: causes
-- Each slice that is mostly idle, with its largest cause.
WITH idle AS (
    SELECT cause, greatest(start_ns, $start) - $start AS since_ns, least(end_ns, $end) - $start AS until_ns FROM idle_causes
    WHERE device = coalesce(focus_device(), -1) AND start_ns < $end AND end_ns > $start
),
by_cause AS (
    SELECT slice, cause::VARCHAR AS cause, sum(overlap(since_ns, until_ns, slice * $width, (slice + 1) * $width)) AS ns
    FROM (SELECT *, unnest(generate_series(since_ns // $width, (until_ns - 1) // $width)) AS slice FROM idle) GROUP BY ALL
)
SELECT slice, first(cause ORDER BY ns DESC, cause) FROM by_cause GROUP BY slice HAVING 2 * sum(ns) >= $width ORDER BY slice;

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
