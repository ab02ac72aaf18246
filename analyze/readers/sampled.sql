-- For a program in which no profiler ran, some samples of the thread that makes the steps stand in for a trace.
-- Needs: raw_functions, raw_names, raw_run, raw_spans, raw_stack_frames, raw_stack_samples, raw_step_rows. Makes: rows
-- of raw_spans and raw_names.

-- name: spans
-- The steps are the rows from $first to $last. With no steps, all samples count but those of imports; of a whole
-- run, which begins with start-up, only the last ones.
CREATE TEMP TABLE sampled AS
WITH steps AS (
    SELECT step_row, first_step_ns + sum(ns) OVER (ORDER BY step_row) AS end_ns, end_ns - ns AS start_ns
    FROM raw_step_rows, raw_run QUALIFY step_row BETWEEN $first AND $last
),
samples AS (
    SELECT stack_id, time_ns AS end_ns, greatest(time_ns - ns, lag(time_ns) OVER (ORDER BY time_ns)) AS start_ns,
        row_number() OVER (ORDER BY time_ns) AS turn
    FROM raw_stack_samples WHERE makes_steps AND stack_id NOT IN (
        SELECT stack_id FROM raw_stack_frames JOIN raw_functions USING (function_id) WHERE starts_with(name, '<frozen importlib'))
    QUALIFY coalesce(start_ns < (SELECT max(end_ns) FROM steps), turn > count(*) OVER () - 400 OR NOT EXISTS (FROM raw_run))
),
calls AS (
    SELECT *, list(function_id) OVER (PARTITION BY turn ORDER BY depth) AS path FROM samples JOIN raw_stack_frames USING (stack_id)
)
-- A call lasts while one sample after another has it. Its serial number tells it from its caller.
SELECT 'python' AS kind, name, min(start_ns) AS start_ns, max(end_ns) AS end_ns, depth AS serial
FROM (SELECT *, turn - row_number() OVER (PARTITION BY path ORDER BY turn) AS stretch FROM calls)
JOIN raw_functions USING (function_id) GROUP BY name, depth, path, stretch
UNION ALL SELECT 'range', 'whyidle.step#' || step_row, start_ns, end_ns, 0 FROM steps;

INSERT INTO raw_names SELECT DISTINCT hash(name), name FROM sampled;
INSERT INTO raw_spans BY NAME SELECT * EXCLUDE (name), hash(name) AS name_id, 1 AS pid, 1 AS tid FROM sampled;
