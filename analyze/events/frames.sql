-- What a Python frame does. Whose code it is, authors.py has said.
-- Needs: label_of, labels, like_(); frames, for roles. Makes: package_path(), is_waiting(), the frames' labels.

-- name: prepare
-- torch drops the site-packages folder from a frame's path; TensorFlow and old torch versions may keep it.
CREATE MACRO package_path(name) AS
    regexp_replace(replace(name, '\', '/'), '^.*/((site|dist)-packages|lib(64)?/python\d[\d.]*t?|Lib)/', '');

-- Whether a call's own time is spent asleep, as it is in the standard library's locks, queues and sockets.
CREATE MACRO is_waiting(role, name) AS role IN ('sleep', 'wait')
    OR like_(name, '^<built-in \w+ (recv|recv_into|accept|get of _queue)\b')
    OR role = 'library' AND like_(package_path(name),
        '^(threading|selectors|queue|socket|multiprocessing/connection)\.py\(\d+\): '
        || '(wait|_wait_for_tstate_lock|join|select|get|accept|readinto|_recv)$');

-- name: parts
-- Of `path(line): function`. A built-in function or a module call has no path.
SELECT label_id, name, part.path, part.function FROM (
    SELECT label_id, name, regexp_extract(package_path(name), '^(.*)\(-?\d+\): (.*)$', ['path', 'function']) AS part
    FROM label_of WHERE is_frame
);

-- name: roles
INSERT INTO labels BY NAME
SELECT label_id, name, 'python' AS kind, CASE
    WHEN starts_with(name, 'nn.Module: ') THEN 'module'
    WHEN starts_with(name, '<built-in') THEN CASE
        WHEN builtin = '_cuda_init' THEN 'startup'
        WHEN builtin = 'sleep' THEN 'sleep'
        WHEN builtin IN ('run_backward', 'acquire', 'poll', 'wait', 'waitpid')
            OR name = '<built-in function select>' THEN 'wait'   -- a tensor's select() is a method
        WHEN builtin IN ('print', 'open', 'read', 'readinto', 'readline', 'write', 'flush', 'fsync')
            AND NOT like_(name, ' of (_io\.(Bytes|String)IO|zlib\.\w+) object') THEN 'io'
        ELSE 'builtin' END

    WHEN path = 'torch/utils/data/dataloader.py' AND function IN ('__next__', '_next_data', '__iter__') THEN 'input'

    WHEN path = 'torch/profiler/profiler.py'
            AND function IN ('__enter__', '__exit__', 'start', 'stop', 'prepare_trace', 'start_trace', 'stop_trace')
        OR path = 'torch/autograd/profiler.py' AND function IN ('_prepare_trace', '_start_trace')
        OR path IN ('torch/cuda/profiler.py', 'tensorflow/python/profiler/profiler_v2.py', 'profiler_v2.py')
            AND function IN ('__enter__', '__exit__', 'start', 'stop')
        OR path IN ('jax/_src/profiler.py', 'jax/profiler.py', 'profiler.py')
            AND function IN ('start_trace', 'stop_trace', 'stop_and_export', 'stop_and_get_fdo_profile')
        THEN 'profiler'
    WHEN author = 'ours' OR starts_with(path, 'torch/profiler/') THEN 'ours'

    WHEN starts_with(path, '<frozen importlib') AND function = '_find_and_load'
        OR path = 'torch/cuda/__init__.py' AND function = '_init'
        OR path = 'torch/_dynamo/convert_frame.py' AND function = '_compile'
        OR path = 'torch/_inductor/compile_fx.py' AND starts_with(function, 'compile_fx')
        OR path = 'triton/compiler/compiler.py' AND function = 'compile'
        OR path = 'triton/runtime/autotuner.py' AND function = '_bench'
        OR parse_filename(path) = 'tracing_compilation.py' AND function = '_create_concrete_function'
        OR path IN ('jax/_src/compiler.py', 'compiler.py') AND function IN ('backend_compile', 'backend_compile_and_load')
        THEN 'startup'

    WHEN function = '__torch_function__' THEN 'torch_function'
    WHEN path IN ('jax/_src/api.py', 'jax/_src/array.py', 'api.py', 'array.py')
        AND function IN ('try_to_block', 'block_until_ready') THEN 'wait'
    WHEN path = 'torch/distributed/distributed_c10d.py' THEN 'collective'
    WHEN path = 'torch/serialization.py' OR starts_with(path, 'torch/utils/tensorboard/') THEN 'foreign'
    ELSE author END AS role
FROM (SELECT *, split_part(rtrim(name, '>'), ' ', 3) AS builtin FROM frames);
