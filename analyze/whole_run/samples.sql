-- What a capture noted of the whole run.
-- Needs: raw_functions, raw_helper_cores, raw_phases, raw_readings, raw_run, raw_run_parts, raw_source_lines,
-- raw_stack_frames, raw_stack_samples, raw_step_rows. Makes: nothing.

-- name: run
FROM raw_run;

-- name: step_rows
-- Within a group the short steps come first: in them the host gets ahead of the GPU, and in a long one it waits.
SELECT step_row, first_step // steps_per_group AS "group", first_step, r.steps, ns, profiled
FROM raw_step_rows r, raw_run ORDER BY "group", ns / r.steps, step_row;

-- name: stored_parts
FROM raw_run_parts ORDER BY part_id;

-- name: functions
SELECT function_id, name, class_name, cell, uses FROM raw_functions ORDER BY function_id;

-- name: frames
SELECT stack_id, function_id, line, text
FROM raw_stack_frames SEMI JOIN raw_functions USING (function_id) LEFT JOIN raw_source_lines USING (function_id, line)
ORDER BY stack_id, depth;

-- name: samples
-- Each process samples by itself. A helper's sample joins those of the main process that fall in its time.
WITH moments AS (SELECT DISTINCT time_ns, ns, step_row, clock_ns FROM raw_stack_samples WHERE process = 0),
stretches AS (
    SELECT process, clock_ns, greatest(clock_ns - 2 * ns, lag(clock_ns) OVER (PARTITION BY process ORDER BY clock_ns)) AS since_ns
    FROM (SELECT DISTINCT process, clock_ns, ns FROM raw_stack_samples WHERE process > 0)
),
states AS (
    FROM raw_stack_samples WHERE process = 0
    UNION ALL
    SELECT h.* REPLACE (m.time_ns AS time_ns, m.ns AS ns, m.step_row AS step_row)
    FROM moments m JOIN stretches s ON m.clock_ns > s.since_ns AND m.clock_ns <= s.clock_ns
    JOIN raw_stack_samples h ON h.process = s.process AND h.clock_ns = s.clock_ns
)
SELECT time_ns, ns, step_row,
    list((stack_id, threads, makes_steps, computes, cpu_percent, process, coalesce(clock_ns, time_ns))
        ORDER BY process, thread, stack_id)
FROM states GROUP BY time_ns, ns, step_row ORDER BY time_ns;

-- name: readings
FROM raw_readings ORDER BY time_ns;

-- name: phases
SELECT stack_id, true_step_ns, trace FROM raw_phases;

-- name: helper_cores
SELECT process, list(core) FROM raw_helper_cores GROUP BY process;
