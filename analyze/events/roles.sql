-- What the name of an op, a range or a call means.
-- Needs: raw_names. Makes: names, like_(), and the macros that give roles.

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
