-- What the name of a Python frame means: whose code it is, and what it does.
-- Needs: names, like_(). Makes: package_path(), python_role(), is_waiting().

-- name: standard_library
CREATE TABLE standard_library AS SELECT $modules::VARCHAR[] AS modules;

-- name: prepare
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
