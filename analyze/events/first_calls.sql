-- First calls that take far longer than later ones, whatever their name: they load, compile or tune.
-- Needs: blocked, calls, copy_calls, from_slow_places, host_spans, labels, work. Makes: tuning_ops, call_causes.

-- name: prepare
CREATE TABLE first_calls (span_id INTEGER);
CREATE TABLE tuning_ops (span_id INTEGER, start_ns BIGINT);

-- name: slow
-- A first call counts as warm-up when it takes this many times as long as the later calls.
CREATE MACRO first_call_factor() AS 10;
-- Ops, and calls with no later twin, vary more by chance, so they must also take at least this long.
CREATE MACRO lone_first_call_ns() AS 10_000_000;

INSERT INTO first_calls
-- Twins are calls from the same place, for the same kernel or size.
WITH suspects AS MATERIALIZED (
    SELECT span_id, label_id, kind, role, start_ns, own_ns - coalesce(blocked_ns, 0) AS ns, hash(stack_id, what) AS twins
    FROM from_slow_places JOIN labels USING (label_id) LEFT JOIN blocked USING (span_id)
    LEFT JOIN (
        SELECT launch_id AS span_id, min(hash(name_id, bytes)) AS what FROM work
        WHERE stack_id IN (SELECT stack_id FROM from_slow_places) GROUP BY ALL
    ) USING (span_id)
),
firsts AS (
    FROM suspects SEMI JOIN (SELECT twins, min(start_ns) AS start_ns FROM suspects GROUP BY twins) USING (twins, start_ns)
    WHERE ns >= $least_ns
),
later_twins AS (
    SELECT f.span_id, quantile_disc(s.ns, 0.9) AS twin_ns
    FROM firsts f JOIN suspects s ON s.twins = f.twins AND s.span_id <> f.span_id GROUP BY ALL
),
namesakes AS (
    SELECT label_id, quantile_disc(end_ns - start_ns - coalesce(blocked_ns, 0), 0.5) AS namesake_ns
    FROM calls SEMI JOIN firsts USING (label_id) ANTI JOIN firsts f USING (span_id) LEFT JOIN blocked USING (span_id)
    WHERE outermost GROUP BY ALL
)
SELECT span_id FROM firsts LEFT JOIN later_twins USING (span_id) LEFT JOIN namesakes USING (label_id)
WHERE CASE
    WHEN kind = 'op' THEN ns >= lone_first_call_ns() AND ns >= first_call_factor() * twin_ns
    WHEN twin_ns IS NOT NULL THEN ns >= first_call_factor() * twin_ns
    ELSE ns >= first_call_factor() * coalesce(namesake_ns, 0)
        AND (role = 'launch' AND namesake_ns IS NOT NULL OR ns >= lone_first_call_ns())
END;

-- name: tuning
-- cuDNN tunes a convolution by timing each algorithm, so it waits for events. A convolution that only runs never waits
-- for an event.
INSERT INTO tuning_ops
SELECT span_id, start_ns FROM host_spans JOIN labels USING (label_id)
WHERE kind = 'op' AND like_(name, '(?i)convolution|conv[123]d')
    AND span_id IN (SELECT parent_id FROM host_spans JOIN labels USING (label_id) WHERE role = 'event_sync');
INSERT INTO first_calls
SELECT span_id FROM tuning_ops UNION SELECT span_id FROM host_spans WHERE parent_id IN (SELECT span_id FROM tuning_ops);

-- name: causes
-- These calls have a cause that does not follow from their name alone.
CREATE TABLE call_causes AS
SELECT DISTINCT span_id, 'warmup' AS cause FROM first_calls
UNION ALL
SELECT span_id, cause FROM copy_calls ANTI JOIN first_calls USING (span_id);
