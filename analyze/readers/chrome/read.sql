-- Chrome trace events, a piece of the file at a time.
-- Needs: nothing. Makes: the schema chrome; for TensorFlow and JAX, chrome.events.

-- name: prepare
CREATE SCHEMA chrome;
-- `ts` is a double or a decimal. Its whole part and its fraction are scaled separately, so that no digit is lost.
-- Absurd times become NULL.
CREATE MACRO chrome.start_in_ns(ts) AS
    CASE WHEN abs(ts::DOUBLE) < 4e15 THEN trunc(ts)::BIGINT * 1000 + ((ts - trunc(ts)) * 1000)::BIGINT END;
CREATE MACRO chrome.duration_in_ns(dur) AS CASE WHEN abs(dur) < 1e13 THEN round(dur * 1000)::BIGINT END;
-- Process and thread ids may be text.
CREATE MACRO chrome.numeric_id(id) AS coalesce(TRY_CAST(id AS BIGINT), (hash(id) >> 33)::BIGINT);

-- name: prepare_xla
CREATE TABLE chrome.events (
    piece INTEGER, ph VARCHAR, name VARCHAR, pid BIGINT, tid BIGINT, start_ns BIGINT, end_ns BIGINT, args JSON
);

-- name: xla_piece
-- The result says whether the piece has begin or end events.
INSERT INTO chrome.events
SELECT $piece, ph, name, chrome.numeric_id(pid), chrome.numeric_id(tid), chrome.start_in_ns(ts),
    chrome.start_in_ns(ts) + chrome.duration_in_ns(dur), args
FROM read_json($file, format = 'array', records = true, ignore_errors = true, maximum_object_size = $size,
    hive_partitioning = false, columns = {ph: 'VARCHAR', name: 'VARCHAR', pid: $id, tid: $id, ts: $time, dur: 'DOUBLE', args: 'JSON'})
WHERE ph IN ('X', 'M', 'B', 'E');
SELECT EXISTS (FROM chrome.events WHERE piece = $piece AND ph IN ('B', 'E'));

-- name: clean_up
DROP SCHEMA chrome CASCADE;
