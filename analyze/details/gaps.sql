-- The gaps of $device between $start and $end, by length and one by one.
-- Needs: activities, gaps, idle_causes. Makes: window_gaps().

-- name: prepare
-- The window's idle start and end are gaps too.
CREATE OR REPLACE TEMP MACRO window_gaps(gpu, from_ns, to_ns) AS TABLE
WITH edges AS (SELECT min(start_ns) AS first_ns, max(end_ns) AS last_ns FROM activities WHERE device = gpu),
cut (start_ns, end_ns) AS (
    SELECT greatest(start_ns, from_ns), least(end_ns, to_ns) FROM gaps WHERE device = gpu
    UNION ALL SELECT from_ns, least(first_ns, to_ns) FROM edges
    UNION ALL SELECT greatest(last_ns, from_ns), to_ns FROM edges
)
SELECT start_ns, end_ns, end_ns - start_ns AS ns FROM cut WHERE ns > 0;

-- name: lengths
-- Bin n holds lengths from 10^(n/3) ns.
SELECT floor(3 * log10(greatest(ns, 100)))::INTEGER AS bin, count(*) AS gaps, sum(ns) AS idle_ns, max(ns) AS longest_ns
FROM window_gaps($device, $start, $end) GROUP BY ALL ORDER BY bin;

-- name: longest
-- Each with the cause that holds most of it. One that is the profiler's own work is no gap of the program's.
WITH longest AS (FROM window_gaps($device, $start, $end) ORDER BY ns DESC, start_ns LIMIT 20 * $limit),
by_cause AS (
    SELECT g.start_ns, g.ns, cause::VARCHAR AS cause, sum(overlap(g.start_ns, g.end_ns, c.start_ns, c.end_ns)) AS cause_ns
    FROM longest g JOIN idle_causes c ON c.start_ns < g.end_ns AND c.end_ns > g.start_ns
    WHERE device = $device GROUP BY ALL
)
FROM (SELECT start_ns, ns AS duration_ns, first(cause ORDER BY cause_ns DESC, cause) AS cause FROM by_cause GROUP BY ALL)
WHERE cause <> 'profiler' ORDER BY duration_ns DESC, start_ns LIMIT $limit;
