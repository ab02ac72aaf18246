-- The events of torch.profiler, a piece of the file at a time.
-- Needs: raw_activities, raw_collectives, raw_device_properties, raw_devices, raw_facts, raw_inputs, raw_kernel_grids,
-- raw_memory, raw_names, raw_op_inputs, raw_spans, raw_syncs, raw_threads. Makes: rows of the raw_* tables.

-- name: prepare
-- `position` orders the events as the file does. `row_pid` is the pid under which a device's events are drawn, and
-- belongs to no real process.
CREATE TABLE chrome.activities AS SELECT *, 0::BIGINT AS row_pid, 0::BIGINT AS position FROM raw_activities;
CREATE TABLE chrome.pids (pid BIGINT, label VARCHAR, has_calls BOOLEAN, first_position BIGINT, last_position BIGINT);
CREATE TABLE chrome.copy_directions (pid BIGINT, correlation BIGINT, to_host BOOLEAN, bytes BIGINT);
CREATE TABLE chrome.others (
    ph VARCHAR, category VARCHAR, name VARCHAR, pid BIGINT, tid BIGINT, start_ns BIGINT, end_ns BIGINT
);

-- name: piece
CREATE OR REPLACE TEMP TABLE piece AS
SELECT
    ph,
    CASE WHEN ph <> 'X' THEN coalesce(cat, name) ELSE coalesce(cat, pid::VARCHAR) END AS category,
    CASE WHEN ph = 'X' THEN
        CASE category
            WHEN 'cpu_op' THEN 'op'::span_kind WHEN 'python_function' THEN 'python'::span_kind
            WHEN 'cuda_runtime' THEN 'api'::span_kind WHEN 'cuda_driver' THEN 'api'::span_kind
            WHEN 'user_annotation' THEN 'range'::span_kind WHEN 'overhead' THEN 'overhead'::span_kind
            WHEN 'Operator' THEN 'op'::span_kind WHEN 'Runtime' THEN 'api'::span_kind   -- until torch 1.9
            WHEN 'os_runtime' THEN 'os'::span_kind                                      -- our own Perfetto export
            WHEN 'CPU functions' THEN 'op'::span_kind                                   -- the autograd profiler has no `cat`
        END
    END AS span,
    CASE WHEN ph = 'X' AND span IS NULL THEN
        CASE cat
            WHEN 'kernel' THEN if(args."whole graph", 'graph', 'kernel')
            WHEN 'gpu_memcpy' THEN 'memcpy' WHEN 'gpu_memset' THEN 'memset'
            WHEN 'Kernel' THEN 'kernel' WHEN 'Memcpy' THEN 'memcpy' WHEN 'Memset' THEN 'memset'
        END::activity_kind
    END AS activity,
    coalesce(CASE WHEN ph = 'M' THEN args.name END, name, '(unnamed)') AS name,
    pid IS NULL OR tid IS NULL AS lacks_ids,
    CASE WHEN TRY_CAST(pid AS BIGINT) IS NULL THEN pid::VARCHAR END AS pid_label,
    chrome.numeric_id(pid) AS pid,
    chrome.numeric_id(tid) AS tid,
    chrome.start_in_ns(ts) AS start_ns,
    start_ns + chrome.duration_in_ns(dur) AS end_ns,
    args.correlation, args.device, args.stream, args.bytes, args.kind AS copy_kind,
    args.wait_on_stream AS record_stream, args.wait_on_cuda_event_record_corr_id AS record_correlation,
    args."Sequence number" AS sequence,
    coalesce(args."Python id", args."External id") AS serial,
    args."Call stack" AS call_stack,
    args."Input Dims" AS shapes, args."Input type" AS types, args."Concrete Inputs" AS scalars,
    args.grid, args.block, args."est. achieved occupancy %" AS occupancy_percent,
    args."Collective name" AS collective, args."In msg nelems" AS elements_in, args."Out msg nelems" AS elements_out,
    args.dtype, args."Process Group Name" AS group_name, args."Group size" AS group_size
FROM read_json($file, format = 'array', records = true, ignore_errors = true, maximum_object_size = $size,
    hive_partitioning = false, columns = {
        ph: 'VARCHAR', cat: 'VARCHAR', name: 'VARCHAR', pid: $id, tid: $id, ts: $time, dur: 'DOUBLE',
        args: 'STRUCT(correlation BIGINT, device INTEGER, stream BIGINT, bytes BIGINT, name VARCHAR, kind INTEGER,
            wait_on_stream BIGINT, wait_on_cuda_event_record_corr_id BIGINT,
            "Sequence number" BIGINT, "External id" BIGINT, "Python id" BIGINT, "Call stack" VARCHAR,
            "whole graph" BOOLEAN, "Input Dims" VARCHAR, "Input type" VARCHAR, "Concrete Inputs" VARCHAR,
            grid INTEGER[], block INTEGER[], "est. achieved occupancy %" FLOAT, "Collective name" VARCHAR,
            "In msg nelems" BIGINT, "Out msg nelems" BIGINT, dtype VARCHAR, "Process Group Name" VARCHAR,
            "Group size" INTEGER)'
    })
-- Flow arrows repeat what correlation ids say; instants and counters take no time.
WHERE CASE WHEN ph = 'X' OR name = '[memory]' THEN true WHEN ph IS NULL THEN ts IS NOT NULL ELSE NOT list_contains(['f', 's', 't', 'i', 'I', 'C'], ph) END;

-- name: contents
-- This says which of the statements below have rows to work on. The general types are needed from 2^43 microseconds on,
-- where a double no longer resolves a nanosecond.
SELECT
    bool_or(ph = 'X' AND category IS DISTINCT FROM 'Trace' AND (lacks_ids OR abs(start_ns) >= 1000 * (1::BIGINT << 43)))
        AS needs_general_types,
    bool_or(ph = 'B' OR ph = 'E') AS pairs,
    count(span) > 0 AS spans, count(activity) > 0 AS activities, bool_or(span IS NULL AND activity IS NULL) AS others,
    count(call_stack) > 0 AS call_stacks, count(shapes) > 0 AS inputs, count(grid) > 0 AS grids,
    count(collective) > 0 AS collectives, count(copy_kind) > 0 AS copy_directions, bool_or(category = 'cuda_sync') AS syncs,
    bool_or(name = '[memory]') AS memory
FROM piece;

-- name: every_piece
INSERT INTO raw_names SELECT hash(name), name FROM (SELECT DISTINCT name FROM piece WHERE ph = 'X');
INSERT INTO chrome.pids
SELECT pid, any_value(pid_label), bool_or(span = 'api'), $position + min(rowid), $position + max(rowid)
FROM piece WHERE span IS NOT NULL OR activity IS NOT NULL GROUP BY pid;

-- Kineto writes time 0 when it does not know the time.
INSERT INTO chrome.activities
SELECT activity, hash(name), NULL, coalesce(device, CASE WHEN pid_label IS NULL THEN TRY_CAST(pid AS INTEGER) END, 0),
    coalesce(stream, tid), nullif(start_ns, 0), end_ns, correlation, bytes, pid, $position + rowid
FROM piece WHERE activity IS NOT NULL;

-- name: spans
INSERT INTO raw_spans
SELECT span, hash(name),
    CASE WHEN span <> 'overhead' OR pid > 0 THEN pid END, CASE WHEN span <> 'overhead' OR pid > 0 THEN tid END,
    start_ns, end_ns, correlation, sequence, serial
FROM piece WHERE span IS NOT NULL;

-- name: others
INSERT INTO chrome.others
SELECT ph, category, name, pid, tid, NULL, NULL FROM piece
WHERE span IS NULL AND activity IS NULL AND coalesce(ph, '') NOT IN ('B', 'E') AND name <> '[memory]'
    -- These sit on GPU rows or span the recording, and are not work.
    AND coalesce(category, '') NOT IN
        ('gpu_user_annotation', 'cuda_sync', 'cuda_event', 'cuda_profiler_range', 'Trace', 'whyidle_idle');

-- name: call_stacks
INSERT INTO chrome.others
SELECT 'stack', NULL, call_stack, pid, tid, start_ns, end_ns FROM piece
-- Only ops count. The stack of a step mark or a range shows where it was opened, and not where its ops were called.
WHERE call_stack <> '' AND span = 'op' AND regexp_matches(name, '^(\w+::|enumerate\(|Optimizer\.)');

-- name: inputs
INSERT INTO raw_op_inputs BY NAME
SELECT hash(name) AS name_id, pid, tid, start_ns, hash(shapes, types, scalars) AS inputs_id
FROM piece WHERE span IS NOT NULL AND shapes <> '[]';
INSERT INTO raw_inputs BY NAME
SELECT hash(shapes, types, scalars) AS inputs_id, *
FROM (SELECT DISTINCT shapes, types, scalars FROM piece WHERE span IS NOT NULL AND shapes <> '[]');

-- name: grids
INSERT INTO raw_kernel_grids BY NAME
SELECT coalesce(stream, tid) AS stream, start_ns, correlation, grid[1] AS grid_x, grid[2] AS grid_y, grid[3] AS grid_z,
    block[1] AS block_x, block[2] AS block_y, block[3] AS block_z, occupancy_percent
FROM piece WHERE activity = 'kernel' AND grid IS NOT NULL;

-- name: collectives
INSERT INTO raw_collectives BY NAME
SELECT hash(name) AS name_id, pid, tid, start_ns, collective AS kind, elements_in, elements_out, dtype AS type,
    group_name, group_size
FROM piece WHERE span IS NOT NULL AND collective IS NOT NULL;

-- name: copy_directions
-- ROCm gives a copy call's hipMemcpyKind: 1 is to the device, and 2 to the host.
INSERT INTO chrome.copy_directions SELECT pid, correlation, copy_kind = 2, bytes FROM piece WHERE span = 'api' AND copy_kind IN (1, 2);

-- name: syncs
-- Kineto writes -1 for "none", at times as an unsigned number.
INSERT INTO raw_syncs BY NAME
SELECT correlation, nullif(nullif(stream, -1), 4294967295) AS stream, nullif(record_correlation, -1) AS record_correlation,
    nullif(nullif(record_stream, -1), 4294967295) AS record_stream
FROM piece WHERE category = 'cuda_sync' AND ph = 'X';

-- name: memory
-- The file is read again, since one struct cannot hold both a copy's `bytes` and an allocation's `Bytes`.
INSERT INTO raw_memory
SELECT chrome.numeric_id(pid), chrome.numeric_id(tid), chrome.start_in_ns(ts), if(args."Device Type" = 0, -1, args."Device Id"),
    args."Bytes", args."Total Allocated"
FROM read_json($file, format = 'array', records = true, ignore_errors = true, maximum_object_size = $size,
    hive_partitioning = false, columns = {
        name: 'VARCHAR', pid: $id, tid: $id, ts: $time,
        args: 'STRUCT("Bytes" BIGINT, "Device Type" INTEGER, "Device Id" INTEGER, "Total Allocated" BIGINT)'
    })
WHERE name = '[memory]' AND args."Bytes" BETWEEN -1e14 AND 1e14 AND chrome.start_in_ns(ts) IS NOT NULL;

-- name: calling_processes
SELECT count(DISTINCT pid) FROM chrome.pids WHERE has_calls;

-- name: direct_copies
-- ROCm calls a copy DtoD, or lists it as a kernel, whenever the GPU itself makes it. The call has the true direction.
CREATE TABLE chrome.copy_names AS
SELECT to_host, name, hash(name) AS name_id
FROM (VALUES (true, 'Memcpy DtoH (Device -> Host)'), (false, 'Memcpy HtoD (Host -> Device)')) known(to_host, name);
INSERT INTO raw_names SELECT name_id, name FROM chrome.copy_names;
UPDATE chrome.activities a SET name_id = d.name_id, bytes = coalesce(a.bytes, d.bytes)
FROM (FROM chrome.copy_directions JOIN chrome.copy_names USING (to_host)) d
WHERE a.correlation = d.correlation AND coalesce(a.pid, d.pid) = d.pid;

-- name: finish
INSERT INTO raw_activities SELECT * EXCLUDE (row_pid, position) FROM chrome.activities;
INSERT INTO raw_threads SELECT pid, tid, name FROM chrome.others WHERE ph = 'M' AND category = 'thread_name';

-- If all other host events begin far later, a host event at time 0 has an unknown time too.
UPDATE raw_spans SET start_ns = NULL
WHERE start_ns = 0 AND (SELECT min(start_ns) FROM raw_spans WHERE start_ns > 0) > 1e12;

-- name: call_sites
-- Before torch 1.11 a stack is an argument of the op, innermost first. Keep the innermost frame of the
-- user's own, as a frame around each outermost op.
CREATE TABLE chrome.call_sites AS
SELECT pid, tid, start_ns, end_ns,
    list_filter(string_split(name, ';'),
        lambda frame: regexp_matches(frame, '\(\d+\): ') AND NOT regexp_matches(frame, '-packages|lib.python')
    )[1] AS name
FROM (
    FROM chrome.others WHERE ph = 'stack'
    QUALIFY coalesce(start_ns >= max(end_ns) OVER (
        PARTITION BY pid, tid ORDER BY start_ns, end_ns DESC, name
        ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), true)
);
INSERT INTO raw_names SELECT DISTINCT hash(name), name FROM chrome.call_sites WHERE name IS NOT NULL;
INSERT INTO raw_spans BY NAME
SELECT 'python' AS kind, hash(name) AS name_id, * EXCLUDE (name) FROM chrome.call_sites WHERE name IS NOT NULL;
INSERT INTO raw_facts SELECT 'frames_are_call_sites', 'true' WHERE EXISTS (FROM chrome.call_sites);

-- name: skipped
SELECT coalesce(category, 'uncategorised'), count(*) FROM chrome.others
WHERE coalesce(ph, '') NOT IN ('M', 'stack') GROUP BY 1 ORDER BY 2 DESC, 1;

-- name: restore_backslashes
-- A raw Windows path such as torch\nn\functional.py is valid JSON by accident.
UPDATE raw_names
SET name = replace(replace(replace(replace(replace(name,
    chr(8), '\b'), chr(9), '\t'), chr(10), '\n'), chr(12), '\f'), chr(13), '\r')
WHERE regexp_matches(name, '[\x08\t\n\f\r].*\.py\(\d+\): ');

-- name: device
INSERT INTO raw_devices VALUES ($device, $title);
INSERT INTO raw_device_properties BY NAME
SELECT $device AS device, TRY_CAST($computeMajor AS INTEGER) AS compute_major,
    TRY_CAST($computeMinor AS INTEGER) AS compute_minor, TRY_CAST($numSms AS INTEGER) AS multiprocessors,
    $totalGlobalMem AS memory_bytes;
