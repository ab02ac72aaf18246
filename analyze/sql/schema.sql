-- What every reader fills, and all that a --db file needs to be analysed again.
-- Times are integer nanoseconds on the trace's own clock. A change here needs a new format version.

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
