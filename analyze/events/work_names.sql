-- What the name of a kernel or a copy means.
-- Needs: names, raw_activities. Makes: work_names.

-- `void at::native::foo<4, bar<float>>(int, ...)` becomes `foo`, with its functor if it has one.
CREATE MACRO short_kernel_name(name) AS left(concat_ws(' ',
    regexp_replace(regexp_replace(regexp_replace(replace(name, '(anonymous namespace)::', ''),
        '^(void |std::enable_if<.*?>::type )', ''), '(.)[<(].*', '\1'), '.*::', ''),
    coalesce(
        nullif(regexp_extract(name, '<.*?\b(\w*Functor_\w+|\w+_kernel_cuda|cutlass_\w+|[A-Z][a-z]+Functor|scalar_\w+_op)', 1), ''),
        nullif(regexp_extract(replace(name, 'gpu_kernel_impl', ''), '<.*?\b(\w+_kernel(?:_impl)?)\(', 1), ''))
), 80);

-- This drops the template arguments and parameters from a function's name, even if the name is mangled.
CREATE MACRO qualified_name(name) AS regexp_replace(
    regexp_extract(replace(name, '(anonymous namespace)::', ''), '^[^<(]*'), '^(_Z.*?[a-z\d])(I[LNS\d]|E[vP]).*', '\1');

CREATE MACRO communicates(name) AS
    like_(name, '^(void |_ZN?\d+|mscclpp::|cuda::)?(nccl|rccl|msccl)|(nv|roc)shmem|barrier_on_stream|userbuffers_'
        || '|(deep|hybrid)_ep(::|\d)|symmetric_memory|cross_device_reduce|multimem_|moeA2A'
        || '|((^|[^a-zA-Z])all|All|ALL)_?(?i:reduce|gather|to_?all)|(?i:reduce_?scatter)');

-- These kernels may be named like collectives, but are not. Compilers name a kernel after the ops around it, a warp or
-- a block reduces within one GPU, a fused matrix product mainly computes, and DeepEP's layout kernel only counts
-- tokens.
CREATE MACRO stays_on_its_gpu(name) AS
    like_(name, '^triton_(poi|red|per|tem)|^(loop|input)_\w*fusion|dispatch_layout'
        || '|(?i:(warp|wave|block|thread|cta|sm)_?all_?reduce|gemm|matmul)');

CREATE TABLE work_names AS
SELECT kind, name_id, coalesce(name, '(unnamed)') AS name,
    CASE WHEN kind = 'kernel' AND NOT is_copy THEN short_kernel_name(name) ELSE name END AS short_name,
    CASE
        WHEN is_copy THEN 'copy'
        WHEN kind = 'kernel' AND communicates(qualified) AND NOT stays_on_its_gpu(qualified)
            THEN 'collective'
        ELSE 'compute'
    END::ENUM('compute', 'copy', 'collective') AS class_by_name,
    -- Not every kernel under a collective op communicates: some pack its data, and some compute.
    kind = 'kernel' AND NOT stays_on_its_gpu(name) AND NOT like_(name, '(?i)at(::|6)native|cutlass|nvjet|^Cijk_|(copy|fill)Buffer')
        AS may_communicate,
    is_copy AND like_(name, '(?i)Hto[DA]|H2D|HostToDevice') AS to_device,
    is_copy AND like_(name, '(?i)[DA]toH|D2H|DeviceToHost') AS to_host,
    -- The driver moves managed memory where it is touched, with no call of the program's.
    is_copy AND contains(name, 'Page migration') AS migrates,
    CASE WHEN contains(name, 'Pageable') THEN true WHEN contains(name, 'Pinned') THEN false END AS pageable
FROM (
    SELECT *, qualified_name(name) AS qualified,
        kind = 'memcpy' OR coalesce(starts_with(name, 'Memcpy '), false) AS is_copy   -- ROCm may copy with a kernel
    FROM (SELECT DISTINCT kind, name_id FROM raw_activities) LEFT JOIN names USING (name_id)
);
