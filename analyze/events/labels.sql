-- A number for each distinct kind and name of span. Rules about names run once for each, and not for each span.
-- Needs: raw_names, raw_spans. Makes: names, like_(), label_of, and the empty table labels.

-- name: prepare
CREATE TABLE names AS SELECT name_id, min(name) AS name FROM raw_names GROUP BY name_id;

CREATE MACRO like_(name, pattern) AS regexp_matches(name, pattern);

-- Where the profiler has no Python tracer, `whyidle run` records frames as ranges.
CREATE TABLE label_of AS
SELECT *, kind = 'python' OR kind IN ('op', 'range') AND like_(name, '(\.py|>)\(\d+\): \S+$') AS is_frame,
    (row_number() OVER (ORDER BY name, kind) - 1)::INTEGER AS label_id
FROM (
    SELECT kind, name_id, coalesce(name, '(unnamed)') AS name
    FROM (SELECT DISTINCT kind, name_id FROM raw_spans) LEFT JOIN names USING (name_id)
);

CREATE TABLE labels (label_id INTEGER, name VARCHAR, role VARCHAR, kind span_kind);

-- name: kinds
SELECT if(is_frame, 'python', kind::VARCHAR), count(*) FROM label_of GROUP BY ALL;

-- name: fold_numbers
-- Ranges that differ only by their numbers become one: "batch 17" and "batch 18" are both "batch N".
CREATE OR REPLACE TABLE label_of AS
SELECT *, (dense_rank() OVER (ORDER BY name, kind) - 1)::INTEGER AS label_id
FROM (
    SELECT kind, name_id, if(count(folded) OVER (PARTITION BY folded) > 1, folded, name) AS name, is_frame
    FROM (
        SELECT *, CASE WHEN kind = 'range' AND NOT is_frame AND NOT starts_with(name, 'nn.Module: ')
                       THEN regexp_replace(name, '\d+', 'N', 'g') END AS folded
        FROM label_of
    )
);
