-- The figures that the findings of host_code.py go by.
-- Needs: idle_causes, raw_samples, threads. Makes: nothing.

-- name: samples
-- What the main thread was computing, by CPU samples, while it kept the device waiting.
SELECT coalesce(function || ' in ', '') || library AS name, count(*) / sum(count(*)) OVER () AS share
FROM (
    SELECT time_ns - origin_ns() AS time_ns, function, library FROM raw_samples JOIN threads USING (pid, tid)
    WHERE thread = main_thread()
) s
ASOF JOIN (FROM idle_causes WHERE cause = 'host_code' AND device = coalesce(focus_device(), -1)) i
    ON s.time_ns >= i.start_ns
WHERE s.time_ns < i.end_ns GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 2;
