-- A kind, name and role for each distinct span. Rules about names run once for each name, and not for each span.
-- Needs: names, raw_spans, the macros that give roles. Makes: label_of, labels.

-- One row per distinct kind and name of span. A program that numbers its ranges ("batch 17") by the
-- thousand would make a label of each, so their numbers are then folded.
CREATE TABLE label_of AS
SELECT kind, name_id, name, (dense_rank() OVER (ORDER BY name, kind) - 1)::INTEGER AS label_id
FROM (
    SELECT kind, name_id,
        CASE WHEN kind = 'range' AND count(*) OVER (PARTITION BY kind) > 5000
             THEN regexp_replace(name, '\d+', 'N', 'g') ELSE coalesce(name, '(unnamed)') END AS name
    FROM (SELECT DISTINCT kind, name_id FROM raw_spans) LEFT JOIN names USING (name_id)
);

-- Old torch versions and emit_nvtx record user ranges as ops. Where the profiler has no Python tracer,
-- `whyidle run` records frames as ranges.
CREATE TABLE labels AS
SELECT label_id, name, role,
    CASE WHEN is_frame THEN 'python'
         WHEN kind = 'op' AND (role IN ('step', 'input', 'module', 'optimizer', 'framework')
                               OR like_(name, '^[^:]* [^:]*$') AND NOT starts_with(name, 'Torch')) THEN 'range'
         ELSE kind END::span_kind AS kind
FROM (
    SELECT *, kind = 'python' OR kind IN ('op', 'range') AND like_(name, '(\.py|>)\(\d+\): \S+$') AS is_frame,
        CASE WHEN is_frame THEN python_role(name, package_path(name), are_bare)
             WHEN kind = 'api' THEN api_role(name)
             WHEN kind = 'os' THEN os_role(name)
             WHEN kind = 'overhead' THEN overhead_role(name)
             ELSE op_role(name) END AS role
    FROM (SELECT DISTINCT label_id, kind, name FROM label_of), jax_files
)
ORDER BY label_id;
