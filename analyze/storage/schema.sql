-- What every reader fills, and all that a --db file needs to be analysed again.
-- Times are integer nanoseconds on the trace's own clock. A change here needs a new format version.
-- Needs: nothing. Makes: the raw_* tables.

-- Names repeat millions of times, so events hold name_id = hash(name). A reader may add a name twice.
CREATE TABLE raw_names (name_id UBIGINT, name VARCHAR);

CREATE TYPE span_kind AS ENUM (
    'python',    -- a Python frame, named `file(line): function`, or a module call, `nn.Module: Name`
    'range',     -- a named range: NVTX, record_function, a step mark
    'op',        -- a framework op
    'api',       -- a CUDA or HIP runtime or driver call
    'os',        -- an operating system call
    'overhead'   -- work that the profiler reports of itself or of the driver
);

-- Everything that takes time on a host thread.
CREATE TABLE raw_spans (
    kind span_kind,
    name_id UBIGINT,
    pid BIGINT,          -- NULL, with tid, for overhead that names no thread
    tid BIGINT,
    start_ns BIGINT,
    end_ns BIGINT,
    correlation BIGINT,  -- api: shared with the activities that it launched
    sequence BIGINT,     -- op: shared by a forward op and its backward op
    serial BIGINT        -- grows in call order; tells caller from callee when their times are equal
);

CREATE TYPE activity_kind AS ENUM ('kernel', 'memcpy', 'memset', 'graph');

-- Work on a device.
CREATE TABLE raw_activities (
    kind activity_kind,
    name_id UBIGINT,     -- a copy is named like `Memcpy HtoD (Pageable -> Device)`
    pid BIGINT,          -- the launching process; NULL where correlation ids are unique in the file
    device INTEGER,
    stream BIGINT,
    start_ns BIGINT,
    end_ns BIGINT,
    correlation BIGINT,
    bytes BIGINT
);

-- The devices that the trace lists and that this program could compute on.
CREATE TABLE raw_devices (device INTEGER, name VARCHAR);

CREATE TABLE raw_threads (pid BIGINT, tid BIGINT, name VARCHAR);

-- CPU samples: the innermost native function that has a name, and its library.
CREATE TABLE raw_samples (pid BIGINT, tid BIGINT, time_ns BIGINT, function VARCHAR, library VARCHAR);

-- Facts about the recording, such as format, rank, world_size, simulated, and machine.* for the machine.
CREATE TABLE raw_facts (key VARCHAR, value VARCHAR);

CREATE TABLE raw_warnings (code VARCHAR, message VARCHAR);

-- The tables below came with format 2. They hold what only some traces record, and may be empty.

-- An op's inputs. The op is the span with this name, thread and start.
CREATE TABLE raw_op_inputs (name_id UBIGINT, pid BIGINT, tid BIGINT, start_ns BIGINT, inputs_id UBIGINT);

-- Lists in JSON, with an entry for each input. They repeat, so ops hold their hash. One may be added twice.
CREATE TABLE raw_inputs (
    inputs_id UBIGINT,
    shapes VARCHAR,      -- [[64, 128], []]
    types VARCHAR,       -- ["float", "Scalar"]
    scalars VARCHAR      -- ["", "1"]: the inputs that are no tensors, as text
);

-- How a kernel was laid out. The kernel is the activity with this stream, start and correlation.
CREATE TABLE raw_kernel_grids (
    stream BIGINT, start_ns BIGINT, correlation BIGINT,
    grid_x INTEGER, grid_y INTEGER, grid_z INTEGER, block_x INTEGER, block_y INTEGER, block_z INTEGER,
    occupancy_percent FLOAT  -- the profiler's estimate
);

CREATE TABLE raw_device_properties (
    device INTEGER, compute_major INTEGER, compute_minor INTEGER, multiprocessors INTEGER, memory_bytes BIGINT
);

-- A collective, as the host asked for it. The call is the span with this name, thread and start.
CREATE TABLE raw_collectives (
    name_id UBIGINT, pid BIGINT, tid BIGINT, start_ns BIGINT,
    kind VARCHAR,        -- as the framework names it, such as allreduce
    elements_in BIGINT, elements_out BIGINT, type VARCHAR,
    group_name VARCHAR, group_size INTEGER
);

-- The table below came with format 3.

-- What a sync call, or a stream's wait for an event, waits for. Some profilers record that, if asked to.
CREATE TABLE raw_syncs (
    pid BIGINT,                  -- as in raw_activities
    correlation BIGINT,          -- of the call
    stream BIGINT,               -- the one that is waited for, or that waits for the event
    record_correlation BIGINT,   -- of the call that recorded the event
    record_stream BIGINT         -- and on which stream
);

-- The tables below came with format 4.

-- Each allocation and each free of a tensor, if torch was asked to record them.
CREATE TABLE raw_memory (
    pid BIGINT, tid BIGINT, time_ns BIGINT,
    device INTEGER,              -- -1 for the CPU
    bytes BIGINT,                -- below 0 for a free
    total_bytes BIGINT           -- in tensors afterwards; NULL before torch 1.10
);

-- The rest hold what a capture knows beyond its trace. Their times count
-- from the program's start, and leave out the time in which it stood still for the profiler.

-- How the paths of the program's modules begin in a trace: `numpy/`, or `train.py`.
CREATE TABLE raw_modules (root VARCHAR, is_own BOOLEAN);

-- One row, if the capture timed the whole run. docs/capture-folder.md explains the columns.
CREATE TABLE raw_run (
    duration_ns BIGINT, complete BOOLEAN, steps BIGINT, step_source VARCHAR, profiler_ns BIGINT,
    first_step_ns BIGINT, steps_per_group BIGINT, gpu_step_ns BIGINT, loader_workers BIGINT,
    collections BIGINT, collections_ns BIGINT
);
CREATE TABLE raw_readings (
    time_ns BIGINT, step BIGINT, gpu_memory_bytes BIGINT, memory_bytes BIGINT, idle_ns BIGINT, throttled_ns BIGINT
);
-- The trace of each other phase of the loop, as its profiler wrote it, and one stack that was seen in it.
CREATE TABLE raw_phases (stack_id INTEGER, true_step_ns BIGINT, trace BLOB);
-- The cores on which each of the program's other processes may run.
CREATE TABLE raw_helper_cores (process INTEGER, core INTEGER);

-- Steps of like length from one group of consecutive steps. In a short run, each row is one step.
CREATE TABLE raw_step_rows (step_row INTEGER, first_step BIGINT, steps BIGINT, ns BIGINT, profiled BOOLEAN);

-- A capture of format 2 has no step rows. It stored the run's parts in their place, and its samples' step_row is a part_id.
CREATE TABLE raw_run_parts (part_id INTEGER, part VARCHAR, ns BIGINT, kind VARCHAR, count BIGINT);

-- The functions of the sampled stacks, named as in a trace, and the text of their lines.
CREATE TABLE raw_functions (function_id INTEGER, name VARCHAR, class_name VARCHAR, cell VARCHAR, uses VARCHAR);
CREATE TABLE raw_source_lines (function_id INTEGER, line INTEGER, text VARCHAR);

-- Stack 0 is the one at the end of a step.
CREATE TABLE raw_stack_frames (
    stack_id INTEGER, depth INTEGER, function_id INTEGER,
    line INTEGER             -- the one that runs
);

-- A row for each distinct state of a thread in each sample.
CREATE TABLE raw_stack_samples (
    time_ns BIGINT,
    ns BIGINT,               -- the time that the sample stands for
    step_row INTEGER,        -- NULL before the first step's end, and after the last one's
    stack_id INTEGER,
    thread HUGEINT,
    threads INTEGER,         -- how many were in just this state
    makes_steps BOOLEAN,
    computes BOOLEAN,        -- it ran Python code, and was not inside a call that may wait
    cpu_percent INTEGER,     -- of a core, since the sample before
    process INTEGER,         -- 0 for the one that makes the steps
    clock_ns BIGINT          -- on the machine's clock, which all processes share
);
