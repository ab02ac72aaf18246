-- A trace as Chrome trace events, with torch.profiler's categories, so that it can be read back.
-- Needs: activities, idle_causes, spans, steps, threads. Makes: time_shift and macros for its own use.

-- name: prepare
-- Viewers drop negative times, and to torch.profiler time 0 means "unknown".
CREATE OR REPLACE TEMP TABLE time_shift AS SELECT 1000 - least(min(start_ns), 0) AS ns FROM spans;
-- Microseconds, digit for digit: a double would round them.
CREATE OR REPLACE TEMP MACRO micros(ns) AS (ns::DECIMAL(24, 0) * 0.001)::VARCHAR;
-- A process of its own for each device, clear of real process ids. Device -1 is the main thread's time.
CREATE OR REPLACE TEMP MACRO device_pid(device) AS 2000000001::BIGINT + device;
CREATE OR REPLACE TEMP MACRO idle_tid() AS 2000000000;
CREATE OR REPLACE TEMP MACRO chrome_event(ph, cat, name, pid, tid, time_ns, rest) AS concat(
    ',{"ph":"', ph, '","cat":"', cat, '","name":', to_json(name), ',"pid":', pid, ',"tid":', tid,
    ',"ts":', micros(time_ns + (FROM time_shift)), rest, '}');
CREATE OR REPLACE TEMP MACRO chrome_slice(cat, name, pid, tid, start_ns, end_ns, args) AS
    chrome_event('X', cat, name, pid, tid, start_ns, concat(',"dur":', micros(end_ns - start_ns), ',"args":{', args, '}'));
CREATE OR REPLACE TEMP MACRO chrome_name(what, pid, tid, name) AS
    concat(',', json_object('ph', 'M', 'name', what, 'pid', pid, 'tid', tid, 'args', json_object('name', name)));

-- name: events
-- One line each, led by its comma. A launch's span id is its correlation id: the original ones repeat across processes.
SELECT chrome_name('thread_name', pid, tid, name) FROM threads WHERE name IS NOT NULL
UNION ALL
SELECT chrome_name('process_name', device_pid(device), 0, if(device < 0, 'whyidle', 'GPU ' || device))
FROM (SELECT device FROM activities UNION SELECT device FROM idle_causes)
UNION ALL
SELECT chrome_name('thread_name', device_pid(device), stream, 'stream ' || stream) FROM (SELECT DISTINCT device, stream FROM activities)
UNION ALL
SELECT chrome_name('thread_name', device_pid(device), idle_tid(), if(device < 0, 'main thread by cause', 'idle by cause'))
FROM (SELECT DISTINCT device FROM idle_causes)
UNION ALL
SELECT chrome_slice('user_annotation', 'ProfilerStep#' || step, pid, tid, host_start_ns, host_end_ns, '')
FROM (SELECT DISTINCT step, host_start_ns, host_end_ns FROM steps WHERE $has_steps), (
    SELECT pid, tid FROM threads
    LEFT JOIN (SELECT pid, sum(duration_ns) AS work_ns FROM activities WHERE device = $device GROUP BY pid) USING (pid)
    LEFT JOIN (SELECT pid, count(*) AS calls FROM spans WHERE kind IN ('op', 'range', 'api') GROUP BY pid) USING (pid)
    WHERE is_main ORDER BY work_ns DESC, calls DESC, pid LIMIT 1)
UNION ALL
SELECT chrome_slice(
    CASE kind WHEN 'python' THEN 'python_function' WHEN 'range' THEN 'user_annotation' WHEN 'op' THEN 'cpu_op'
        WHEN 'api' THEN 'cuda_runtime' WHEN 'os' THEN 'os_runtime' ELSE 'overhead' END,
    name, pid, tid, start_ns, end_ns,
    concat('"External id":', span_id + 1, if(kind = 'api', ',"correlation":' || span_id + 1, '')))
FROM spans
UNION ALL
SELECT chrome_slice(
    CASE kind WHEN 'memcpy' THEN 'gpu_memcpy' WHEN 'memset' THEN 'gpu_memset' ELSE 'kernel' END,
    name, device_pid(device), stream, start_ns, end_ns,
    concat('"device":', device, ',"stream":', stream, ',"correlation":' || launch_span_id + 1, ',"bytes":' || bytes,
        if(kind = 'graph', ',"whole graph":true', '')))
FROM activities
UNION ALL
SELECT unnest([
    chrome_event('s', 'ac2g', 'ac2g', s.pid, s.tid, s.start_ns, ',"id":' || activity_id + 1),
    chrome_event('f', 'ac2g', 'ac2g', device_pid(device), stream, a.start_ns, ',"bp":"e","id":' || activity_id + 1)])
FROM activities a JOIN (SELECT span_id, pid, tid, start_ns FROM spans WHERE kind = 'api') s ON s.span_id = launch_span_id
UNION ALL
SELECT chrome_slice('whyidle_idle', cause::VARCHAR, device_pid(device), idle_tid(), start_ns, end_ns, '') FROM idle_causes
