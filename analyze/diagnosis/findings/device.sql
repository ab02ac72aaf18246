-- The figures that the findings of device.py go by.
-- Needs: periods, window_work. Makes: nothing.

-- name: stretched_kernels
-- A kernel does the same work as those with its name and its turn in the other steps. When the GPU is handed to
-- another process in the middle of one, that one lasts a time slice longer.
WITH turns AS (
    SELECT activity_id, name_id, w.end_ns - w.start_ns AS ns,
        row_number() OVER (PARTITION BY step, name_id ORDER BY activity_id) AS turn
    FROM window_work w ASOF JOIN periods p ON w.launch_start_ns >= p.host_start_ns
    WHERE device = focus_device() AND kind = 'kernel' AND class = 'compute'
)
SELECT activity_id, (name_id >> 1)::BIGINT AS name, ns - min(ns) OVER (PARTITION BY name_id, turn) AS extra_ns FROM turns
QUALIFY extra_ns >= $least_ns AND extra_ns > ns / 4;
