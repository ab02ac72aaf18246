-- Copies and launches that return only when their own work has run.
-- Needs: calls, labels, raw_facts, work, work_names. Makes: copy_calls, blocking_launches.

-- Host and device clocks disagree by a few microseconds.
CREATE MACRO clock_tolerance_ns() AS 5_000;
-- A call that waits returns this soon after what it waits for has ended.
CREATE MACRO wake_up_ns() AS 20_000;
-- Up to this size, a read from the device costs its round trip and not its bytes, so it counts as a sync.
CREATE MACRO small_read_bytes() AS 64 * 1024;
-- The driver copies this much pageable memory to a buffer of its own, and returns at once.
CREATE MACRO buffered_write_bytes() AS 64 * 1024;
-- A launch takes 3 to 10 us when the queue has room. This is a constant, because a trace may have no such launch.
CREATE MACRO unthrottled_launch_ns() AS 10_000;

-- A copy between host and device blocks if it ran during its call, unless it is asynchronous and pinned.
-- Even then it has blocked if its call was long, and returned just as the copy ended.
-- ROCm's plain copies block whichever way they go, and may be run by a kernel.
CREATE TABLE copy_calls AS
SELECT c.span_id, c.pid, c.start_ns, c.end_ns, w.activity_id, w.start_ns AS copy_start_ns, w.end_ns AS copy_end_ns,
    w.start_ns < c.end_ns + clock_tolerance_ns() AND CASE
        WHEN NOT (to_host OR to_device) THEN w.end_ns <= c.end_ns + clock_tolerance_ns()
        WHEN NOT contains(l.name, 'Async') OR to_host AND pageable THEN true
        WHEN pageable THEN bytes > buffered_write_bytes()
        WHEN pageable IS NULL THEN w.end_ns <= c.end_ns
        ELSE c.end_ns - c.start_ns > 10 * wake_up_ns() AND c.end_ns - w.end_ns BETWEEN 0 AND wake_up_ns() END AS blocks,
    CASE WHEN blocks AND NOT to_device AND coalesce(bytes, 0) <= small_read_bytes() THEN 'sync'
         ELSE 'transfer' END AS cause
FROM work w JOIN work_names USING (kind, name_id) JOIN calls c ON c.span_id = launch_id JOIN labels l USING (label_id)
WHERE c.role <> 'launch' AND (to_host OR to_device OR l.name IN ('hipMemcpy', 'hipMemcpyWithStream', 'hipMemcpyDtoH'))
QUALIFY row_number() OVER (PARTITION BY c.span_id ORDER BY w.end_ns DESC, activity_id) = 1;

-- With CUDA_LAUNCH_BLOCKING, a launch returns only once its kernel has ended. A short kernel may end within its launch
-- by chance. So nearly all kernels must do so, and either some of them are long or the capture saw the setting.
CREATE TABLE blocking_launches AS
WITH kernels AS NOT MATERIALIZED (
    SELECT *, end_ns <= launch_end_ns AND start_ns >= launch_start_ns AS within_call FROM work
    WHERE kind = 'kernel' AND launch_id IS NOT NULL
),
blocking AS (
    SELECT pid FROM kernels GROUP BY pid
    HAVING avg(within_call::INTEGER) >= 0.9 AND (
        count(*) FILTER (within_call AND end_ns - start_ns > 2 * unthrottled_launch_ns()) >= 10
        OR EXISTS (FROM raw_facts WHERE key = 'machine.env.CUDA_LAUNCH_BLOCKING' AND value = '1'))
)
SELECT launch_id AS span_id, pid, min(start_ns) AS start_ns, max(end_ns) AS end_ns, arg_max(activity_id, end_ns) AS activity_id
FROM kernels SEMI JOIN blocking USING (pid) WHERE within_call GROUP BY ALL;
