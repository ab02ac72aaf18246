-- The rows of the page's tables of costs by name.
-- Needs: overhead, kernels. Makes: nothing.
--
-- A table of up to $whole rows comes whole. A longer one keeps the $top highest of every column, so that
-- sorting by any column gives a true ranking of that many.

-- name: calls
-- Every kind of call at once, since planning this costs more than running it.
WITH figures AS (
    SELECT kind, name, caller, callers, calls, self_cpu_ns, cpu_ns, cpu_ns // calls AS cpu_per_call_ns,
        blocked_ns + host_ns - cpu_ns AS waiting_ns, device_ns, idle_ns
    FROM overhead
)
SELECT *, count(*) OVER same_kind AS table_rows FROM figures
WINDOW same_kind AS (PARTITION BY kind)
QUALIFY table_rows <= $whole OR $top >= least(
    row_number() OVER (same_kind ORDER BY calls DESC, name),
    row_number() OVER (same_kind ORDER BY self_cpu_ns DESC, name),
    row_number() OVER (same_kind ORDER BY cpu_ns DESC, name),
    row_number() OVER (same_kind ORDER BY cpu_per_call_ns DESC, name),
    row_number() OVER (same_kind ORDER BY waiting_ns DESC, name),
    row_number() OVER (same_kind ORDER BY device_ns DESC, name),
    row_number() OVER (same_kind ORDER BY idle_ns DESC, name))
ORDER BY self_cpu_ns DESC, name;

-- name: kernels
SELECT *, device_ns // calls AS per_call_ns, count(*) OVER () AS table_rows FROM kernels
QUALIFY table_rows <= $whole OR $top >= least(
    row_number() OVER (ORDER BY calls DESC, name),
    row_number() OVER (ORDER BY device_ns DESC, name),
    row_number() OVER (ORDER BY device_ns // calls DESC, name),
    row_number() OVER (ORDER BY latency_p50_ns DESC, name),
    row_number() OVER (ORDER BY latency_max_ns DESC, name),
    row_number() OVER (ORDER BY bytes DESC, name))
ORDER BY device_ns DESC, name;
