-- Each device activity with the host call that launched it.
-- Needs: communicating_stacks, host_spans, labels, raw_activities, threads, valid_activities, work_names. Makes: calls,
-- work, queue_depth, lost_launches, and the one-row table focus.

CREATE TABLE calls AS
SELECT span_id, t.thread, pid, l.label_id, role, stack_id, start_ns, end_ns, nullif(link, -1)::BIGINT AS correlation,
    outermost_call = span_id AS outermost
FROM host_spans JOIN labels l USING (label_id) JOIN threads t USING (thread)
WHERE kind = 'api';

-- Links go by correlation id, and by process where the format has one. The outermost call is the launch.
-- Each of the next three statements has one large join or sort. With two in one, DuckDB can run out of memory.
CREATE TEMP TABLE launches AS
WITH scoped AS NOT MATERIALIZED (
    SELECT if(EXISTS (FROM raw_activities WHERE pid IS NOT NULL), pid, 0) AS scope,
        correlation, span_id, pid, thread, stack_id, start_ns, end_ns
    FROM calls WHERE correlation IS NOT NULL
),
shared_ids AS (
    -- Of calls that begin together, the outermost has the lowest span_id.
    SELECT scope, correlation, id_in(min(time_and_id(start_ns, span_id))) AS outermost_id
    FROM scoped GROUP BY ALL HAVING count(*) > 1
)
SELECT scoped.* FROM scoped LEFT JOIN shared_ids USING (scope, correlation) WHERE coalesce(span_id = outermost_id, true);

CREATE TEMP TABLE linked AS
SELECT a.kind, name_id, device, coalesce(stream, 0) AS stream, a.correlation,
    if(may_communicate AND c.stack_id IN (FROM communicating_stacks), 'collective', class_by_name) AS class,
    CASE WHEN bytes BETWEEN 0 AND 1e13 THEN bytes END AS bytes,   -- more is damage, and sums of it would overflow
    a.start_ns - origin_ns() AS start_ns, a.end_ns - origin_ns() AS end_ns,
    coalesce(a.pid, c.pid) AS own_pid, c.span_id AS launch_id, c.thread, c.stack_id,
    c.start_ns AS launch_start_ns, c.end_ns AS launch_end_ns
FROM valid_activities a
JOIN work_names USING (kind, name_id)
LEFT JOIN launches c ON c.scope = coalesce(a.pid, 0) AND c.correlation = a.correlation;
DROP TABLE launches;

CREATE TABLE work AS
WITH numbering AS (SELECT device, sum(count(*)) OVER (ORDER BY device) - count(*) AS first_id FROM linked GROUP BY device)
SELECT (first_id + position - 1)::INTEGER AS activity_id, * EXCLUDE (first_id, position, own_pid),
    coalesce(own_pid, (SELECT first(pid ORDER BY weight DESC, thread) FROM threads), 0) AS pid
FROM (
    SELECT *, row_number() OVER in_order AS position,
        -- These are the latest ends among earlier activities: of any class, of any but collectives, and of computing.
        max(end_ns) OVER earlier AS busy_until_ns,
        max(CASE WHEN class <> 'collective' THEN end_ns END) OVER earlier AS local_until_ns,
        max(CASE WHEN class = 'compute' THEN end_ns END) OVER earlier AS compute_until_ns
    FROM linked
    -- Of several that start together, the one launched first comes first, and so ends the gap.
    WINDOW in_order AS (
        PARTITION BY device ORDER BY start_ns, launch_start_ns NULLS LAST, end_ns, stream, name_id, correlation),
    earlier AS (in_order ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
) JOIN numbering USING (device);
DROP TABLE linked;

-- How many activities were launched and not yet started, after each launch and each start.
CREATE TABLE queue_depth AS
SELECT device, time_ns, launch_id,
    sum(change) OVER (PARTITION BY device ORDER BY time_ns, change DESC, launch_id ROWS UNBOUNDED PRECEDING)::INTEGER
        AS depth
FROM (
    SELECT device, least(launch_start_ns, start_ns) AS time_ns, 1 AS change, launch_id FROM work WHERE launch_id IS NOT NULL
    UNION ALL
    SELECT device, start_ns, -1, NULL FROM work WHERE launch_id IS NOT NULL
);

-- The verdict speaks of the busiest device, and steps are those of the process that feeds it.
CREATE TABLE focus AS
WITH busiest AS (
    SELECT device FROM work GROUP BY device
    ORDER BY sum(greatest(end_ns - greatest(start_ns, busy_until_ns), 0)) DESC, device LIMIT 1
),
feeder AS (
    SELECT coalesce(
        (SELECT pid FROM work WHERE device = (FROM busiest) GROUP BY pid ORDER BY sum(end_ns - start_ns) DESC, pid LIMIT 1),
        (SELECT first(pid ORDER BY weight DESC, thread) FROM threads)) AS pid
)
SELECT (FROM busiest) AS focus_device, pid AS focus_pid,
    (SELECT thread FROM threads t WHERE is_main AND t.pid = feeder.pid) AS main_thread
FROM feeder;

-- A launch is lost if the trace has no kernel for it. A launch that is captured into a CUDA graph runs no kernel, so it
-- is not lost.
CREATE TABLE lost_launches AS
SELECT l.* FROM (
    SELECT span_id, pid, stack_id, start_ns, end_ns FROM calls ANTI JOIN work ON launch_id = span_id WHERE role = 'launch' AND outermost
) l
ASOF LEFT JOIN (SELECT pid, start_ns, role FROM calls WHERE role IN ('capture_begin', 'capture_end')) capture
    ON l.pid = capture.pid AND l.start_ns >= capture.start_ns
WHERE capture.role IS DISTINCT FROM 'capture_begin';
