-- What kind of work each activity is, and in which precision it computes.
-- Needs: labels, stack_figures, stack_owners, window_work, work_names. Makes: classified, the busiest device's work in
-- the window.

-- name: prepare
CREATE TYPE category AS ENUM (
    'matmul', 'convolution', 'attention', 'elementwise', 'reduction', 'copy', 'collective', 'other');

-- A kernel's category comes from its own name. If no rule matches that, it comes from the op that launched the kernel.
CREATE MACRO category_of(name) AS CASE
    WHEN like_(name, '(?i)^triton_poi') THEN 'elementwise'   -- the rest of such a name lists the ops around it
    WHEN like_(name, '(?i)^triton_(red|per)') THEN 'reduction'
    WHEN like_(name, '(?i)flash_?(fwd|bwd|attn)|fmha|sdpa|attention|attn') THEN 'attention'
    WHEN like_(name, '(?i)conv(olve|olution|[123]d|_)|fprop|[dw]grad|winograd|scudnn|igemm_|n(chw|hwc)ToN') THEN 'convolution'
    WHEN like_(replace(name, 'fbgemm', ''),   -- that library's kernels are mostly for embeddings
        '(?i)gem[mv]|nvjet|^Cijk_|matmul|splitKreduce|triton_tem|(^|::)(b|add|badd)?b?mm(_|$)') THEN 'matmul'
    WHEN like_(name, '(?i)reduce|norm|softmax|GammaBeta|^bn_') THEN 'reduction'
    WHEN like_(name, '(?i)elementwise|multi_tensor_apply|EigenMetaKernel|dropout|^loop_\w*fusion') THEN 'elementwise'
    WHEN like_(name, '(?i)CatArray|^Memset|copyBuffer|CopyDevice|transpose') THEN 'copy'
END;

-- Only matrix products, convolutions and attention get a precision. `tf32` is float32 data on tensor cores.
CREATE MACRO precision_of(name) AS CASE
    WHEN like_(name, '(?i)bf16|bfloat|[^b]f16|fp16|half|hgemm|[_a-z]h(884|1688|16816)|_(H|B)_?[BH]?[SH]_') THEN 'half'
    WHEN like_(name, 'tf32|tensorop_s1688') THEN 'tf32'
    WHEN like_(name, '(^|_)sgemm|scudnn|f32f32_f32f32|cutlass[FB]_f32|^Cijk_\w{4}_\w{4}_S_?B_') THEN 'float32'
END;

CREATE TABLE kernel_kinds AS
WITH launched AS MATERIALIZED (
    SELECT w.*, n.name, short_name, l.name AS op
    FROM (
        -- `own_ns` is the compute time that no earlier kernel covers, so that it adds up to the device's.
        SELECT kind, name_id, class, coalesce(stack_id, -1) AS stack_id, sum(end_ns - start_ns) AS ns,
            sum(if(class = 'compute', overlap(greatest(start_ns, compute_until_ns), end_ns, window_start(), window_end()), 0)) AS own_ns
        FROM window_work WHERE device = focus_device() GROUP BY ALL
    ) w
    JOIN work_names n USING (kind, name_id)
    LEFT JOIN (SELECT stack_id, op_label_id FROM stack_figures) USING (stack_id)
    LEFT JOIN labels l ON l.label_id = op_label_id AND l.kind = 'op'
),
-- The rules are slow to plan and to run, so they stand here once, for each distinct name.
meanings AS MATERIALIZED (
    SELECT name, category_of(name) AS category, precision_of(name) AS precision
    FROM (SELECT short_name AS name FROM launched UNION SELECT op FROM launched)
),
categorised AS (
    SELECT l.*, of_kernel.precision,
        CASE
            WHEN class <> 'compute' THEN class::VARCHAR
            -- A convolution, or fused attention, may be run by kernels that are made for matrix products.
            WHEN coalesce(of_kernel.category, 'matmul') = 'matmul' AND of_op.category IN ('convolution', 'attention')
                THEN of_op.category
            ELSE coalesce(of_kernel.category, of_op.category, 'other')
        END::category AS category
    FROM launched l LEFT JOIN meanings of_kernel ON of_kernel.name = short_name LEFT JOIN meanings of_op ON of_op.name = op
)
SELECT kind, name_id, stack_id, op, category, ns, own_ns,
    CASE WHEN category IN ('matmul', 'convolution', 'attention') THEN precision END AS precision,
    contains(lower(short_name), 'softmax') AND NOT like_(lower(name || coalesce(op, '')), 'log_?softmax|^triton') AS is_softmax,
    -- Such kernels are a compiler's or an optimizer's, and so are fused already.
    like_(short_name, '^triton_|multi_tensor_apply|fus(ed|ion)') AS is_fused
FROM categorised;

CREATE VIEW classified AS
SELECT * EXCLUDE (ns, own_ns)
FROM (SELECT * REPLACE (coalesce(stack_id, -1) AS stack_id) FROM window_work WHERE device = focus_device())
JOIN kernel_kinds USING (kind, name_id, stack_id);

-- name: by_class_and_phase
SELECT category::VARCHAR, coalesce(phase, 'other'), sum(own_ns)::BIGINT
FROM kernel_kinds LEFT JOIN stack_owners USING (stack_id) WHERE own_ns > 0 GROUP BY ALL ORDER BY ALL;

-- name: by_name
-- Modules of one type count as one: Linear_3 and Linear_4 are Linear.
WITH sources AS (
    SELECT k.kind, name_id, category, sum(ns) AS ns,
        if(role = 'module', regexp_replace(name, '^nn\.Module: |_\d+$', '', 'g'), name) AS source
    FROM kernel_kinds k LEFT JOIN stack_owners USING (stack_id) LEFT JOIN labels ON label_id = source_id GROUP BY ALL
)
SELECT name, first(category ORDER BY ns DESC, category)::VARCHAR, first(source ORDER BY ns DESC, source)
FROM sources JOIN work_names USING (kind, name_id) GROUP BY name;

-- name: by_activity
SELECT activity_id, category = 'matmul' AS is_matmul,
    category = 'attention' AS is_attention, category = 'elementwise' AND NOT is_fused AS is_elementwise,
    category IN ('elementwise', 'copy', 'reduction') AND class = 'compute' AS moves_memory,
    coalesce(is_softmax, false) AS is_softmax, category = 'matmul' AND coalesce(contains(op, 'bmm'), true) AS may_be_batched,
    coalesce(contains(op, 'bmm'), false) AS is_batched,
    precision IS NOT DISTINCT FROM 'float32' AS is_float32, precision IS NOT DISTINCT FROM 'tf32' AS is_tf32
FROM classified;
