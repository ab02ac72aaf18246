-- First calls that take far longer than later ones, whatever their name: they load, compile or tune.
-- Needs: host_spans, labels, blocked, work, copy_calls. Makes: first_calls, tuning_ops, call_causes.

-- A first call counts when it is this many times its later ones, and long enough to matter.
CREATE MACRO first_call_factor() AS 10;
CREATE MACRO first_call_ns() AS 1_000_000;
-- Ops, and calls with no later twin, vary more by themselves.
CREATE MACRO lone_first_call_ns() AS 10_000_000;

CREATE TABLE first_calls AS
WITH own_time AS NOT MATERIALIZED (
    SELECT span_id, label_id, stack_id, kind, role, start_ns,
        if(kind = 'api', end_ns - start_ns, self_ns) - coalesce(blocked_ns, 0) AS ns
    FROM host_spans JOIN labels USING (label_id) LEFT JOIN blocked USING (span_id)
    WHERE kind = 'op' AND role <> 'collective' OR kind = 'api' AND outermost_call = span_id
),
-- Twins are calls from the same place, for the same kernel or size.
suspects AS MATERIALIZED (
    SELECT *, hash(stack_id, what) AS twins FROM own_time
    LEFT JOIN (SELECT launch_id AS span_id, min(hash(name_id, bytes)) AS what FROM work GROUP BY ALL) USING (span_id)
    WHERE label_id IN (SELECT label_id FROM own_time WHERE ns >= first_call_ns())
),
firsts AS (
    FROM suspects SEMI JOIN (SELECT twins, min(start_ns) AS start_ns FROM suspects GROUP BY twins) USING (twins, start_ns)
    WHERE ns >= first_call_ns()
),
later_twins AS (
    SELECT f.span_id, quantile_disc(s.ns, 0.9) AS twin_ns
    FROM firsts f JOIN suspects s ON s.twins = f.twins AND s.span_id <> f.span_id GROUP BY ALL
),
namesakes AS (
    SELECT label_id, quantile_disc(ns, 0.5) AS namesake_ns FROM suspects ANTI JOIN firsts USING (span_id) GROUP BY ALL
)
SELECT span_id FROM firsts LEFT JOIN later_twins USING (span_id) LEFT JOIN namesakes USING (label_id)
WHERE CASE
    WHEN kind = 'op' THEN ns >= lone_first_call_ns() AND ns >= first_call_factor() * twin_ns
    WHEN twin_ns IS NOT NULL THEN ns >= first_call_factor() * twin_ns
    ELSE ns >= first_call_factor() * coalesce(namesake_ns, 0)
        AND (role = 'launch' AND namesake_ns IS NOT NULL OR ns >= lone_first_call_ns())
END;

-- cuDNN tunes a convolution by timing each algorithm, so it waits for events. Running one never does.
CREATE TABLE tuning_ops AS
SELECT span_id, stack_id, start_ns, end_ns FROM host_spans JOIN labels USING (label_id)
WHERE kind = 'op' AND like_(name, '(?i)convolution|conv[123]d')
    AND span_id IN (SELECT parent_id FROM host_spans JOIN labels USING (label_id) WHERE role = 'event_sync');

-- Calls whose cause depends on more than their name.
CREATE TABLE call_causes AS
WITH first_time AS (
    FROM first_calls
    UNION SELECT span_id FROM tuning_ops
    UNION SELECT span_id FROM host_spans WHERE parent_id IN (SELECT span_id FROM tuning_ops)
)
SELECT span_id, 'warmup' AS cause FROM first_time
UNION ALL
SELECT span_id, cause FROM copy_calls ANTI JOIN first_time USING (span_id);
