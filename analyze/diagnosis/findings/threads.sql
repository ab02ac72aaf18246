-- The figures that the findings of threads.py go by.
-- Needs: labels, span_counts, threads, work. Makes: nothing.

-- name: bystanders
-- The process's other threads that run Python and launch nothing, the busiest first.
SELECT thread FROM span_counts JOIN labels USING (label_id) JOIN threads USING (pid, tid)
WHERE pid = focus_pid() AND NOT is_main AND thread NOT IN (SELECT thread FROM work WHERE thread IS NOT NULL)
GROUP BY thread HAVING bool_or(kind = 'python') AND NOT bool_or(role = 'backward')
ORDER BY sum(spans) DESC, thread LIMIT 4;
