-- What the database's settings go by.
-- Needs: raw_activities, raw_spans. Makes: nothing.

-- name: limits
SELECT current_setting('threads'), parse_formatted_bytes(current_setting('memory_limit'));

-- name: events
SELECT (SELECT count(*) FROM raw_spans) + (SELECT count(*) FROM raw_activities);

-- name: other_optimizers
SELECT string_agg(name, ',') FROM duckdb_optimizers() WHERE NOT list_contains($needed, name);
