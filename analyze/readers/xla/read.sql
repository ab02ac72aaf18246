-- TensorFlow and JAX profiles. A plane is the host or a device; a line is a thread or a stream.
-- Needs: chrome.events, raw_activities, raw_device_properties, raw_devices, raw_kernel_grids, raw_names,
-- raw_spans, raw_threads, raw_warnings. Makes: the staging tables of the schema xla, and from them rows of raw_*.

-- name: prepare
CREATE SCHEMA xla;
CREATE TABLE xla.planes (
    plane BIGINT, name VARCHAR, model VARCHAR, compute_major INTEGER, compute_minor INTEGER, multiprocessors INTEGER,
    memory_bytes BIGINT
);
-- Only the low 32 bits of a line's id count: each tracer gives the same thread different high bits.
CREATE TABLE xla.lines (plane BIGINT, line BIGINT, name VARCHAR);
-- A TensorFlow op is named `node:Type`, and displayed as its type.
CREATE TABLE xla.labels (plane BIGINT, label BIGINT, name VARCHAR, display VARCHAR);
-- Device work has details such as `kind_src:pageable kind_dst:device size:112` or `grid:8,1,1 block:128,1,1`.
CREATE TABLE xla.details (id BIGINT, text VARCHAR);
-- correlation, step and details are -1 where the event has no such stat.
CREATE TABLE xla.events (
    plane BIGINT, line BIGINT, label BIGINT, start_ns BIGINT, end_ns BIGINT,
    correlation BIGINT, step BIGINT, details BIGINT, framework BOOLEAN
);

-- name: add_plane
INSERT INTO xla.planes VALUES (
    $plane, $title, $model, TRY_CAST($compute_cap_major AS INTEGER),
    -- A stat of 0 is left out of the file.
    CASE WHEN TRY_CAST($compute_cap_major AS INTEGER) > 0 THEN coalesce(TRY_CAST($compute_cap_minor AS INTEGER), 0) END,
    TRY_CAST($core_count AS INTEGER), TRY_CAST($memory_size AS BIGINT));

-- name: add_line
INSERT INTO xla.lines VALUES ($plane, $line, $title);

-- name: stage_json
-- The result is the number of events.
INSERT INTO xla.planes (plane, name, model)
SELECT pid, min(args ->> 'name'), 'GPU' FROM chrome.events WHERE ph = 'M' AND name = 'process_name' GROUP BY pid;
INSERT INTO xla.lines
SELECT pid, tid & 4294967295, args ->> 'name' FROM chrome.events WHERE ph = 'M' AND name = 'thread_name';

-- Every argument is text, and `long_name` has the name of an event that is shown by its display name.
CREATE TABLE xla.parsed AS
SELECT pid AS plane, tid & 4294967295 AS line, start_ns, end_ns,
    coalesce(stats[1], name) AS full_name,
    CASE WHEN stats[1] IS NULL THEN '' ELSE name END AS display,
    (hash(full_name, display) >> 1)::BIGINT AS label,
    coalesce(TRY_CAST(stats[2] AS BIGINT), -1) AS correlation,
    coalesce(TRY_CAST(stats[3] AS BIGINT), -1) AS step,
    coalesce(stats[4], stats[5], stats[6]) AS text,
    CASE WHEN text IS NULL THEN -1 ELSE (hash(text) >> 1)::BIGINT END AS details,
    coalesce(list_has_any(json_keys(args), $framework_stats::VARCHAR[]), false) AS framework
FROM (
    SELECT *, args ->> ['long_name', 'correlation_id', 'step_num', 'memcpy_details', 'memset_details', 'kernel_details'] AS stats
    FROM chrome.events WHERE ph = 'X'
);
INSERT INTO xla.labels SELECT DISTINCT plane, label, full_name, display FROM xla.parsed;
INSERT INTO xla.details SELECT DISTINCT details, text FROM xla.parsed WHERE text IS NOT NULL;
INSERT INTO xla.events BY NAME SELECT * EXCLUDE (full_name, display, text) FROM xla.parsed;
DROP TABLE xla.parsed;
SELECT count(*) FROM xla.events;

-- name: planes_in_use
SELECT name FROM xla.planes WHERE name IS NOT NULL AND plane IN (SELECT plane FROM xla.events);

-- name: convert
CREATE TABLE xla.places AS
SELECT *, contains(name, '/host:') AS host,
    TRY_CAST(regexp_extract(name, '/device:GPU:(\d+)', 1) AS INTEGER) AS device
FROM xla.planes;
CREATE TABLE xla.rows AS SELECT plane, line, max(name) AS row_name FROM xla.lines GROUP BY ALL;
INSERT INTO raw_devices SELECT device, min(model) FROM xla.places WHERE device IS NOT NULL GROUP BY device;
INSERT INTO raw_device_properties BY NAME
SELECT DISTINCT device, compute_major, compute_minor, multiprocessors, memory_bytes FROM xla.places
WHERE device IS NOT NULL AND coalesce(compute_major, multiprocessors, memory_bytes) IS NOT NULL;
INSERT INTO raw_threads SELECT 0, line, max(row_name) FROM xla.rows JOIN xla.places USING (plane) WHERE host GROUP BY line;

INSERT INTO raw_warnings
SELECT 'unknown_events', format('{:,} event(s) that are neither the host''s nor a GPU''s were left out, such as those of {}.',
    count(*), coalesce(min(name), 'an unnamed process'))
FROM xla.events LEFT JOIN xla.places USING (plane) WHERE device IS NULL AND host IS NOT true HAVING count(*) > 0;

INSERT INTO xla.labels
SELECT DISTINCT plane, label, '(unnamed)', '' FROM xla.events ANTI JOIN xla.labels USING (plane, label);

-- The meaning of a name is worked out once, and not for each of its events.
CREATE TABLE xla.meanings AS
SELECT plane, label, coalesce(nullif(name, ''), '(unnamed)') AS plain,
    CASE
        WHEN regexp_matches(plain, '^\$.*:\d+ ') THEN regexp_replace(plain, '^\$(.*):(\d+) ', '\1(\2): ')
        WHEN regexp_matches(plain, '^\$\S+ \S+$') THEN '<built-in function ' || split_part(plain, ' ', 2) || '>'
        WHEN regexp_matches(plain, '^\S.*\(\d+\): \S|^<built-in ') THEN plain
    END AS frame,
    regexp_matches(plain, '^(whyidle\.|nn\.Module: |NVTX:)') AS annotation,
    regexp_matches(plain, '^(COMPILER|BUFFER_FLUSH|INSTRUMENTATION|RESOURCE)$') AS overhead,
    regexp_matches(plain, '^(cu|cuda|hip)[A-Z]\w*( \(CudaGraph:\d+\))?$') AS driver_call,
    -- Older profiles name a launch after its kernel.
    CASE WHEN driver_call OR regexp_matches(plain, '^(Mem(cpy|set|ory)|Host(Unr|R)egister|UnifiedMemory)\w*$')
        THEN split_part(plain, ' ', 1) ELSE 'LaunchKernel' END AS call,
    display <> '' OR regexp_matches(plain,
        '^\w+::|^(Eager[A-Z]|TFE?_|PJRT_|PjitFunction\(|tf\.(constant$|function-)|convert_to_tensor$|DevicePut|shard_args$)'
        || '|^(FunctionRun|SessionRun|BlockUntilReady|MemCpyAsync|Wait for \w+ holds)$|:XLA GPU module$') AS known_op,
    -- An op goes by its type, without the numbers that tell its instances apart.
    regexp_replace(CASE
        WHEN display <> '' THEN display
        WHEN starts_with(plain, 'EagerLocalExecute: ') THEN plain[20:]
        WHEN regexp_matches(plain, '^(EagerExecute|RemoteCall): ') THEN split_part(plain, ':', 1)
        ELSE regexp_replace(plain, '^[\w./>-]+:(\w+)$', '\1')
    END, '^(__\w+)_\d+$|\.\d+$', '\1') AS op
FROM xla.labels;

CREATE TABLE xla.work AS
SELECT
    CASE
        WHEN regexp_matches(plain, '^(Memcpy|UnifiedMemory|CopyHostTo|CopyDeviceToHost)') THEN 'memcpy'
        WHEN starts_with(plain, 'Memset') THEN 'memset'
        WHEN starts_with(plain, 'CudaGraphExec') THEN 'graph'
        -- ROCm's CopyDeviceToDevice counts as a kernel, because later ROCm profiles list the same work as one.
        ELSE 'kernel'
    END::activity_kind AS kind,
    plane, label, plain, details
FROM (SELECT DISTINCT plane, label, details FROM xla.events SEMI JOIN (FROM xla.places WHERE device IS NOT NULL) USING (plane))
JOIN xla.meanings USING (plane, label)
WHERE NOT overhead AND plain NOT IN ('MemoryAlloc', 'MemoryFree', 'MemoryResidency');

CREATE MACRO xla.memory(text, side) AS
    MAP {'pageable': 'Pageable', 'pinned': 'Pinned', 'device': 'Device', 'managed': 'Managed', 'array': 'Array'}
        [regexp_extract(lower(text), 'kind_' || side || ':([a-z]+)', 1)];
CREATE TABLE xla.named_work AS
SELECT kind, plane, label, details,
    TRY_CAST(regexp_extract(text, '(?:size|num_bytes):(\d+)', 1) AS BIGINT) AS size,
    TRY_CAST(string_split(nullif(regexp_extract(text, 'grid:([\d,]+)', 1), ''), ',') AS INTEGER[]) AS grid,
    TRY_CAST(string_split(nullif(regexp_extract(text, 'block:([\d,]+)', 1), ''), ',') AS INTEGER[]) AS block,
    TRY_CAST(regexp_extract(text, 'occ_pct:([\d.]+)', 1) AS FLOAT) AS occupancy_percent,
    CASE kind
        WHEN 'memcpy' THEN 'Memcpy ' || CASE
                WHEN regexp_matches(plain, 'H2D|H(ost)?[Tt]oD') THEN 'HtoD'
                WHEN regexp_matches(plain, 'D2H|D(evice)?[Tt]oH') THEN 'DtoH'
                WHEN regexp_matches(plain, 'D2D|D(evice)?[Tt]oD') THEN 'DtoD'
                WHEN contains(plain, 'P2P') THEN 'PtoP' ELSE '?'
            END || coalesce(if(starts_with(plain, 'UnifiedMemory'), ' (Page migration)', NULL), ' (' || xla.memory(text, 'src') || ' -> ' || xla.memory(text, 'dst') || ')', '')
        WHEN 'memset' THEN 'Memset (Device)'
        WHEN 'graph' THEN 'CUDA graph'
        ELSE plain
    END AS name
FROM xla.work LEFT JOIN xla.details ON id = details;

-- Lines from 0xdeadbeef up repeat the streams' work as steps, name scopes and ops.
CREATE VIEW xla.activities AS
SELECT grid, block, occupancy_percent, kind, hash(w.name) AS name_id, device, line AS stream, start_ns, end_ns,
    nullif(correlation, -1) AS correlation, CASE WHEN kind <> 'kernel' THEN size END AS bytes
FROM xla.events JOIN xla.named_work w USING (plane, label, details) JOIN xla.places USING (plane)
LEFT JOIN xla.rows USING (plane, line)
WHERE line NOT BETWEEN 3735928559 AND 3735928559 + 65535
    AND (correlation <> -1 OR starts_with(row_name, 'Stream'));
INSERT INTO raw_activities BY NAME SELECT * EXCLUDE (grid, block, occupancy_percent) FROM xla.activities;
INSERT INTO raw_kernel_grids BY NAME
SELECT stream, start_ns, correlation, grid[1] AS grid_x, grid[2] AS grid_y, grid[3] AS grid_z,
    block[1] AS block_x, block[2] AS block_y, block[3] AS block_z, occupancy_percent
FROM xla.activities WHERE grid IS NOT NULL;
INSERT INTO raw_names
SELECT DISTINCT hash(name), name FROM xla.named_work WHERE hash(name) IN (SELECT name_id FROM raw_activities);

-- The framework's events and the user's annotations are the same kind of record. An event is the framework's
-- if its name or stats say so, if it is on one of the framework's threads, or if it is inside another event of the
-- framework.
CREATE TABLE xla.host AS
SELECT plane, label, line, start_ns, end_ns, nullif(correlation, -1) AS correlation, nullif(step, -1) AS step,
    CASE
        WHEN overhead THEN 'overhead'
        WHEN correlation <> -1 OR driver_call THEN 'api'
        WHEN annotation OR step <> -1 THEN 'range'
        WHEN frame IS NOT NULL THEN 'python'
        WHEN framework OR known_op OR regexp_matches(row_name, '^(tf_|py_xla_|pjrt)') THEN 'op'
    END::span_kind AS kind
FROM xla.events SEMI JOIN (FROM xla.places WHERE host) USING (plane)
JOIN xla.meanings USING (plane, label) LEFT JOIN xla.rows USING (plane, line)
-- Instants take no time; `end: op` repeats the end of an op.
WHERE end_ns IS DISTINCT FROM start_ns AND NOT (framework AND starts_with(plain, 'end: ')) OR start_ns IS NULL;

CREATE TABLE xla.undecided AS
SELECT * EXCLUDE (reach) REPLACE (CASE WHEN reach >= end_ns THEN 'op' ELSE 'range' END::span_kind AS kind)
FROM (
    SELECT *, max(CASE WHEN kind = 'op' THEN end_ns END) OVER (
        PARTITION BY line ORDER BY start_ns, end_ns DESC, kind NULLS LAST ROWS UNBOUNDED PRECEDING) AS reach
    FROM xla.host
    WHERE coalesce(kind, 'op') = 'op' AND line IN (SELECT line FROM xla.host WHERE kind IS NULL)
) WHERE kind IS NULL;

-- ROCm's tracer puts a thread's API calls on a line of their own, under another id. The calls belong to the thread
-- whose ops enclose them all, if those ops fit them far more tightly than any other thread's ops do.
CREATE TABLE xla.same_thread AS
WITH calls AS (
    SELECT line, start_ns, end_ns FROM xla.host
    WHERE line IN (SELECT line FROM xla.host GROUP BY line HAVING bool_and(kind IS NOT DISTINCT FROM 'api'))
    QUALIFY row_number() OVER (PARTITION BY line ORDER BY start_ns) <= 25
), tightest AS (
    SELECT c.line, o.line AS thread, min(o.end_ns - o.start_ns) AS ns
    FROM calls c JOIN xla.host o ON o.start_ns <= c.start_ns AND o.end_ns >= c.end_ns AND o.kind = 'op'
    GROUP BY c.line, o.line, c.start_ns
), fits AS (
    SELECT line, thread, sum(ns) AS ns FROM tightest t GROUP BY line, thread
    HAVING count(*) = (SELECT count(DISTINCT start_ns) FROM calls WHERE line = t.line)
)
SELECT line, arg_min(thread, ns) AS thread FROM fits GROUP BY line
HAVING count(*) = 1 OR 4 * min(ns) < min(ns, 2)[2];

CREATE VIEW xla.spans AS
SELECT kind, coalesce(thread, line) AS line, start_ns, end_ns, correlation,
    CASE
        WHEN kind = 'api' THEN call WHEN kind = 'python' THEN frame WHEN kind = 'op' THEN op
        WHEN step IS NOT NULL AND NOT annotation THEN 'TensorFlowStep#' || step
        ELSE plain
    END AS name
FROM (FROM xla.host WHERE kind IS NOT NULL UNION ALL FROM xla.undecided) JOIN xla.meanings USING (plane, label)
LEFT JOIN xla.same_thread USING (line);
INSERT INTO raw_spans BY NAME
SELECT kind, hash(name) AS name_id, 0 AS pid, line AS tid, start_ns, end_ns, correlation FROM xla.spans;
INSERT INTO raw_names SELECT hash(name), name FROM (SELECT DISTINCT name FROM xla.spans);

DROP SCHEMA xla CASCADE;
