-- Chrome trace events, a piece of the file at a time.
-- Needs: the raw_* tables. Makes: their rows; for TensorFlow and JAX, chrome_events.

-- name: prepare
-- `ts` is a double or a decimal, so its fraction is scaled apart. Absurd times become NULL.
CREATE MACRO start_in_ns(ts) AS
    CASE WHEN abs(ts::DOUBLE) < 4e15 THEN trunc(ts)::BIGINT * 1000 + ((ts - trunc(ts)) * 1000)::BIGINT END;
CREATE MACRO duration_in_ns(dur) AS CASE WHEN abs(dur) < 1e13 THEN round(dur * 1000)::BIGINT END;
-- Process and thread ids may be text.
CREATE MACRO numeric_id(id) AS coalesce(TRY_CAST(id AS BIGINT), (hash(id) >> 33)::BIGINT);
CREATE TABLE chrome_events (
    ph VARCHAR, name VARCHAR, pid BIGINT, tid BIGINT, start_ns BIGINT, end_ns BIGINT, args JSON
);
CREATE TABLE chrome_others (
    ph VARCHAR, category VARCHAR, name VARCHAR, pid BIGINT, tid BIGINT, start_ns BIGINT, end_ns BIGINT
);

-- name: xla_piece
INSERT INTO chrome_events
SELECT ph, name, numeric_id(pid), numeric_id(tid), start_in_ns(ts), start_in_ns(ts) + duration_in_ns(dur), args
FROM read_json($file, format = 'array', records = true, ignore_errors = true, maximum_object_size = $size,
    columns = {ph: 'VARCHAR', name: 'VARCHAR', pid: $id, tid: $id, ts: $time, dur: 'DOUBLE', args: 'JSON'})
WHERE ph IN ('X', 'M');

-- name: torch_piece
CREATE OR REPLACE TEMP TABLE piece AS
SELECT
    ph,
    CASE WHEN ph <> 'X' THEN coalesce(cat, name) ELSE coalesce(cat, pid::VARCHAR) END AS category,
    CASE WHEN ph = 'X' THEN
        CASE category
            WHEN 'cpu_op' THEN 'op' WHEN 'python_function' THEN 'python' WHEN 'cuda_runtime' THEN 'api'
            WHEN 'cuda_driver' THEN 'api' WHEN 'user_annotation' THEN 'range' WHEN 'overhead' THEN 'overhead'
            WHEN 'Operator' THEN 'op' WHEN 'Runtime' THEN 'api'   -- until torch 1.9
            WHEN 'os_runtime' THEN 'os'                           -- our own Perfetto export
            WHEN 'CPU functions' THEN 'op'                        -- the autograd profiler has no `cat`
        END::span_kind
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
    numeric_id(pid) AS pid,
    numeric_id(tid) AS tid,
    start_in_ns(ts) AS start_ns,
    start_ns + duration_in_ns(dur) AS end_ns,
    args.correlation, args.device, args.stream, args.bytes,
    args."Sequence number" AS sequence,
    coalesce(args."Python id", args."External id") AS serial,
    args."Call stack" AS call_stack,
    args."Input Dims" AS shapes, args."Input type" AS types, args."Concrete Inputs" AS scalars,
    args.grid, args.block, args."est. achieved occupancy %" AS occupancy_percent,
    args."Collective name" AS collective, args."In msg nelems" AS elements_in, args."Out msg nelems" AS elements_out,
    args.dtype, args."Process Group Name" AS group_name, args."Group size" AS group_size
FROM read_json($file, format = 'array', records = true, ignore_errors = true, maximum_object_size = $size,
    columns = {
        ph: 'VARCHAR', cat: 'VARCHAR', name: 'VARCHAR', pid: $id, tid: $id, ts: $time, dur: 'DOUBLE',
        args: 'STRUCT(correlation BIGINT, device INTEGER, stream BIGINT, bytes BIGINT, name VARCHAR,
            "Sequence number" BIGINT, "External id" BIGINT, "Python id" BIGINT, "Call stack" VARCHAR,
            "whole graph" BOOLEAN, "Input Dims" VARCHAR, "Input type" VARCHAR, "Concrete Inputs" VARCHAR,
            grid INTEGER[], block INTEGER[], "est. achieved occupancy %" FLOAT, "Collective name" VARCHAR,
            "In msg nelems" BIGINT, "Out msg nelems" BIGINT, dtype VARCHAR, "Process Group Name" VARCHAR,
            "Group size" INTEGER)'
    })
-- Flow arrows repeat what correlation ids say; instants and counters take no time.
WHERE ph NOT IN ('f', 's', 't', 'i', 'I', 'C') OR (ph IS NULL AND ts IS NOT NULL);

-- name: needs_general_types
-- Below 2^43 microseconds a double still resolves a nanosecond.
SELECT EXISTS (
    FROM piece WHERE ph = 'X' AND category IS DISTINCT FROM 'Trace'
        AND (lacks_ids OR abs(start_ns) >= 1000 * (1::BIGINT << 43))
);

-- name: names
INSERT INTO raw_names SELECT hash(name), name FROM (SELECT DISTINCT name FROM piece WHERE ph = 'X');

-- name: spans
INSERT INTO raw_spans
SELECT span, hash(name),
    CASE WHEN span <> 'overhead' OR pid > 0 THEN pid END, CASE WHEN span <> 'overhead' OR pid > 0 THEN tid END,
    start_ns, end_ns, correlation, sequence, serial
FROM piece WHERE span IS NOT NULL;

-- name: activities
-- Time 0 is Kineto's word for "unknown".
INSERT INTO raw_activities
SELECT activity, hash(name), NULL, coalesce(device, TRY_CAST(pid AS INTEGER), 0), coalesce(stream, tid),
    nullif(start_ns, 0), end_ns, correlation, bytes
FROM piece WHERE activity IS NOT NULL;

-- name: others
INSERT INTO chrome_others
SELECT ph, category, name, pid, tid, NULL, NULL FROM piece
WHERE span IS NULL AND activity IS NULL
    -- These sit on GPU rows or span the recording, and are not work.
    AND coalesce(category, '') NOT IN
        ('gpu_user_annotation', 'cuda_sync', 'cuda_event', 'cuda_profiler_range', 'Trace', 'whyidle_idle')
UNION ALL
SELECT 'stack', NULL, call_stack, pid, tid, start_ns, end_ns FROM piece
-- A step mark or a range has the line that opened it, which says nothing of the ops inside.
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

-- name: device_properties
INSERT INTO raw_device_properties BY NAME
SELECT $device AS device, TRY_CAST($compute_major AS INTEGER) AS compute_major,
    TRY_CAST($compute_minor AS INTEGER) AS compute_minor, TRY_CAST($multiprocessors AS INTEGER) AS multiprocessors,
    $memory_bytes AS memory_bytes;

-- name: recording
INSERT INTO raw_recording BY NAME SELECT 'torch' AS framework, $clock_base_ns AS clock_base_ns;

-- name: finish
INSERT INTO raw_threads SELECT pid, tid, name FROM chrome_others WHERE ph = 'M' AND category = 'thread_name';

-- Before torch 1.11 a stack is an argument of the op, innermost first. Keep the innermost frame of the
-- user's own, as a frame around each outermost op.
CREATE TEMP TABLE call_sites AS
SELECT pid, tid, start_ns, end_ns,
    list_filter(string_split(name, ';'),
        lambda frame: regexp_matches(frame, '\(\d+\): ') AND NOT regexp_matches(frame, '-packages|lib.python')
    )[1] AS name
FROM (
    FROM chrome_others WHERE ph = 'stack'
    QUALIFY coalesce(start_ns >= max(end_ns) OVER (
        PARTITION BY pid, tid ORDER BY start_ns, end_ns DESC, name
        ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), true)
);
INSERT INTO raw_names SELECT DISTINCT hash(name), name FROM call_sites WHERE name IS NOT NULL;
INSERT INTO raw_spans BY NAME
SELECT 'python' AS kind, hash(name) AS name_id, * EXCLUDE (name) FROM call_sites WHERE name IS NOT NULL;
INSERT INTO raw_facts SELECT 'frames_are_call_sites', 'true' WHERE EXISTS (FROM call_sites);
DROP TABLE call_sites;

-- A host event at time 0, in a trace that begins hours later, has lost its time too.
UPDATE raw_spans SET start_ns = NULL
WHERE start_ns = 0 AND (SELECT min(start_ns) FROM raw_spans WHERE start_ns > 0) > 1e12;

-- name: skipped
SELECT coalesce(category, 'uncategorised'), count(*) FROM chrome_others
WHERE coalesce(ph, '') NOT IN ('M', 'stack') GROUP BY 1 ORDER BY 2 DESC, 1;

-- name: anything_read
SELECT EXISTS (FROM raw_spans) OR EXISTS (FROM raw_activities);

-- name: restore_backslashes
-- A raw Windows path such as torch\nn\functional.py is valid JSON by accident.
UPDATE raw_names
SET name = replace(replace(replace(replace(replace(name,
    chr(8), '\b'), chr(9), '\t'), chr(10), '\n'), chr(12), '\f'), chr(13), '\r')
WHERE regexp_matches(name, '[\x08\t\n\f\r].*\.py\(\d+\): ');

-- name: clean_up
DROP TABLE IF EXISTS chrome_events;
DROP TABLE chrome_others;
DROP MACRO start_in_ns;
DROP MACRO duration_in_ns;
DROP MACRO numeric_id;
