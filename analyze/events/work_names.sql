-- What the name of a kernel or a copy means.
-- Needs: names, raw_activities, like_(). Makes: work_names.

-- `void at::native::foo<4, bar<float>>(int, ...)` becomes `foo`, with its functor if it has one.
CREATE MACRO short_kernel_name(name) AS left(concat_ws(' ',
    regexp_replace(regexp_replace(regexp_replace(replace(name, '(anonymous namespace)::', ''),
        '^(void |std::enable_if<.*?>::type )', ''), '(.)[<(].*', '\1'), '.*::', ''),
    coalesce(
        nullif(regexp_extract(name, '<.*?\b(\w*Functor_\w+|\w+_kernel_cuda|cutlass_\w+|[A-Z][a-z]+Functor|scalar_\w+_op)', 1), ''),
        nullif(regexp_extract(replace(name, 'gpu_kernel_impl', ''), '<.*?\b(\w+_kernel(?:_impl)?)\(', 1), ''))
), 80);

CREATE TABLE work_names AS
SELECT kind, name_id, coalesce(name, '(unnamed)') AS name,
    CASE WHEN kind = 'kernel' THEN short_kernel_name(name) ELSE name END AS short_name,
    CASE
        WHEN kind = 'memcpy' THEN 'copy'
        WHEN kind = 'kernel' AND like_(name, '^(void )?(nccl|rccl|msccl)|cross_device_reduce') THEN 'collective'
        ELSE 'compute'
    END::ENUM('compute', 'copy', 'collective') AS class,
    kind = 'memcpy' AND like_(name, '(?i)Hto[DA]|H2D|HostToDevice') AS to_device,
    kind = 'memcpy' AND like_(name, '(?i)[DA]toH|D2H|DeviceToHost') AS to_host,
    CASE WHEN contains(name, 'Pageable') THEN true WHEN contains(name, 'Pinned') THEN false END AS pageable
FROM (SELECT DISTINCT kind, name_id FROM raw_activities) LEFT JOIN names USING (name_id);
