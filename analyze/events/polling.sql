-- Loops that ask whether the GPU is done.
-- Needs: calls, work. Makes: polls, which polling.py fills, and polling_loops.

-- name: prepare
CREATE TABLE polls (span_id INTEGER, loop INTEGER);
CREATE TABLE polling_loops (
    loop INTEGER, span_id INTEGER, thread INTEGER, pid BIGINT, start_ns BIGINT, end_ns BIGINT, last_refusal_ns BIGINT
);

-- name: loops
-- A loop takes the span_id of its last call. A thread that launches nothing, such as a watchdog, cannot delay the GPU,
-- so its loops are left out.
INSERT INTO polling_loops BY NAME
SELECT loop, max(span_id) AS span_id, thread, pid, min(start_ns) AS start_ns, max(end_ns) AS end_ns,
    max(start_ns, 2)[2] AS last_refusal_ns
FROM polls JOIN calls USING (span_id) WHERE thread IN (SELECT thread FROM work) GROUP BY ALL;
