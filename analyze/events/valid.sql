-- The valid events, on a clock that starts at the first of them.
-- Needs: label_of, labels, raw_activities, raw_facts, raw_spans, raw_threads, raw_warnings. Makes: notices,
-- span_counts, threads, valid_activities, valid_spans, driver_delay_ns(), time_and_id(), id_in().

-- name: prepare
CREATE MACRO is_valid(start_ns, end_ns) AS
    coalesce(end_ns >= start_ns AND start_ns > -4e18::BIGINT AND end_ns < 4e18::BIGINT, false);

-- A healthy driver starts work 2 to 20 us after the launch returns. A longer delay is not the driver's.
CREATE MACRO driver_delay_ns() AS 100_000;

-- One number that holds a time and an id, and sorts by both. One min or max takes less time than two.
CREATE MACRO time_and_id(ns, id) AS ns::HUGEINT * 4294967296 + id;
CREATE MACRO id_in(time_and_id) AS (time_and_id & 4294967295)::INTEGER;

CREATE VIEW valid_activities AS FROM raw_activities WHERE is_valid(start_ns, end_ns);

CREATE TABLE notices AS
FROM raw_warnings
UNION ALL
SELECT 'invalid_events',
    format('{:,} {} event(s) with no usable time or a negative duration were left out.', count(*), side)
FROM (SELECT 'host' AS side, start_ns, end_ns FROM raw_spans
      UNION ALL SELECT 'device', start_ns, end_ns FROM raw_activities)
WHERE NOT is_valid(start_ns, end_ns) GROUP BY side;

CREATE TABLE span_counts AS
SELECT pid, tid, label_id, count(*) AS spans, min(start_ns) AS first_ns, max(end_ns) AS last_ns
FROM raw_spans JOIN label_of USING (kind, name_id) WHERE is_valid(start_ns, end_ns) GROUP BY ALL;

-- A process's main thread marks its steps; else it launches work and is not autograd's.
CREATE TABLE threads AS
SELECT (row_number() OVER (ORDER BY pid, tid) - 1)::INTEGER AS thread, pid, tid, name, weight,
    row_number() OVER (
        PARTITION BY pid
        ORDER BY marks_steps DESC, is_autograd AND tid <> pid, has_frames AND weight > 0 DESC, launches DESC, weight > 0 DESC, tid = pid DESC,
            weight DESC, spans DESC, tid
    ) = 1 AS is_main
FROM (
    SELECT pid, tid, sum(spans) AS spans, bool_or(role = 'step') AS marks_steps,
        bool_or(role = 'launch') AS launches, bool_or(kind = 'python') AS has_frames,
        bool_or(role = 'backward') AND NOT bool_or(role IN ('optimizer', 'input')) AS is_autograd,
        coalesce(sum(spans) FILTER (kind IN ('op', 'range', 'api')), 0)::BIGINT AS weight
    FROM span_counts JOIN labels USING (label_id) WHERE pid IS NOT NULL AND tid IS NOT NULL GROUP BY ALL
) LEFT JOIN (SELECT pid, tid, min(name) AS name FROM raw_threads GROUP BY ALL) USING (pid, tid);

-- name: valid_spans
-- Spans that name no thread are the profiler's, and hold up the main one.
CREATE VIEW valid_spans AS
SELECT coalesce(thread, (SELECT first(thread ORDER BY weight DESC, thread) FROM threads WHERE is_main)) AS thread,
    label_id, start_ns - origin_ns() AS start_ns, end_ns - origin_ns() AS end_ns,
    correlation, sequence, serial, raw_spans.rowid AS row_id
FROM raw_spans JOIN label_of USING (kind, name_id) LEFT JOIN threads USING (pid, tid)
WHERE is_valid(start_ns, end_ns) AND EXISTS (FROM threads);

-- name: labels
SELECT regexp_replace(name, ' at 0x[0-9a-fA-F]+', '') AS name, kind::VARCHAR AS kind, role FROM labels ORDER BY label_id;

-- name: threads
SELECT thread, pid, tid, name, is_main FROM threads ORDER BY thread;

-- name: rows
SELECT coalesce(max(rowid) + 1, 0) FROM raw_spans;

-- name: spans
-- Step marks begin and end in the middle of other calls, so they are no part of a call stack.
SELECT thread, label_id, start_ns, end_ns, coalesce(CASE WHEN kind = 'api' THEN correlation ELSE sequence END, -1) AS link,
    coalesce(serial, 9e18::BIGINT) AS serial
FROM valid_spans JOIN labels USING (label_id)
WHERE role <> 'step' AND row_id >= $first AND row_id < $last;

-- name: facts
SELECT key, value FROM raw_facts ORDER BY rowid;

-- name: notices
SELECT DISTINCT code, message FROM notices ORDER BY ALL;
