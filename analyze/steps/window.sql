-- Steps, and the window that the diagnosis is about.
-- Needs: frames, host_boundaries, labels, lost_work, span_counts, threads, unseen, valid_spans, work. Makes: periods,
-- the one-row table window_bounds, window_work, overlap().

-- name: exactly_named
-- A range, op or function, with or without a number.
SELECT label_id FROM labels LEFT JOIN frames USING (label_id)
WHERE $name IN (name, regexp_replace(name, '[\s#_:-]*(\d+|\bN)$', ''), function)
    AND label_id IN (SELECT label_id FROM span_counts);

-- name: names
-- What a step may be called. A frame goes by its function's name.
SELECT label_id, coalesce(function, name), kind = 'range'
FROM labels LEFT JOIN frames USING (label_id)
WHERE kind IN ('range', 'op', 'python') AND label_id IN (SELECT label_id FROM span_counts);

-- name: marks
-- A whyidle mark wins over the profiler's. With $label_ids, those are the marks.
-- Each thread's marks are a series of their own, and the longest series counts. But the marks that whyidle
-- numbered are one series: in a server, each begins on whichever thread ended the one before.
WITH wanted AS (
    SELECT label_id, starts_with(name, 'whyidle') AS preferred, starts_with(name, 'whyidle.step#') AS numbered
    FROM labels
    WHERE CASE WHEN $label_ids IS NULL THEN role = 'step' AND NOT like_(name, '^whyidle\.(unfinished|rest)')
        ELSE label_id IN (SELECT unnest($label_ids::INTEGER[])) END
),
found AS (
    SELECT if(numbered, min(thread) OVER (PARTITION BY pid, numbered), thread) AS series, start_ns, end_ns
    FROM valid_spans JOIN wanted USING (label_id) JOIN threads USING (thread)
    QUALIFY dense_rank() OVER (ORDER BY pid = focus_pid() DESC, preferred DESC) = 1
)
SELECT start_ns, end_ns FROM found
WHERE series = (SELECT series FROM found GROUP BY series ORDER BY count(*) DESC, series LIMIT 1)
QUALIFY coalesce(end_ns > max(end_ns) OVER (
    ORDER BY start_ns, end_ns DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), true)
ORDER BY start_ns;

-- name: range_names
-- Of names that differ only in their numbers, the first.
SELECT arg_min(name, (first_ns, name)) AS example FROM span_counts JOIN labels USING (label_id)
WHERE kind = 'range' AND role <> 'step' GROUP BY regexp_replace(name, '\d+', '', 'g')
ORDER BY sum(spans) > 1 DESC, max(last_ns) - min(first_ns) DESC, example LIMIT 8;

-- name: from_boundaries
-- `host_boundaries` has the host's entry into the first step, then its exit from each. A step ends when the
-- work launched by then has ended too. Work with no launch that starts before any with one came earlier.
CREATE OR REPLACE TABLE periods AS
WITH own AS (FROM work WHERE pid = focus_pid()),
issued AS (
    SELECT launch_start_ns AS host_ns, 1 AS after, NULL AS position, end_ns FROM own WHERE launch_id IS NOT NULL
    UNION ALL
    SELECT -4e18::BIGINT, 1, NULL, max(end_ns) FROM own
    WHERE start_ns < (SELECT min(start_ns) FROM own WHERE launch_id IS NOT NULL)
    UNION ALL
    SELECT launched_ns, 1, NULL, end_ns FROM unseen WHERE pid = focus_pid() AND ends_at_work
    UNION ALL
    SELECT host_ns, 0, position, host_ns FROM host_boundaries
),
ends AS (
    SELECT position, host_ns, max(end_ns) OVER (ORDER BY host_ns, after, position ROWS UNBOUNDED PRECEDING) AS end_ns
    FROM issued QUALIFY position IS NOT NULL
)
SELECT position::INTEGER AS step, lag(end_ns) OVER in_order AS start_ns, end_ns,
    lag(host_ns) OVER in_order AS host_start_ns, host_ns AS host_end_ns
FROM ends WINDOW in_order AS (ORDER BY position) QUALIFY position > 0;

-- name: single
CREATE OR REPLACE TABLE periods AS
SELECT 1 AS step, $start::BIGINT AS start_ns, $end::BIGINT AS end_ns, $host_start::BIGINT AS host_start_ns,
    $host_end::BIGINT AS host_end_ns;

-- name: periods
FROM periods ORDER BY step;

-- name: end_of_backlog
SELECT coalesce(max(end_ns), 0) FROM unseen WHERE device = focus_device() AND start_ns = launched_ns AND start_ns < 0;

-- name: lost_by_step
-- The estimated time of the kernels that each step launched and the trace lacks, and the share of its launches.
WITH launched AS (
    SELECT start_ns, ns, true AS is_lost FROM lost_work WHERE pid = focus_pid()
    UNION ALL SELECT DISTINCT launch_start_ns, 0, false FROM work WHERE pid = focus_pid() AND launch_id IS NOT NULL
)
SELECT step, sum(ns)::BIGINT AS ns, avg(is_lost::INTEGER) AS share
FROM launched l ASOF JOIN periods p ON l.start_ns >= p.host_start_ns WHERE l.start_ns < p.host_end_ns GROUP BY step;

-- name: share_launched_after
SELECT avg((coalesce(launch_start_ns, start_ns) >= $time)::INTEGER) FROM work WHERE pid = focus_pid();

-- name: bounds
-- A host that runs ahead enters the first step before the device does, so it has bounds of its own.
CREATE TABLE window_bounds AS
SELECT min(start_ns) AS window_start, max(end_ns) AS window_end, min(host_start_ns) AS host_start, max(host_end_ns) AS host_end
FROM periods;

-- name: within_bounds
CREATE MACRO overlap(a_start, a_end, b_start, b_end) AS greatest(least(a_end, b_end) - greatest(a_start, b_start), 0);

CREATE VIEW window_work AS
FROM work WHERE start_ns < window_end() AND end_ns > window_start()
    OR start_ns = end_ns AND start_ns IN (window_start(), window_end());
