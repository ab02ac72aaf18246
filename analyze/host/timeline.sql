-- What the host's timeline needs to know beyond its spans.
-- Needs: work, span_counts, labels, threads, call_causes, polling_loops. Makes: nothing.

-- name: launching_threads
-- Gloo's threads launch nothing, but the main thread waits for them all the same.
SELECT thread FROM work WHERE thread IS NOT NULL
UNION SELECT thread FROM span_counts JOIN labels USING (label_id) JOIN threads USING (pid, tid) WHERE role = 'collective';

-- name: call_causes
FROM call_causes;

-- name: polling_loops
SELECT thread, start_ns, end_ns FROM polling_loops;
