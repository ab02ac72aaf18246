-- Time in which a device probably ran work that the trace lacks. Its gaps are then not known to be idle.
-- Needs: work, calls, lost_launches, call_causes, blocked. Makes: unseen, lost_work.

-- name: backlog
-- Work that was launched before the recording is not in it. It shows as a stream's first activity that waits far
-- longer than any later one, before any sync has emptied the queue.
CREATE TABLE unseen AS
WITH stalled AS (
    SELECT device, pid, start_ns, launch_start_ns, start_ns - greatest(launch_end_ns, busy_until_ns) AS wait_ns,
        activity_id = first_id AS is_first,
        max(if(is_first, 0, wait_ns)) OVER (PARTITION BY device) AS longest_later_ns
    FROM work JOIN (SELECT device, stream, min(activity_id) AS first_id FROM work GROUP BY ALL) USING (device, stream)
    WHERE launch_id IS NOT NULL AND wait_ns > driver_delay_ns()
        AND launch_id NOT IN (SELECT span_id FROM call_causes WHERE cause = 'warmup')
)
-- The work was launched by launched_ns. With ends_at_work, its end is seen: later work starts there.
SELECT device, pid, -4e18::BIGINT AS start_ns, start_ns AS end_ns, -4e18::BIGINT AS launched_ns, true AS ends_at_work
FROM stalled LEFT JOIN (SELECT pid, min(end_ns) AS emptied_ns FROM calls WHERE role = 'sync' GROUP BY pid) USING (pid)
WHERE is_first AND wait_ns > 2 * longest_later_ns AND coalesce(launch_start_ns < emptied_ns, true);

-- name: lost_launches
SELECT count(*) FROM lost_launches;

-- name: lost
-- A launch whose kernel is lost is taken to run as long as others from the same place, or else as the usual one.
CREATE TABLE lost_work AS
WITH recorded AS (SELECT stack_id, sum(end_ns - start_ns) AS ns FROM work WHERE launch_id IS NOT NULL GROUP BY launch_id, stack_id)
SELECT pid, start_ns, end_ns, coalesce(twin_ns, (SELECT median(ns) FROM recorded), 0)::BIGINT AS ns
FROM lost_launches LEFT JOIN (SELECT stack_id, avg(ns) AS twin_ns FROM recorded GROUP BY ALL) USING (stack_id);

-- Lost launches in a row ran between the recorded ones around them: for their estimated time, for as long as the
-- host was blocked meanwhile, and for as long as the next activity had to wait.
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
