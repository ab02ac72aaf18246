-- What the host's timeline needs to know beyond its spans.
-- Needs: call_causes, labels, polling_loops, raw_memory, raw_samples, span_counts, threads, work. Makes: nothing.

-- name: launching_threads
-- Gloo's threads launch nothing, but the main thread waits for them all the same. And where threads take
-- turns at making the steps, as a server's do, each one that runs ops counts, GPU or not.
WITH calls AS (
    SELECT pid, thread, kind, role, labels.name FROM span_counts JOIN labels USING (label_id) JOIN threads USING (pid, tid)
),
take_turns AS (
    SELECT pid FROM calls WHERE starts_with(name, 'whyidle.step#') GROUP BY pid HAVING count(DISTINCT thread) > 1
)
SELECT thread FROM work WHERE thread IS NOT NULL
UNION SELECT thread FROM calls WHERE role = 'collective' OR kind = 'op' AND pid IN (FROM take_turns);

-- name: call_causes
FROM call_causes;

-- name: large_frees
SELECT thread, time_ns - origin_ns() AS time_ns, -bytes AS bytes FROM raw_memory JOIN threads USING (pid, tid)
WHERE device < 0 AND bytes <= -1e6 AND abs(time_ns::DOUBLE - origin_ns()) < 1e17;

-- name: polling_loops
SELECT thread, start_ns, end_ns FROM polling_loops;

-- name: compiler_samples
-- The CPU samples of each thread that is ever in one of NVIDIA's compilers.
SELECT thread, time_ns - origin_ns() AS time_ns, coalesce(like_(library, 'ptxjitcompiler|nvvm|nvrtc|nvJitLink'), false) AS compiles
FROM raw_samples JOIN threads USING (pid, tid) QUALIFY bool_or(compiles) OVER (PARTITION BY thread);
