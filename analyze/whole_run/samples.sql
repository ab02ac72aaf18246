-- What a capture noted of the whole run.
-- Needs: raw_functions, raw_run, raw_run_parts, raw_source_lines, raw_stack_frames, raw_stack_samples,
-- raw_step_rows. Makes: nothing.

-- name: run
FROM raw_run;

-- name: step_rows
-- Within a group the short steps come first: in them the host gets ahead of the GPU, and in a long one it waits.
SELECT step_row, first_step // steps_per_group AS "group", first_step, r.steps, ns, profiled
FROM raw_step_rows r, raw_run ORDER BY "group", ns / r.steps, step_row;

-- name: stored_parts
FROM raw_run_parts ORDER BY part_id;

-- name: functions
SELECT function_id, name, class_name, cell FROM raw_functions ORDER BY function_id;

-- name: frames
SELECT stack_id, function_id, line, text
FROM raw_stack_frames SEMI JOIN raw_functions USING (function_id) LEFT JOIN raw_source_lines USING (function_id, line)
ORDER BY stack_id, depth;

-- name: samples
SELECT time_ns, ns, step_row, list((stack_id, threads, makes_steps, computes) ORDER BY thread, stack_id)
FROM raw_stack_samples GROUP BY time_ns, ns, step_row ORDER BY time_ns;
