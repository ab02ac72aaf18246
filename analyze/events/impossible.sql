-- Activities whose recorded end cannot be true. ROCm's tracer at times gives a kernel a duration of seconds.
-- Needs: label_of, labels, notices, raw_activities, raw_spans, span_counts, work_names. Makes: suspects, impossible;
-- and leaves those out of valid_activities, with a notice.

-- name: suspects
-- An activity is a suspect if it runs on long after a blocking call has returned, or lasts longer than the host's whole
-- recording. Neither is proof: the call may have waited for another stream, and a host may never wait.
CREATE MACRO recording_ns() AS (SELECT greatest(max(last_ns) - min(first_ns), 10_000_000) FROM span_counts);
CREATE VIEW blocking_returns AS
SELECT pid, correlation, end_ns AS returned_ns, like_(l.name, '(Device|Ctx|Thread)Synchronize') AS is_device_sync
FROM raw_spans JOIN label_of USING (kind, name_id) JOIN labels l USING (label_id)
WHERE role = 'sync' OR role = 'copy' AND NOT contains(l.name, 'Async');

CREATE TABLE suspects AS
SELECT a.*, coalesce(r.returned_ns < a.end_ns - driver_delay_ns(), false) AS outlasts_a_wait FROM (
    SELECT *, rowid AS row_id FROM raw_activities WHERE is_valid(start_ns, end_ns) AND end_ns::HUGEINT - start_ns > driver_delay_ns()
) a
ASOF LEFT JOIN blocking_returns r ON a.start_ns < r.returned_ns
WHERE outlasts_a_wait OR end_ns - start_ns > recording_ns();

-- name: drop
CREATE TABLE impossible AS
WITH on_their_streams AS (
    SELECT rowid AS row_id, coalesce(pid, 0) AS scope, device, coalesce(stream, 0) AS queue, correlation, start_ns, end_ns
    FROM raw_activities a WHERE is_valid(start_ns, end_ns)
        AND EXISTS (FROM suspects s WHERE s.device = a.device AND s.stream IS NOT DISTINCT FROM a.stream)
),
followed AS (
    SELECT row_id, scope, queue, min(end_ns) OVER later AS follower_end_ns, count(*) OVER later AS followers
    FROM on_their_streams
    WINDOW later AS (PARTITION BY scope, device, queue ORDER BY start_ns DESC, end_ns ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
),
launches AS (
    SELECT scope, device, queue, min(start_ns) AS start_ns, min(end_ns) AS end_ns
    FROM on_their_streams WHERE correlation IS NOT NULL GROUP BY scope, device, queue, correlation
),
figures AS (
    SELECT s.row_id, s.end_ns - s.start_ns AS duration_ns, class_by_name, outlasts_a_wait, followers,
        s.end_ns - follower_end_ns > driver_delay_ns() AS outlasts_a_follower,
        s.end_ns - l.end_ns > driver_delay_ns() AS outlasts_the_next_launch,
        s.end_ns - r.returned_ns AS past_device_sync_ns,
        -- A sync covers what its process has launched, on the thread's current device only.
        r.correlation > s.correlation AND r.pid = coalesce(s.pid, r.pid)
            AND (SELECT count(DISTINCT device) FROM raw_activities) = 1 AS is_covered
    FROM suspects s JOIN followed f USING (row_id) JOIN work_names USING (kind, name_id)
    ASOF LEFT JOIN launches l ON l.scope = f.scope AND l.device = s.device AND l.queue = f.queue AND s.start_ns < l.start_ns
    ASOF LEFT JOIN (FROM blocking_returns WHERE is_device_sync) r ON s.start_ns < r.returned_ns
)
SELECT row_id, duration_ns FROM figures WHERE
    outlasts_a_follower AND past_device_sync_ns > driver_delay_ns()
    -- A stream runs its launches in order. A graph's branches may overlap, and on ROCm a collective may share a
    -- stream's number with other work.
    OR outlasts_the_next_launch AND class_by_name <> 'collective' AND (outlasts_a_wait OR followers >= 8)
    -- A stream's last activity has no follower, so only a device sync can expose it. The host's and the device's clocks
    -- may disagree, but not by more than the whole recording.
    OR is_covered AND past_device_sync_ns > recording_ns();

CREATE OR REPLACE VIEW valid_activities AS
FROM raw_activities WHERE is_valid(start_ns, end_ns) AND rowid NOT IN (SELECT row_id FROM impossible);

INSERT INTO notices
SELECT 'invalid_events', format('{:,} device event(s) with an impossible duration, of up to {:,.1f} ms, were left out: '
    || 'they outlast later work on their own stream, or a wait for that stream.', count(*), max(duration_ns) / 1e6)
FROM impossible HAVING count(*) > 0;
