"""Every threshold of the diagnosis, with its reason. SQL reads them by their lower-case names."""

US = 1_000
MS = 1_000_000

# --- Causes ---
# Eager frameworks spend 5 to 100 us between ops. A longer stretch with no op is other code.
BETWEEN_OPS_NS = 250 * US
# Within an op, a module or an optimizer, or where ops are not recorded, several ops' work may lie between
# two records.
INSIDE_MODEL_NS = 1 * MS
# With no GPU, an op that runs longer than this is doing arithmetic, not dispatch.
CPU_OP_NS = 150 * US
# Unless under this share of its calls do: then the thread lost its core for a moment.
RARE_STALL_SHARE = 0.01
# NumPy, I/O and sleep are other code as soon as they are more than a passing call.
FOREIGN_CALL_NS = 50 * US
# So is a function of the program's that never calls an op, once it is more than a model's small helper.
OP_FREE_CALL_NS = 100 * US
# The framework's own frames are dispatch unless they stall for longer than any op's bookkeeping takes.
FRAMEWORK_NS = 20 * MS
# A healthy driver starts work 2 to 20 us after the launch returns.
DRIVER_DELAY_NS = 100 * US
# A read this small costs its round trip, not its bytes.
SMALL_READ_BYTES = 64 * 1024
# Host and device clocks disagree by a few microseconds.
CLOCK_TOLERANCE_NS = 5 * US

# --- A full launch queue ---
# CUDA queues hold about a thousand launches; fewer when arguments are large.
DEEP_QUEUE = 256
# Times the usual launch call, behind a deep queue and behind any queue.
THROTTLED_DEEP = 4
THROTTLED_ANY = 40
# A launch with room in the queue takes 3 to 10 us, even if this trace has none such.
UNTHROTTLED_LAUNCH_NS = 10 * US

# --- Warm-up ---
# A first call counts when it is this many times its later ones, and long enough to matter.
FIRST_CALL_FACTOR = 10
FIRST_CALL_NS = 1 * MS
# Ops, and calls with no later twin, vary more by themselves.
LONE_FIRST_CALL_NS = 10 * MS
# Leading steps are start-up when each takes this many times the slowest later step.
SLOW_START_FACTOR = 2

# --- Steps ---
# Two repeats may be chance.
MIN_REPEATS = 3
# A repetition must explain most launches, or it is one phase of the program.
REPEAT_COVERAGE = 0.5
# With this share of launches outside it, and most of the time, the rest is another phase and not start-up.
OTHER_PHASE_SHARE = 0.25
# Layers repeat too. With no sign of a step's end (a copy, a sync), it must explain nearly all the time.
UNSIGNED_REPEAT_COVERAGE = 0.8
# A few launches repeat by chance in any program; as steps, they must also be evenly paced.
SHORT_REPEAT = 8
EVEN_PACE = 0.25
# Beyond the usual jitter of step times.
OUTLIER_FACTOR = 1.5

# --- Verdict ---
# At this share of time computing, no fix on the host is worth an alarm.
HEALTHY_SHARE = 0.85
# Below that, the device still limits the run if it mostly computes and no one loss is this large.
MOSTLY_COMPUTING_SHARE = 0.7
LIMITING_SHARE = 0.1
# Syncs are the limit when removing them wins back this much of what removing the largest cause would.
SYNC_RECOVERY = 0.75
# With fewer activities and no repeated step, one slow call decides everything.
MIN_ACTIVITIES = 8
# With this share of launches lacking their kernel, idle time is largely missing data.
MISSING_SHARE = 0.2
# A few launches at the recording's edges always lose their kernel.
MISSING_WARNING_SHARE = 0.05
# Step times vary by a few percent between runs anyway.
PROFILER_SLOWDOWN = 1.1

# --- Findings ---
MAX_FINDINGS = 4
# Smaller gains drown in the difference between two runs.
WORTHWHILE_SHARE = 0.05
# Its frames show only part of a mode's cost, and the fix is one line.
TORCH_FUNCTION_SHARE = 0.02
# A fused or foreach optimizer needs a handful of ops, whatever the number of parameters.
PER_PARAMETER_OPS = 16
# A timer around the step that misses this much misleads.
HOST_TIMING_RATIO = 0.8
# A place is named while it holds this much of a cause's time.
PLACE_SHARE = 0.4
# A replay further than this from the recording has waits that it cannot explain.
REPLAY_TOLERANCE = 0.03


def as_variables() -> dict[str, float]:
    return {name.lower(): value for name, value in globals().items() if name.isupper()}
