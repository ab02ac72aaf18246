-- A kind, name and role for each distinct span. Rules about names run once for each name, and not for each span.
-- Needs: names, raw_spans, the macros that give roles. Makes: label_of, labels.

-- name: prepare
-- One row per distinct kind and name of span. Where the profiler has no Python tracer, `whyidle run` records
-- frames as ranges. A program that numbers its ranges ("batch 17") by the thousand would make a label of each,
-- so the numbers are then folded, in the ranges that differ by nothing else.
CREATE TABLE label_of AS
WITH distinct_spans AS (
    SELECT kind, name_id, coalesce(name, '(unnamed)') AS name,
        kind = 'python' OR kind IN ('op', 'range') AND coalesce(like_(name, '(\.py|>)\(\d+\): \S+$'), false) AS is_frame
    FROM (SELECT DISTINCT kind, name_id FROM raw_spans) LEFT JOIN names USING (name_id)
),
patterns AS (
    SELECT *, CASE WHEN kind = 'range' AND NOT is_frame AND NOT starts_with(name, 'nn.Module: ')
        AND count(*) OVER (PARTITION BY kind) > 5000 THEN regexp_replace(name, '\d+', 'N', 'g') END AS pattern
    FROM distinct_spans
)
SELECT *, (dense_rank() OVER (ORDER BY name, kind) - 1)::INTEGER AS label_id
FROM (
    SELECT kind, name_id, is_frame, if(count(pattern) OVER (PARTITION BY pattern) > 1, pattern, name) AS name
    FROM patterns
);

CREATE TABLE labels (label_id INTEGER, name VARCHAR, role VARCHAR, kind span_kind);

-- name: kinds
-- Each has a statement of its own, so that a trace does not pay for the rules of a kind that it lacks.
SELECT DISTINCT CASE WHEN is_frame THEN 'python' WHEN kind = 'range' THEN 'op' ELSE kind::VARCHAR END FROM label_of;

-- name: api
INSERT INTO labels SELECT label_id, name, api_role(name), kind FROM label_of WHERE kind = 'api' GROUP BY label_id, name, kind;

-- name: os
INSERT INTO labels SELECT label_id, name, os_role(name), kind FROM label_of WHERE kind = 'os' GROUP BY label_id, name, kind;

-- name: overhead
INSERT INTO labels
SELECT label_id, name, overhead_role(name), kind FROM label_of WHERE kind = 'overhead' GROUP BY label_id, name, kind;

-- name: op
-- Old torch versions and emit_nvtx record user ranges as ops.
INSERT INTO labels
SELECT label_id, name, role,
    CASE WHEN role IN ('step', 'input', 'module', 'optimizer', 'framework')
              OR like_(name, '^[^:]* [^:]*$') AND NOT starts_with(name, 'Torch') THEN 'range'
         ELSE kind END
FROM (
    SELECT label_id, name, kind, op_role(name, kind) AS role
    FROM label_of WHERE kind IN ('op', 'range') AND NOT is_frame GROUP BY label_id, name, kind
);
