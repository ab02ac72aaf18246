-- From the staged tables of an Nsight Systems export to the common schema.
-- An export holds the recorded program's whole environment: only names that events use are kept.
-- Needs: nsys.calls, nsys.copies, nsys.diagnostics, nsys.driver_overhead, nsys.event_records, nsys.export, nsys.frames,
-- nsys.graphs, nsys.kernels, nsys.memsets, nsys.numbers, nsys.os_calls, nsys.profiler_overhead, nsys.ranges,
-- nsys.samples, nsys.session, nsys.strings, nsys.syncs, nsys.system, nsys.threads, raw_activities, raw_facts,
-- raw_inputs, raw_kernel_grids, raw_names, raw_op_inputs, raw_samples, raw_spans, raw_syncs,
-- raw_threads, raw_warnings. Makes: rows of the raw_* tables.

-- name: prepare
CREATE SCHEMA nsys;
-- A global id packs the process into bits 24 to 47 and the thread into bits 0 to 23.
CREATE MACRO nsys.pid(id) AS (id >> 24) & 16777215;
CREATE MACRO nsys.tid(id) AS id & 16777215;

-- name: convert
CREATE MACRO nsys.memory(kind) AS
    coalesce(['Pageable', 'Pinned', 'Device', 'Array', 'Managed', 'Device', 'Managed'][kind + 1], 'Unknown');

CREATE VIEW nsys.activities AS
SELECT 'kernel' AS kind, coalesce(s.value, '(unnamed)') AS name, k.*
FROM nsys.kernels k LEFT JOIN nsys.strings s ON s.id = coalesce(demangledName, shortName)
UNION ALL BY NAME
SELECT 'memcpy' AS kind, format('Memcpy {} ({})',
    coalesce(['HtoD', 'DtoH', 'HtoA', 'AtoH', 'AtoA', 'AtoD', 'DtoA', 'DtoD', 'HtoH', 'PtoP',
              'HtoD', 'DtoH', 'DtoD'][copyKind], '?'),
    if(copyKind BETWEEN 11 AND 13, 'Page migration', nsys.memory(srcKind) || ' -> ' || nsys.memory(dstKind))) AS name, *
FROM nsys.copies
UNION ALL BY NAME SELECT 'memset' AS kind, 'Memset (Device)' AS name, * FROM nsys.memsets
UNION ALL BY NAME SELECT 'graph' AS kind, 'CUDA graph' AS name, * FROM nsys.graphs;

INSERT INTO raw_activities
SELECT kind, hash(name), nsys.pid(globalPid), coalesce(number, TRY_CAST(deviceId AS INTEGER), 0), streamId, start, "end",
    correlationId, bytes
FROM nsys.activities LEFT JOIN nsys.numbers n ON n.pid = nsys.pid(globalPid) AND cudaId = deviceId;
INSERT INTO raw_names SELECT hash(name), name FROM (SELECT DISTINCT name FROM nsys.activities);
INSERT INTO raw_kernel_grids BY NAME
SELECT streamId AS stream, start AS start_ns, correlationId AS correlation,
    TRY_CAST(gridX AS INTEGER) AS grid_x, TRY_CAST(gridY AS INTEGER) AS grid_y, TRY_CAST(gridZ AS INTEGER) AS grid_z,
    TRY_CAST(blockX AS INTEGER) AS block_x, TRY_CAST(blockY AS INTEGER) AS block_y, TRY_CAST(blockZ AS INTEGER) AS block_z
FROM nsys.kernels WHERE gridX IS NOT NULL;
-- A large table goes as soon as it is used up, or it would be written to disk to make room for the next.
DROP TABLE nsys.kernels;

-- API names end in a version: cudaLaunchKernel_v7000.
CREATE TABLE nsys.call_names AS
SELECT id, regexp_replace(value, '(_ptsz|_ptds)?(_v\d{4,5})?(_ptsz|_ptds)?$', '') AS name FROM nsys.strings
WHERE id IN (SELECT nameId FROM nsys.calls UNION SELECT nameId FROM nsys.os_calls
    UNION SELECT nameId FROM nsys.driver_overhead UNION SELECT nameId FROM nsys.profiler_overhead);
INSERT INTO raw_names SELECT hash(name), name FROM nsys.call_names;
INSERT INTO raw_spans BY NAME
SELECT kind, name_id, nsys.pid(globalTid) AS pid, nsys.tid(globalTid) AS tid,
    start AS start_ns, "end" AS end_ns, correlationId AS correlation
FROM (
    SELECT 'api' AS kind, * FROM nsys.calls
    UNION ALL BY NAME SELECT 'os' AS kind, * FROM nsys.os_calls
    UNION ALL BY NAME SELECT 'overhead' AS kind, * FROM nsys.driver_overhead
    UNION ALL BY NAME SELECT 'overhead' AS kind, * FROM nsys.profiler_overhead
) LEFT JOIN (SELECT id, hash(name) AS name_id FROM nsys.call_names) ON id = nameId;
DROP TABLE nsys.calls;

-- torch's emit_nvtx names a range `aten::mm, seq = 7, op_id = 12, sizes = ...`: those are ops.
-- A range that was never closed has no end, or one long after the session's.
-- Each label is different, and there are millions. These two are several times quicker than split_part.
CREATE MACRO nsys.before(text, mark) AS if(contains(text, mark), left(text, instr(text, mark) - 1), text);
CREATE MACRO nsys.after(text, mark) AS if(contains(text, mark), substr(text, instr(text, mark) + length(mark)), NULL);
CREATE TABLE nsys.named_ranges AS
SELECT name,
    CASE WHEN name <> label OR starts_with(name, 'aten::') THEN 'op' ELSE 'range' END::span_kind AS kind,
    TRY_CAST(nsys.before(from_seq, ',') AS BIGINT) AS sequence,
    TRY_CAST(nsys.before(from_op_id, ',') AS BIGINT) AS serial,
    CASE WHEN contains(label, ', sizes = ')
         THEN nullif(replace(regexp_extract(label, ', sizes = (\[[\[\]\d, ]*\])', 1), ' ', ''), '') END AS shapes,
    globalTid, start, "end",
    "end" IS NULL OR coalesce("end" > (SELECT 2 * max(duration)::DOUBLE + 1e10 FROM nsys.session), false) AS open
FROM (
    SELECT coalesce(text, value, '(unnamed)') AS label,
        nsys.before(label, ', seq = ') AS no_seq, nsys.before(no_seq, ', op_id = ') AS no_id,
        nsys.before(no_id, ', sizes = ') AS no_sizes, nsys.before(no_sizes, ', stashed seq = ') AS name,
        nsys.after(label, ', seq = ') AS from_seq, nsys.after(label, ', op_id = ') AS from_op_id, *
    FROM nsys.ranges LEFT JOIN nsys.strings ON id = textId
    WHERE eventType IN (59, 60, 70, 71)
);
DROP TABLE nsys.ranges;
INSERT INTO raw_names SELECT hash(name), name FROM (SELECT DISTINCT name FROM nsys.named_ranges);
INSERT INTO raw_spans BY NAME
SELECT kind, hash(name) AS name_id, nsys.pid(globalTid) AS pid, nsys.tid(globalTid) AS tid,
    start AS start_ns, "end" AS end_ns, sequence, serial
FROM nsys.named_ranges WHERE NOT open;
INSERT INTO raw_op_inputs BY NAME
SELECT hash(name) AS name_id, nsys.pid(globalTid) AS pid, nsys.tid(globalTid) AS tid, start AS start_ns, hash(shapes) AS inputs_id
FROM nsys.named_ranges WHERE shapes <> '[]' AND NOT open;
INSERT INTO raw_inputs BY NAME SELECT DISTINCT hash(shapes) AS inputs_id, shapes FROM nsys.named_ranges WHERE shapes <> '[]';
INSERT INTO raw_warnings
SELECT 'unclosed_ranges', format('{:,} NVTX range(s) were never closed and were left out.', count(*))
FROM nsys.named_ranges WHERE open HAVING count(*) > 0;

-- Severity 2 is a warning, and 3 an error. nsys gives these for each helper process too, so they mean nothing unless
-- no process has GPU work.
INSERT INTO raw_warnings
SELECT 'nsys_diagnostics', 'nsys recorded no GPU work, and says: "' || string_agg(said, '" "' ORDER BY first_ns, said) || '"'
FROM (
    SELECT left(regexp_replace(text, '\s+', ' ', 'g'), 300) AS said, min(timestamp) AS first_ns FROM nsys.diagnostics
    WHERE severity IN (2, 3) AND regexp_matches(text, 'CUDA|CUPTI') AND NOT EXISTS (FROM raw_activities)
    GROUP BY said ORDER BY max(severity) DESC, first_ns, said LIMIT 4
) HAVING count(*) > 0;

INSERT INTO raw_samples
SELECT nsys.pid(globalTid), nsys.tid(globalTid), start,
    CASE WHEN NOT anonymous THEN symbol END, regexp_replace(module, '.*[/\\]', '')
FROM nsys.samples JOIN (
    SELECT f.id, s.value AS symbol, m.value AS module, coalesce(unresolved, 0) > 0 OR s.value = '' AS anonymous
    FROM nsys.frames f JOIN nsys.strings s ON s.id = f.symbol JOIN nsys.strings m ON m.id = f.module
    WHERE NOT starts_with(s.value, '[')   -- markers such as [Broken backtraces]
    QUALIFY row_number() OVER (PARTITION BY f.id ORDER BY coalesce(kernelMode, 0), anonymous, stackDepth) = 1
) USING (id);

INSERT INTO raw_threads
SELECT nsys.pid(globalTid), nsys.tid(globalTid), value FROM nsys.threads JOIN nsys.strings ON id = nameId
WHERE (nsys.pid(globalTid), nsys.tid(globalTid)) IN (SELECT DISTINCT (pid, tid) FROM raw_spans);

-- A program may record one CUDA event many times. A sync waits for the event's last recording before the sync.
INSERT INTO raw_syncs
SELECT nsys.pid(s.globalPid), s.correlationId, nullif(nullif(s.streamId, -1), 4294967295), r.correlationId, r.streamId
FROM nsys.syncs s ASOF LEFT JOIN nsys.event_records r
    ON s.globalPid = r.globalPid AND s.eventId = r.eventId AND s.correlationId > r.correlationId;

INSERT INTO raw_facts
SELECT DISTINCT 'machine.' || key, value FROM nsys.system
JOIN (VALUES ('CpuDescription', 'cpu'), ('CpuCores', 'cores'), ('OsDescription', 'os'),
             ('NvDriverVersion', 'driver')) known(name, key) USING (name)
WHERE value <> ''
UNION ALL SELECT 'machine.nsys', value FROM nsys.export WHERE name = 'EXPORT_PRODUCT_VERSION'
UNION ALL SELECT 'simulated', value FROM nsys.export WHERE name = 'SIMULATED';

DROP SCHEMA nsys CASCADE;
