-- What the report's charts and timeline show, between $start and $end. Every result has a bounded size.
-- Needs: activities, idle_causes, queue_depth, spans, stacks. Makes: three macros for its own use.

-- name: latencies
SELECT floor(3 * log10(greatest(latency_ns, 100)))::INTEGER AS bin,
    count(*) FILTER (2 * behind_work_ns > latency_ns AND latency_ns > 0) AS behind_work, count(*) - behind_work AS others
FROM activities WHERE in_window AND kind = 'kernel' AND device = $device AND latency_ns IS NOT NULL
GROUP BY bin ORDER BY bin;

-- name: queue_depth
-- Slice -1 is all that came before. At one instant launches count before starts, so the last depth is a start's.
SELECT if(time_ns < $start, -1, (time_ns - $start) // $width) AS slice, min(depth), max(depth),
    arg_max(depth, (time_ns, launch_id IS NULL, if(launch_id IS NULL, -depth, depth)))
FROM queue_depth WHERE device = $device AND time_ns < $end GROUP BY ALL;

-- name: idle_by_slice
SELECT slice, cause::VARCHAR, sum(least(end_ns, (slice + 1) * $width) - greatest(start_ns, slice * $width))
FROM (
    SELECT *, unnest(generate_series(start_ns // $width, (end_ns - 1) // $width)) AS slice
    FROM (SELECT cause, start_ns - $start AS start_ns, end_ns - $start AS end_ns FROM idle_causes WHERE device = $device)
) GROUP BY ALL ORDER BY ALL;

-- name: prepare
-- The framework's own Python frames are most of a stack, and say little that its ops and modules do not.
CREATE OR REPLACE TEMP MACRO is_plumbing(kind, role, name) AS
    role = 'ours' OR kind = 'python' AND (role = 'framework' OR role = 'builtin' AND regexp_matches(name, 'torch|Tensor|of type object'));

CREATE OR REPLACE TEMP MACRO frame_kind(kind, role) AS CASE
    WHEN role IN ('module', 'user') THEN role WHEN kind = 'python' THEN 'library'
    WHEN kind IN ('op', 'range') THEN kind::VARCHAR ELSE 'call' END;

-- Addresses tell objects apart that a reader wants together.
CREATE OR REPLACE TEMP MACRO frame_name(name) AS regexp_replace(
    if(length(name) > 600, left(name, 200) || '...' || right(name, 400), name), ' at 0x[0-9a-fA-F]+', '');

-- name: stacks
SELECT coalesce(parent_id, -1), coalesce(forward_id, -1), idle_ns, is_plumbing(kind, role, name), frame_kind(kind, role),
    frame_name(name)
FROM stacks ORDER BY stack_id;

-- name: reach
-- When, counting from $start, the first kind of event runs over its allowance. NULL if none does.
SELECT min(start_ns) FROM (
    (SELECT start_ns FROM activities WHERE start_ns >= $start AND start_ns < $end ORDER BY 1 LIMIT 1 OFFSET $activities)
    UNION ALL
    (SELECT start_ns FROM idle_causes WHERE start_ns >= $start AND start_ns < $end ORDER BY 1 LIMIT 1 OFFSET $causes)
    UNION ALL
    (SELECT start_ns FROM spans WHERE start_ns >= $start AND start_ns < $end AND NOT is_plumbing(kind, role, name)
     ORDER BY 1 LIMIT 1 OFFSET $spans)
);

-- name: activities
-- Of more than $limit events, this and the next two keep the longest.
FROM (
    SELECT device, stream, start_ns, end_ns, left(coalesce(short_name, name), 200), class::VARCHAR, launch_span_id, latency_ns
    FROM activities WHERE start_ns < $end AND end_ns >= $start ORDER BY duration_ns DESC, activity_id LIMIT $limit
) ORDER BY start_ns, device, stream;

-- name: causes
FROM (
    SELECT device, start_ns, end_ns, cause::VARCHAR FROM idle_causes
    WHERE start_ns < $end AND end_ns > $start ORDER BY end_ns - start_ns DESC, start_ns, device LIMIT $limit
) ORDER BY start_ns, device;

-- name: spans
SELECT pid, tid, if(kind = 'api', span_id, NULL), start_ns, end_ns, frame_name(name), frame_kind(kind, role) FROM (
    FROM spans WHERE start_ns < $end AND end_ns > $start AND NOT is_plumbing(kind, role, name)
    ORDER BY duration_ns DESC, span_id LIMIT $limit
) ORDER BY start_ns, end_ns DESC, span_id;
