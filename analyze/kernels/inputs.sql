-- What the side tables say of ops, kernels and collectives, joined to the spans and activities that they describe.
-- Needs: classified, host_spans, label_of, raw_inputs, raw_kernel_grids, threads, work, work_names. Makes: op_inputs,
-- grids, collectives.

-- name: prepare
CREATE MACRO with_spans(side_table) AS TABLE
SELECT s.span_id, s.thread, s.start_ns AS host_start_ns, s.end_ns AS host_end_ns, l.name, r.*
FROM query_table(side_table) r
JOIN threads t USING (pid, tid) JOIN label_of l USING (name_id)
JOIN host_spans s ON s.thread = t.thread AND s.label_id = l.label_id AND s.start_ns = r.start_ns - origin_ns();

CREATE VIEW op_inputs AS
SELECT DISTINCT span_id, name, shapes, types, scalars
FROM with_spans('raw_op_inputs') JOIN (SELECT DISTINCT * FROM raw_inputs) USING (inputs_id);

CREATE VIEW grids AS
SELECT DISTINCT activity_id, grid_x, grid_y, grid_z, block_x, block_y, block_z, occupancy_percent
FROM raw_kernel_grids g JOIN work w ON w.stream = coalesce(g.stream, 0) AND w.start_ns = g.start_ns - origin_ns()
    AND w.correlation IS NOT DISTINCT FROM g.correlation;

CREATE MACRO bytes_of(type) AS CASE
    WHEN type IN ('Double', 'Long', 'ComplexFloat') THEN 8 WHEN type IN ('Float', 'Int') THEN 4
    WHEN type IN ('Half', 'BFloat16', 'Short') THEN 2
    WHEN type IN ('Byte', 'Char', 'Bool') OR starts_with(type, 'Float8') THEN 1 END;

-- A collective's size is that of its larger side, as NCCL's benchmarks count it.
CREATE VIEW collectives AS
SELECT activity_id, device, w.start_ns, w.end_ns, w.end_ns - w.start_ns AS duration_ns,
    if(is_its_call, c.kind, NULL) AS kind, short_name AS name,
    CASE WHEN is_its_call AND least(elements_in, elements_out) >= 0 AND greatest(elements_in, elements_out) < 1e12
         THEN greatest(elements_in, elements_out) * bytes_of(type) END AS bytes,
    if(is_its_call, group_size, NULL) AS group_size, if(is_its_call, group_name, NULL) AS group_name
FROM (FROM work WHERE class = 'collective') w JOIN (SELECT kind AS work_kind, name_id, short_name FROM work_names) n
    ON n.work_kind = w.kind AND n.name_id = w.name_id
ASOF LEFT JOIN with_spans('raw_collectives') c ON c.thread = w.thread AND w.launch_start_ns >= c.host_start_ns,
LATERAL (SELECT w.launch_start_ns <= c.host_end_ns AS is_its_call);

-- name: timed
-- A kernel belongs to the last such op that began before its launch. Under autocast an op casts its inputs and then calls
-- itself, so only the kernels that are products count: they are the inner call's.
WITH ops AS (FROM with_spans('raw_op_inputs') WHERE list_contains($ops, name)),
per_call AS (
    SELECT o.name, inputs_id, span_id, sum(k.end_ns - k.start_ns) AS ns, bool_or(precision = 'tf32') AS is_tf32
    FROM (FROM classified WHERE category IN ('matmul', 'convolution', 'attention')) k
    ASOF JOIN ops o ON o.thread = k.thread AND k.launch_start_ns >= o.host_start_ns
    WHERE k.launch_start_ns <= o.host_end_ns AND k.launch_start_ns >= host_start() AND k.end_ns <= window_end()
    GROUP BY ALL
)
SELECT name, shapes, types, scalars, is_tf32 IS TRUE AS tf32, count(*) AS calls, sum(ns)::BIGINT AS total_ns
FROM per_call JOIN (SELECT DISTINCT * FROM raw_inputs) USING (inputs_id) GROUP BY ALL ORDER BY total_ns DESC, name, shapes, types, scalars, tf32;

-- name: product_time
SELECT coalesce(sum(overlap(start_ns, end_ns, window_start(), window_end())), 0)::BIGINT
FROM classified WHERE category IN ('matmul', 'convolution', 'attention');

-- name: collective_totals
-- A collective's hidden time is the time that the device spent computing while the collective ran.
WITH computing AS (
    SELECT greatest(start_ns, compute_until_ns) AS since_ns, end_ns,
        sum(end_ns - since_ns) OVER (ORDER BY since_ns ROWS UNBOUNDED PRECEDING) AS total_ns
    FROM work WHERE device = focus_device() AND class = 'compute' AND since_ns < end_ns
),
own AS (FROM collectives WHERE device = focus_device() AND start_ns >= window_start() AND start_ns < window_end())
SELECT coalesce(kind, name) AS kind, count(*) AS calls, sum(duration_ns)::BIGINT AS device_ns,
    sum(coalesce(b.total_ns - greatest(b.end_ns - c.end_ns, 0), 0)
        - coalesce(a.total_ns - greatest(a.end_ns - c.start_ns, 0), 0))::BIGINT AS hidden_ns,
    sum(bytes)::BIGINT AS bytes,
    TRY_CAST(1e9 * sum(bytes) / nullif(sum(duration_ns) FILTER (bytes IS NOT NULL), 0) AS BIGINT) AS bytes_per_second,
    max(group_size) AS group_size
FROM own c ASOF LEFT JOIN computing a ON c.start_ns >= a.since_ns ASOF LEFT JOIN computing b ON c.end_ns >= b.since_ns
GROUP BY 1 ORDER BY device_ns DESC, 1;
