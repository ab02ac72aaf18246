-- Where the host was blocked on the device, and on which activity. A wait that happened to be free is
-- listed too, with no length, because under another scenario it may not be.
-- Needs: blocking_launches, calls, copy_calls, labels, polling_loops, polls, queue_depth, recorded_waits, work. Makes:
-- waits, blocked; and keeps only the polling_loops that are waits.

-- CUDA queues hold about a thousand launches; fewer when arguments are large.
CREATE MACRO deep_queue() AS 256;
-- A launch waited for room in the queue if it took this many times as long as usual. The first factor applies behind a
-- deep queue, and the second behind any queue.
CREATE MACRO throttled_deep() AS 4;
CREATE MACRO throttled_any() AS 40;

-- For each process, this lists the moments at which an activity ended.
CREATE TEMP TABLE finished AS
SELECT pid, end_ns, max(activity_id) AS activity_id,
    min(coalesce(launch_start_ns, start_ns)) AS issued_ns
FROM work GROUP BY pid, end_ns;

-- For each launch time, this has the activity that ends last among all that the process had launched by then.
CREATE TEMP TABLE issued AS
SELECT pid, issued_ns, (latest >> 32)::BIGINT AS end_ns, id_in(latest) AS activity_id
FROM (
    SELECT pid, least(launch_start_ns, start_ns) AS issued_ns,
        max(time_and_id(end_ns, activity_id)) OVER (PARTITION BY pid ORDER BY issued_ns) AS latest
    FROM work
);

CREATE TABLE waits AS
WITH usual AS (
    SELECT label_id, greatest(quantile_disc(end_ns - start_ns, 0.1), 1000) AS call_ns,
        least(call_ns, if(contains(name, 'Graph'), NULL, unthrottled_launch_ns())) AS with_room_ns
    FROM calls JOIN labels USING (label_id) GROUP BY label_id, name
),
-- A launch that takes far longer than usual, and whose work still queues afterwards, waited for room.
throttled AS (
    SELECT span_id, pid, start_ns, end_ns FROM calls JOIN usual USING (label_id)
    JOIN (SELECT launch_id AS span_id, min(depth) AS depth FROM queue_depth WHERE launch_id IS NOT NULL GROUP BY ALL)
        USING (span_id)
    WHERE depth > 1 AND span_id NOT IN (SELECT span_id FROM copy_calls WHERE blocks)
        AND end_ns - start_ns > CASE WHEN depth >= deep_queue()
            THEN with_room_ns * throttled_deep() ELSE call_ns * throttled_any() END
),
-- A stream may itself wait for another's event. So the profiler's record of what a sync waited for counts only if the
-- sync returned when that work ended.
on_record AS (
    SELECT span_id, pid, start_ns, end_ns, awaited, done_ns FROM recorded_waits JOIN calls USING (span_id)
    WHERE role <> 'event_wait' AND end_ns - greatest(start_ns, done_ns) BETWEEN -clock_tolerance_ns() AND wake_up_ns()
),
-- Each of these calls may wait from start_ns to end_ns, for work launched before covers_ns.
candidates AS (
    SELECT span_id, pid, start_ns, end_ns, start_ns AS covers_ns, if(role = 'free', 'memory', 'sync') AS reason
    FROM calls ANTI JOIN on_record USING (span_id) WHERE role IN ('sync', 'free') AND outermost
    UNION ALL   -- if the trace does not say which event a sync waits for, the latest event is assumed
    SELECT c.span_id, c.pid, c.start_ns, c.end_ns, coalesce(r.start_ns, c.start_ns), 'sync'
    FROM (FROM calls ANTI JOIN on_record USING (span_id) WHERE role = 'event_sync' AND outermost) c
    ASOF LEFT JOIN (FROM calls WHERE role = 'event_record') r ON c.pid = r.pid AND c.start_ns >= r.start_ns
    UNION ALL
    SELECT span_id, pid, start_ns, greatest(least(copy_start_ns, end_ns), start_ns), start_ns, cause FROM copy_calls WHERE blocks
    UNION ALL
    SELECT span_id, pid, start_ns, end_ns, start_ns, 'queue' FROM throttled
    UNION ALL
    SELECT span_id, pid, start_ns, end_ns, start_ns, 'sync' FROM polling_loops
),
resolved AS (
    SELECT c.*,
        i.end_ns <= c.end_ns + clock_tolerance_ns() AND reason <> 'queue' AS drained,
        -- A call that did not drain the device waited for the last work to end before the call returned.
        CASE WHEN drained THEN i.activity_id WHEN f.issued_ns < c.start_ns THEN f.activity_id END AS awaited,
        CASE WHEN drained THEN i.end_ns ELSE f.end_ns END AS done_ns
    FROM candidates c
    ASOF LEFT JOIN issued i ON c.pid = i.pid AND c.covers_ns > i.issued_ns
    ASOF LEFT JOIN finished f ON c.pid = f.pid AND c.end_ns >= f.end_ns
)
SELECT span_id, pid, reason, start_ns, least(greatest(done_ns, start_ns), end_ns) AS end_ns, awaited,
    coalesce(drained AND covers_ns = start_ns, false) AS awaits_all
FROM resolved LEFT JOIN (SELECT span_id, last_refusal_ns FROM polling_loops) USING (span_id)
WHERE awaited IS NOT NULL AND (reason <> 'queue' OR done_ns > start_ns)
    -- Polling is a wait if it stopped as soon as some work had ended.
    AND (last_refusal_ns IS NULL OR done_ns > greatest(last_refusal_ns - wake_up_ns(), start_ns))
UNION ALL
SELECT span_id, pid, 'sync', start_ns, least(greatest(done_ns, start_ns), end_ns), awaited, false FROM on_record WHERE awaited IS NOT NULL
UNION ALL   -- after the earlier work, a blocking copy waits for the copy itself
SELECT span_id, pid, cause, least(greatest(copy_start_ns, start_ns), end_ns), least(greatest(copy_end_ns, start_ns), end_ns),
    activity_id, false
FROM copy_calls WHERE blocks AND copy_end_ns <= end_ns + clock_tolerance_ns()
UNION ALL
SELECT span_id, pid, 'launch', start_ns, end_ns, activity_id, false FROM blocking_launches;

DROP TABLE finished;
DROP TABLE issued;
DELETE FROM polling_loops WHERE span_id NOT IN (SELECT span_id FROM waits);

-- A sync is blocked time from end to end, even when the trace lacks the work that it waited for.
CREATE TABLE blocked AS
SELECT span_id, max(ns)::BIGINT AS blocked_ns FROM (
    SELECT span_id, sum(end_ns - start_ns) AS ns FROM waits GROUP BY span_id
    UNION ALL SELECT span_id, end_ns - start_ns FROM calls WHERE role IN ('sync', 'event_sync') AND outermost
    UNION ALL SELECT span_id, end_ns - start_ns FROM polls SEMI JOIN polling_loops USING (loop) JOIN calls USING (span_id)
    -- The first copy of all has no earlier work to wait for. If it is slow to begin, it is making the context.
    UNION ALL
    SELECT span_id, end_ns - if(start_ns > (SELECT min(least(launch_start_ns, start_ns)) FROM work), start_ns, least(copy_start_ns, end_ns))
    FROM copy_calls WHERE blocks AND (cause = 'sync' OR copy_end_ns > end_ns)
) GROUP BY span_id;
