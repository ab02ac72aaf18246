-- The rows of the page's tables of costs by name.
-- Needs: kernels, overhead. Makes: nothing.

-- name: calls
SELECT kind, name, caller, callers, main_callers, calls, self_cpu_ns, cpu_ns, cpu_ns // calls AS cpu_per_call_ns,
    blocked_ns + host_ns - cpu_ns AS waiting_ns, device_ns, idle_ns
FROM overhead ORDER BY self_cpu_ns DESC, name;

-- name: kernels
SELECT *, device_ns // calls AS per_call_ns FROM kernels ORDER BY device_ns DESC, name;
