-- Time in which a device probably ran work that the trace lacks. Its gaps are then not known to be idle.
-- Needs: blocked, call_causes, calls, host_spans, labels, lost_launches, threads, work. Makes: unseen, lost_work.

-- name: backlog
-- The trace lacks work that was launched before the recording began. Until the first sync has emptied the queue, such
-- work shows in two ways: a stream's first activity waits far longer than any later activity, or the first sync waits
-- for a long time although no recorded work is running.
CREATE TABLE unseen AS
WITH stalled AS (
    -- A small read returns only when it is done, so it waits within its call.
    SELECT device, pid, start_ns, launch_start_ns,
        start_ns - greatest(if(cause = 'sync', launch_start_ns, launch_end_ns), busy_until_ns) AS wait_ns,
        activity_id = first_id AS is_first,
        max(if(is_first, 0, wait_ns)) OVER (PARTITION BY device) AS longest_later_ns
    FROM work JOIN (SELECT device, stream, min(activity_id) AS first_id FROM work GROUP BY ALL) USING (device, stream)
    LEFT JOIN call_causes ON span_id = launch_id
    WHERE launch_id IS NOT NULL AND wait_ns > driver_delay_ns() AND cause IS DISTINCT FROM 'warmup'
),
first_sync AS (
    SELECT pid, arg_min(start_ns, end_ns) AS called_ns, min(end_ns) AS emptied_ns FROM calls WHERE role = 'sync' GROUP BY pid
),
backlog AS (
    SELECT device, pid, start_ns AS end_ns FROM stalled LEFT JOIN first_sync USING (pid)
    WHERE is_first AND wait_ns > 2 * longest_later_ns AND coalesce(launch_start_ns < emptied_ns, true)
    UNION ALL
    SELECT device, pid, emptied_ns
    FROM first_sync JOIN (SELECT pid, mode(device) AS device, min(start_ns) AS first_ns FROM work GROUP BY pid) USING (pid)
    -- With nothing to wait for, a sync takes far less than a millisecond, even the first.
    WHERE emptied_ns <= first_ns AND emptied_ns - called_ns > 1_000_000
)
-- The work was launched by launched_ns. With ends_at_work, its end is seen: later work starts there, or a sync returns.
SELECT device, pid, -4e18::BIGINT AS start_ns, end_ns, -4e18::BIGINT AS launched_ns, true AS ends_at_work FROM backlog
-- If the trace shows CUDA starting up, there was no earlier work, and the long wait was for the start-up.
LEFT JOIN (
    SELECT pid, min(start_ns) AS started_ns FROM calls JOIN labels USING (label_id)
    WHERE like_(name, '^(cu|hip)Init$|GetLoadingMode|CtxCreate') GROUP BY pid
) USING (pid)
WHERE coalesce(started_ns > end_ns, true);

-- name: thinned_graphs
-- Each launch of a graph runs the same kernels. A launch with fewer kernels than most launches from the same call stack
-- has lost some. They ran in the long gaps between its kernels, or in the gap after its last kernel.
INSERT INTO unseen
WITH sizes AS (
    SELECT launch_id, device, stack_id, count(*) AS kernels, max(activity_id) AS last_id FROM work
    WHERE launch_id IN (SELECT span_id FROM calls JOIN labels USING (label_id) WHERE contains(name, 'GraphLaunch')) GROUP BY ALL
),
usual AS (
    SELECT stack_id, kernels AS usual_kernels FROM sizes GROUP BY stack_id, kernels
    QUALIFY count(*) > sum(count(*)) OVER (PARTITION BY stack_id) / 2
),
thinned AS (FROM sizes JOIN usual USING (stack_id) WHERE kernels < usual_kernels)
SELECT device, pid, greatest(launch_end_ns, busy_until_ns) AS since_ns, start_ns, launch_start_ns, false FROM work
WHERE start_ns - since_ns > driver_delay_ns()
    AND (launch_id IN (SELECT launch_id FROM thinned) OR activity_id IN (SELECT last_id + 1 FROM thinned) AND launch_id IS NOT NULL);

-- name: cut_off
-- When the profiler's buffer is full, or the file is cut short, calls and kernels both stop while ops go on. A later op
-- has lost its launch if its call stack nearly always launched before. A program that really moves on to CPU work first
-- waits for the GPU, so nothing was cut off if the last call is a wait.
CREATE TABLE cut_off AS
WITH last_call AS (
    SELECT max(end_ns) AS cut_ns FROM calls
    HAVING arg_max(role, end_ns) NOT IN ('sync', 'event_sync', 'copy', 'free', 'profiler')
),
ops AS (
    SELECT o.span_id, pid, o.stack_id, start_ns, end_ns, cut_ns, launch_stack
    FROM host_spans o JOIN labels USING (label_id) JOIN threads USING (thread) CROSS JOIN last_call
    LEFT JOIN (
        SELECT parent_id, min(stack_id) AS launch_stack FROM host_spans WHERE span_id IN (SELECT launch_id FROM work) GROUP BY ALL
    ) l ON l.parent_id = o.span_id
    WHERE kind = 'op'
),
launching AS (
    SELECT stack_id, min(launch_stack) AS launch_stack FROM ops WHERE end_ns <= cut_ns
    GROUP BY ALL HAVING count(launch_stack) >= 0.9 * count(*)
)
SELECT span_id, pid, l.launch_stack AS stack_id, start_ns, end_ns, cut_ns
FROM ops JOIN launching l USING (stack_id) WHERE start_ns > cut_ns;

INSERT INTO lost_launches BY NAME SELECT * EXCLUDE (cut_ns) FROM cut_off;
INSERT INTO unseen SELECT focus_device(), pid, cut_ns, max(end_ns), cut_ns, false FROM cut_off GROUP BY pid, cut_ns;

-- name: lost_launches
SELECT count(*) FROM lost_launches;

-- name: lost
-- A launch whose kernel is lost is taken to run as long as the other launches from its call stack, or else as long as
-- the median launch.
CREATE TABLE lost_work AS
WITH recorded AS (SELECT stack_id, sum(end_ns - start_ns) AS ns FROM work WHERE launch_id IS NOT NULL GROUP BY launch_id, stack_id)
SELECT pid, start_ns, end_ns, coalesce(twin_ns, (SELECT median(ns) FROM recorded), 0)::BIGINT AS ns
FROM lost_launches LEFT JOIN (SELECT stack_id, avg(ns) AS twin_ns FROM recorded GROUP BY ALL) USING (stack_id);

-- The kernels of consecutive lost launches ran between the recorded activities around them. They ran for their
-- estimated time, or longer if the host was still blocked or the next activity still had to wait.
INSERT INTO unseen
WITH recorded AS (
    SELECT pid, launch_start_ns, min(device) AS device, min(launch_end_ns) AS launch_end_ns, min(start_ns) AS start_ns,
        max(end_ns) AS end_ns
    FROM work WHERE launch_id IS NOT NULL GROUP BY ALL
),
runs AS (
    SELECT l.pid, coalesce(b.device, a.device, focus_device()) AS device, min(l.start_ns) AS first_ns, max(l.start_ns) AS last_ns,
        greatest(greatest(first_ns, a.end_ns) + sum(ns), max(l.end_ns + ns)) AS estimated_end_ns,
        coalesce(b.launch_start_ns, 4e18::BIGINT) AS next_launch_ns, b.start_ns AS next_start_ns,
        coalesce(b.start_ns > b.launch_end_ns + driver_delay_ns(), false) AS next_waited
    FROM lost_work l
    ASOF LEFT JOIN recorded a ON l.pid = a.pid AND l.start_ns > a.launch_start_ns
    ASOF LEFT JOIN recorded b ON l.pid = b.pid AND l.start_ns <= b.launch_start_ns
    GROUP BY l.pid, a.device, a.end_ns, b.device, b.launch_start_ns, b.launch_end_ns, b.start_ns
),
blocking AS (
    SELECT pid, start_ns, end_ns FROM calls JOIN blocked USING (span_id) WHERE blocked_ns > driver_delay_ns()
)
SELECT device, r.pid, first_ns,
    CASE WHEN next_waited THEN next_start_ns
         ELSE least(greatest(estimated_end_ns, CASE WHEN c.start_ns > first_ns THEN c.end_ns END), next_start_ns) END,
    last_ns, next_waited
FROM runs r ASOF LEFT JOIN blocking c ON r.pid = c.pid AND r.next_launch_ns > c.start_ns;

-- name: intervals
SELECT start_ns, end_ns FROM unseen WHERE device = $device AND start_ns < end_ns ORDER BY start_ns;
