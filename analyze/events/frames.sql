-- What a Python frame does. Whose code it is, authors.py has said.
-- Needs: label_of, labels, parsed_frames, raw_modules. Makes: frames, frame_roles, and the frames' labels.

-- name: prepare
-- The trace's frames, in parts. `waits` says that a call's own time is spent asleep, as it is in the standard
-- library's locks, queues and sockets.
CREATE TABLE frames (label_id INTEGER, path VARCHAR, function VARCHAR, waits BOOLEAN);

-- name: traced
SELECT DISTINCT name FROM label_of WHERE is_frame ORDER BY name;

-- name: modules
SELECT root, bool_or(is_own) FROM raw_modules GROUP BY root;

-- name: label
INSERT INTO labels BY NAME
SELECT label_id, name, 'python' AS kind, role FROM label_of JOIN frame_roles USING (name) WHERE is_frame;

INSERT INTO frames
SELECT label_id, nullif(path, ''), nullif(function, ''), like_(name, '^<built-in \w+ (recv|recv_into|accept|get of _queue)\b')
    OR role = 'library' AND path IN ('threading.py', 'selectors.py', 'queue.py', 'socket.py', 'multiprocessing/connection.py')
        AND function IN ('wait', '_wait_for_tstate_lock', 'join', 'select', 'get', 'accept', 'readinto', '_recv')
FROM label_of JOIN frame_roles USING (name) WHERE is_frame;

-- name: roles
SELECT name, role FROM frame_roles;

-- name: give_roles
CREATE OR REPLACE TABLE frame_roles AS
SELECT name, path, function, CASE
    WHEN starts_with(name, 'nn.Module: ') THEN 'module'
    WHEN starts_with(name, '<built-in') THEN CASE
        WHEN builtin = '_cuda_init' THEN 'startup'
        WHEN builtin = 'sleep' THEN 'sleep'
        WHEN builtin IN ('run_backward', 'acquire', 'poll', 'wait', 'waitpid')
            OR name = '<built-in function select>' THEN 'wait'   -- a tensor's select() is a method
        WHEN builtin IN ('print', 'open', 'read', 'readinto', 'readline', 'write', 'flush', 'fsync')
            AND NOT like_(name, ' of (_io\.(Bytes|String)IO|zlib\.\w+) object') THEN 'io'
        ELSE 'builtin' END

    WHEN path = 'torch/utils/data/dataloader.py' AND function IN ('__next__', '_next_data', '__iter__', '_shutdown_workers')
        THEN 'input'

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
    WHEN path = 'asyncio/runners.py' AND function IN ('run', 'Runner.run') THEN 'wait'   -- in an event loop that is in C
    WHEN path = 'torch/distributed/distributed_c10d.py' THEN 'collective'
    WHEN path = 'torch/serialization.py' OR starts_with(path, 'torch/utils/tensorboard/') THEN 'foreign'
    ELSE author END AS role
FROM (SELECT *, split_part(rtrim(name, '>'), ' ', 3) AS builtin FROM parsed_frames);
