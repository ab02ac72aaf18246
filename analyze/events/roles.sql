-- What each name means. All knowledge of framework and API names is here, applied once per distinct name.
-- Needs: raw_names, raw_spans, raw_activities.
-- Makes: labels (a kind, name and role for each distinct span), label_of, work_names, and the macros that give roles.

-- name: standard_library
CREATE TABLE standard_library AS SELECT $modules::VARCHAR[] AS modules;

-- name: prepare
CREATE TABLE names AS SELECT name_id, min(name) AS name FROM raw_names GROUP BY name_id;

CREATE MACRO like_(name, pattern) AS regexp_matches(name, pattern);

CREATE MACRO api_role(name) AS CASE
    WHEN like_(name, 'EventSynchronize') THEN 'event_sync'
    WHEN like_(name, 'Synchronize') THEN 'sync'
    WHEN like_(name, '(?i)Memcpy') THEN 'copy'
    WHEN like_(name, '^(cuda|hip|cuMem)Free(Host|_v2)?$|HostFree') THEN 'free'   -- waits for the device
    WHEN like_(name, 'Malloc|Alloc|Free|Host(Unr|R)egister|Mem(Create|Map|Unmap|Release|SetAccess|Address)')
        THEN 'memory'
    WHEN like_(name, 'Init$|(Module|Library)Load|CtxCreate|CtxRetain|GraphInstantiate|^(nv|hip)rtc') THEN 'startup'
    WHEN like_(name, 'Profiler(Start|Stop)') THEN 'profiler'
    WHEN like_(name, 'EventRecord') THEN 'event_record'
    WHEN like_(name, 'StreamWaitEvent') THEN 'event_wait'
    WHEN like_(name, 'BeginCapture') THEN 'capture_begin'
    WHEN like_(name, 'EndCapture') THEN 'capture_end'
    -- Only used to notice launches whose kernels are missing; links go by correlation id.
    WHEN like_(name, 'Launch(Cooperative)?Kernel|GraphLaunch') THEN 'launch'
    ELSE 'api' END;

CREATE MACRO os_role(name) AS CASE
    WHEN like_(name, '(?i)sleep') THEN 'sleep'
    WHEN like_(name, '(?i)poll|select|futex|wait|lock|join|recv|accept') THEN 'wait'
    WHEN like_(name, 'read|write|open|close|stat|sync|seek|flush|puts|gets|printf') THEN 'io'
    ELSE 'os' END;

CREATE MACRO overhead_role(name) AS CASE
    WHEN like_(name, 'Command Buffer Full') THEN 'queue_full'
    WHEN like_(name, '(?i)Module Loading|Function Loading|Compiler|^dl(open|close)') THEN 'startup'
    ELSE 'profiler' END;

CREATE MACRO op_role(name) AS CASE
    WHEN like_(name, '^(ProfilerStep#|TensorFlowStep#|whyidle\.(step|unfinished|rest)($|#))') THEN 'step'
    WHEN like_(name, '^(enumerate\(Data(Loader|Pipe)\)|whyidle\.input\b|IteratorGetNext|Iterator::)') THEN 'input'
    WHEN starts_with(name, 'nn.Module: ') THEN 'module'
    WHEN starts_with(name, 'Optimizer.step#') THEN 'optimizer'
    WHEN like_(name, '^Optimizer\.|^DistributedDataParallel\.|^## Call Compiled') THEN 'framework'
    WHEN like_(name, '^autograd::engine::evaluate_function|^\w+Backward\d*$|AccumulateGrad$') THEN 'backward'
    WHEN like_(name, '^(nccl|gloo|ucc|mpi):|^c10d::|^_c10d_functional::|^record_param_comms|^nccl[A-Z]')
        THEN 'collective'
    WHEN like_(name, '\(dynamo_timed\)|^(entire_frame|backend|inductor)_compile|^Xla\w*Compile|^XlaPass')
        OR name = 'tf.function-graph_building'
        THEN 'startup'
    WHEN like_(name, '^__inference_|BlockUntilReady|^BufferSequencingEvent::') THEN 'wait'   -- for the executor
    ELSE 'plain' END;

-- torch drops the site-packages folder from a frame's path; TensorFlow and old torch versions may keep it.
CREATE MACRO package_path(name) AS
    regexp_replace(replace(name, '\', '/'), '^.*/((site|dist)-packages|lib/python[0-9.]*|Lib)/', '');

-- JAX's own tracer gives only a file's name. These are JAX's, in a trace that has such frames.
CREATE TABLE jax_files AS
SELECT EXISTS (FROM names WHERE like_(name, '^(pxla|pjit|traceback_util|tree_util|xla_bridge)\.py\(')) AS are_bare;
CREATE MACRO is_jax_file(path) AS like_(path, '^(' || concat_ws('|',
    'ad|api|api_util|array|array_methods|compiler|config|core|dispatch|dtypes|lax|lax_numpy|linear_util|mesh|mlir',
    'named_sharding|partial_eval|pjit|profiler|pxla|sharding|sharding_impls|source_info_util|stages',
    'traceback_util|tree_util|util|xla_bridge') || ')\.py\(');

CREATE MACRO python_role(name, path, bare_jax_files) AS CASE
    WHEN starts_with(name, 'nn.Module: ') THEN 'module'
    WHEN like_(path, '^torch/utils/data/dataloader\.py.*: (__next__|_next_data|__iter__)$') THEN 'input'
    WHEN like_(path, '^<frozen importlib.*: _find_and_load$|^torch/cuda/__init__.*: _init$')
        OR like_(name, '^<built-in function _cuda_init>')
        OR like_(path, '^torch/_dynamo/convert_frame.*: _compile$|^torch/_inductor/compile_fx.*: compile_fx')
        OR like_(path, '^triton/(compiler/compiler.*: compile|runtime/autotuner.*: _bench)$')
        OR like_(path, 'tracing_compilation.py.*: _create_concrete_function$|compiler.py.*: backend_compile')
        THEN 'startup'
    WHEN like_(path, '(^|/)whyidle/capture/|_whyidle|^torch/profiler/') THEN 'ours'
    WHEN ends_with(name, ': __torch_function__') THEN 'torch_function'
    WHEN like_(name, '^<built-in \w+ sleep\b') THEN 'sleep'
    WHEN like_(name, '^<built-in \w+ (run_backward|acquire|poll|select|wait|waitpid)\b') THEN 'wait'
    WHEN like_(path, '^(jax/.*)?(api|array)\.py.*: (try_to_block|block_until_ready)$') THEN 'wait'
    WHEN like_(name, '^<built-in \w+ (print|open|read|readinto|readline|write|flush|fsync)\b') THEN 'io'
    WHEN starts_with(name, '<built-in') THEN 'builtin'
    WHEN like_(path, '^torch/distributed/distributed_c10d') THEN 'collective'
    WHEN like_(path, '^(numpy|scipy|pandas|PIL|cv2|sklearn|skimage|matplotlib|gym|gymnasium|h5py|tqdm|wandb)/')
        OR like_(path, '^(logging|tensorboard\w*)/|^torch/(serialization|utils/tensorboard)') THEN 'foreign'
    WHEN like_(path, '^(torch|triton|tensorflow|keras|tf_keras|jax)/|torchinductor_|^<eval_with_key>')
        OR bare_jax_files AND is_jax_file(path)
        THEN 'framework'
    WHEN path <> replace(name, '\', '/')
        OR like_(path, '^<(frozen|string|__array)')
        OR list_contains((FROM standard_library), regexp_extract(path, '^(\w+)(/|\.py\()', 1))
        OR like_(path, '^(torch(vision|audio|metrics|rec|text)|transformers|diffusers|timm|accelerate|datasets)/')
        OR like_(path, '^(lightning\w*|pytorch_lightning|deepspeed|vllm|sglang|flash\w+|einops|peft|flax)/')
        OR like_(path, '^(stable_baselines3|deepxde|mlagents\w*|ray|hydra|click|absl|IPython|ipykernel)/')
        OR like_(path, '^(tornado|zmq|traitlets|tokenizers|pyarrow)/|^typing_extensions')
        THEN 'library'
    ELSE 'user' END;

-- Whether a call's own time is spent asleep, as it is in the standard library's locks, queues and sockets.
CREATE MACRO is_waiting(role, name) AS role IN ('sleep', 'wait')
    OR like_(name, '^<built-in \w+ (recv|recv_into|accept|get of _queue)\b')
    OR like_(package_path(name), '^(threading|selectors|queue|socket|multiprocessing/connection)\.py\(\d+\): '
        || '(wait|_wait_for_tstate_lock|join|select|get|accept|readinto|_recv)$');

-- One row per distinct kind and name of span. A program that numbers its ranges ("batch 17") by the
-- thousand would make a label of each, so their numbers are then folded.
CREATE TABLE label_of AS
SELECT kind, name_id, name, (dense_rank() OVER (ORDER BY name, kind) - 1)::INTEGER AS label_id
FROM (
    SELECT kind, name_id,
        CASE WHEN kind = 'range' AND count(*) OVER (PARTITION BY kind) > 5000
             THEN regexp_replace(name, '\d+', 'N', 'g') ELSE coalesce(name, '(unnamed)') END AS name
    FROM (SELECT DISTINCT kind, name_id FROM raw_spans) LEFT JOIN names USING (name_id)
);

-- Old torch versions and emit_nvtx record user ranges as ops. Where the profiler has no Python tracer,
-- `whyidle run` records frames as ranges.
CREATE TABLE labels AS
SELECT label_id, name, role,
    CASE WHEN is_frame THEN 'python'
         WHEN kind = 'op' AND (role IN ('step', 'input', 'module', 'optimizer', 'framework')
                               OR like_(name, '^[^:]* [^:]*$') AND NOT starts_with(name, 'Torch')) THEN 'range'
         ELSE kind END::span_kind AS kind
FROM (
    SELECT *, kind = 'python' OR kind IN ('op', 'range') AND like_(name, '(\.py|>)\(\d+\): \S+$') AS is_frame,
        CASE WHEN is_frame THEN python_role(name, package_path(name), are_bare)
             WHEN kind = 'api' THEN api_role(name)
             WHEN kind = 'os' THEN os_role(name)
             WHEN kind = 'overhead' THEN overhead_role(name)
             ELSE op_role(name) END AS role
    FROM (SELECT DISTINCT label_id, kind, name FROM label_of), jax_files
)
ORDER BY label_id;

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
