-- What the name of an op, a range or a call means.
-- Needs: label_of, labels. Makes: their labels.

-- name: api
INSERT INTO labels SELECT label_id, name, CASE
    WHEN contains(name, 'Node') THEN 'api'   -- cudaGraphAddMemcpyNode and the like only describe work
    WHEN like_(name, 'EventSynchronize') THEN 'event_sync'
    WHEN like_(name, 'Synchronize') THEN 'sync'
    WHEN like_(name, '(?i)Memcpy') THEN 'copy'
    WHEN like_(name, '^(cuda|hip|cuMem)Free(Host|_v2)?$|HostFree') THEN 'free'   -- waits for the device
    WHEN like_(name, 'Malloc|Alloc|Free|Host(Unr|R)egister|Mem(Create|Map|Unmap|Release|SetAccess|Address)')
        THEN 'memory'
    WHEN like_(name, 'Init$|(Module|Library)Load|CtxCreate|CtxRetain|GraphInstantiate|^(nv|hip)rtc') THEN 'startup'
    WHEN like_(name, 'Profiler(Start|Stop)') THEN 'profiler'
    WHEN like_(name, '(Event|Stream)Query') THEN 'poll'
    WHEN like_(name, 'EventRecord') THEN 'event_record'
    WHEN like_(name, 'StreamWaitEvent') THEN 'event_wait'
    WHEN like_(name, 'BeginCapture') THEN 'capture_begin'
    WHEN like_(name, 'EndCapture') THEN 'capture_end'
    -- This role only serves to find launches whose kernels are missing. Links go by correlation id.
    WHEN like_(name, 'Launch(Cooperative)?Kernel|GraphLaunch') THEN 'launch'
    ELSE 'api' END, kind
FROM label_of WHERE kind = 'api';

-- name: os
INSERT INTO labels SELECT label_id, name, CASE
    WHEN regexp_full_match(name, '(clock_nano|nano|u|thrd_)?sleep|Sleep(Ex)?') THEN 'sleep'
    WHEN regexp_full_match(name, 'p?(poll|select)|epoll_p?wait2?|futex|recv(from|m?msg)?|accept4?|flock|lockf(64)?'
        || '|wait(pid|id|3|4)?|(sem_|sig|cnd_)(timed|clock)?wait(info)?|(Msg)?WaitFor\w+|SleepCondition\w+'
        || '|pthread_((cond|barrier)_\w*wait|(mutex|rwlock|spin)_(timed|clock)?(rd|wr)?lock|(timed|clock)?join(_np)?)')
        THEN 'wait'
    WHEN regexp_full_match(name, '_*([fp]?(read|write)v?|(f|fd|fre)?open(at)?|f?close|[fl]?x?stat(at|x|v?fs)?|(open|read)dir'
        || '|(f|fdata|m)?sync(fs)?|[fl]seeko?|fflush|f?(puts|gets)|v?[fd]?printf)(64)?(v?2)?(_unlocked|_chk|_2)?')
        THEN 'io'
    ELSE 'os' END, kind
FROM label_of WHERE kind = 'os';

-- name: overhead
INSERT INTO labels SELECT label_id, name, CASE
    WHEN like_(name, 'Command Buffer Full') THEN 'queue_full'
    WHEN like_(name, '(?i)Module Loading|Function Loading|Compiler|^dl(open|close)') THEN 'startup'
    ELSE 'profiler' END, kind
FROM label_of WHERE kind = 'overhead';

-- name: ops_and_ranges
WITH with_roles AS (SELECT label_id, name, kind, CASE
    WHEN like_(name, '^(ProfilerStep#|TensorFlowStep#|whyidle\.(step|unfinished|rest)($|#))') THEN 'step'
    WHEN like_(name, '^(enumerate\(Data(Loader|Pipe)\)|whyidle\.input\b|IteratorGetNext|Iterator::[A-Z])') THEN 'input'
    WHEN starts_with(name, 'nn.Module: ') THEN 'module'
    WHEN starts_with(name, 'Optimizer.step#') THEN 'optimizer'
    WHEN like_(name, '^Optimizer\.\w+#|^DistributedDataParallel\.|^## Call Compiled') THEN 'framework'
    WHEN like_(name, '^autograd::engine::evaluate_function|^(torch::autograd::)?AccumulateGrad$')
        OR kind = 'op' AND like_(name, '^\w+Backward\d*$')   -- a range of that name is the user's
        THEN 'backward'
    WHEN like_(name, '^(nccl|gloo|ucc|mpi):|^_?c10d(_functional\w*)?::|^record_param_comms|^nccl[A-Z]')
        OR like_(name, '^(symm_mem|nvshmem|deep_ep|_C_custom_ar)::|^\w+::(\w*_)?(all_?(reduce|gather|to_?all)|reduce_?scatter)')
            AND NOT like_(name, 'matmul|gemm|_mm$|memset|layout|(warp|block)_all_?reduce')
        THEN 'collective'
    WHEN like_(name, '\(dynamo_timed\)$|^(entire_frame|backend|inductor)_compile$|^Xla\w*Compile|^XlaPass')
        OR name = 'tf.function-graph_building'
        THEN 'startup'
    WHEN like_(name, '^__inference_|(^|::|\.)BlockUntilReady\b|^BufferSequencingEvent::') THEN 'wait'   -- for the executor
    ELSE 'plain' END AS role
FROM (SELECT DISTINCT label_id, name, kind FROM label_of WHERE kind IN ('op', 'range') AND NOT is_frame))
-- Old torch versions and emit_nvtx record user ranges as ops.
INSERT INTO labels SELECT label_id, name, role,
    if(role IN ('step', 'input', 'module', 'optimizer', 'framework')
       OR like_(name, '^[^:]* [^:]*$') AND NOT starts_with(name, 'Torch'), 'range', kind)
FROM with_roles;
