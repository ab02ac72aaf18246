-- Activities whose recorded end cannot be true. ROCm's tracer at times gives a kernel a duration of seconds.
-- Needs: raw_activities, raw_spans, label_of, labels, work_names. Makes: valid_activities without them, and a notice.

-- name: suspects
-- They are said to run on long after a blocking call has returned. That alone may be true, on another stream.
CREATE VIEW blocking_returns AS
SELECT end_ns AS returned_ns, like_(l.name, '(Device|Ctx|Thread)Synchronize') AS is_device_sync
FROM raw_spans JOIN label_of USING (kind, name_id) JOIN labels l USING (label_id)
WHERE role = 'sync' OR role = 'copy' AND NOT contains(l.name, 'Async');

CREATE TABLE suspects AS
SELECT a.* FROM (
    SELECT *, rowid AS row_id FROM raw_activities WHERE is_valid(start_ns, end_ns) AND end_ns::HUGEINT - start_ns > driver_delay_ns()
) a
ASOF JOIN blocking_returns r ON a.start_ns < r.returned_ns WHERE r.returned_ns < a.end_ns - driver_delay_ns();

-- name: drop
-- A stream runs its work in order, so the proof is later work on that stream that has ended too. A graph's branches,
-- and on ROCm a collective, may share a stream's number with other work: for those, the call must be a device sync.
CREATE TABLE impossible AS
WITH followed AS (
    SELECT rowid AS row_id, min(end_ns) OVER later AS earliest_end_ns, arg_min(correlation, end_ns) OVER later AS its_launch
    FROM raw_activities a WHERE is_valid(start_ns, end_ns)
        AND EXISTS (FROM suspects s WHERE s.device = a.device AND s.stream IS NOT DISTINCT FROM a.stream)
    WINDOW later AS (PARTITION BY pid, device, stream ORDER BY start_ns DESC, end_ns ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
)
SELECT row_id, end_ns - start_ns AS duration_ns
FROM suspects s JOIN followed USING (row_id) JOIN work_names USING (kind, name_id)
ASOF LEFT JOIN (FROM blocking_returns WHERE is_device_sync) r ON s.start_ns < r.returned_ns
WHERE earliest_end_ns < end_ns - driver_delay_ns()
    AND (r.returned_ns < end_ns - driver_delay_ns() OR its_launch <> correlation AND class_by_name <> 'collective');

CREATE OR REPLACE VIEW valid_activities AS
FROM raw_activities WHERE is_valid(start_ns, end_ns) AND rowid NOT IN (SELECT row_id FROM impossible);

INSERT INTO notices
SELECT 'invalid_events', format('{:,} device event(s) with an impossible duration, of up to {:,.1f} ms, were left out: '
    || 'they outlast later work on their own stream, and a wait for that work.', count(*), max(duration_ns) / 1e6)
FROM impossible HAVING count(*) > 0;
