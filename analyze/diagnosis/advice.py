"""The fixes that depend on the framework or the trainer. Each entry lists alternatives, the best first.

Advice for "any" must suit C++ too. Code within a sentence stands between backticks.
"""

from whyidle.analyze.diagnosis.software import Software
from whyidle.analyze.results import Fix

Advice = dict[str, list[Fix]]


def choose(advice: Advice, software: Software) -> list[Fix]:
    return list(next(advice[audience] for audience in software.audiences if audience in advice))


def _with_code(
    id: str, action: str, codes: dict[str, str | None], requires: str = "", changes: bool = False
) -> Advice:
    """One fix, of which only the code differs from one audience to the next."""
    return {audience: [Fix(id, action, code, requires, changes)] for audience, code in codes.items()}


def _either(*choices: Advice) -> Advice:
    """For each audience of the first, its fix from each."""
    return {
        who: [fix for each in choices for fix in each.get(who, each.get("any", []))] for who in choices[0]
    }


FIXED_SHAPES = "That needs fixed shapes."
ROUNDING = "Results change only by rounding."
LARGER_BATCH = Fix(
    "larger_batch", "Use a larger batch", requires="In training, that changes results.", changes_results=True
)
STATIC_CACHE = Fix(
    "cuda_graphs",
    "Give generate() a static cache, so that it compiles decoding to CUDA graphs",
    'model.generate(..., cache_implementation="static")',
)
_COMPILE_STEP = _with_code(
    "compile",
    "Compile the whole step as one function",
    {"jax": "train_step = jax.jit(train_step)", "tensorflow": "@tf.function(jit_compile=True)"},
)
FEWER_LAUNCHES: Advice = {
    "vllm": [
        Fix(
            "cuda_graphs",
            "Let vLLM use its CUDA graphs: take out `enforce_eager=True` (`--enforce-eager`)",
            requires="`cudagraph_capture_sizes` in its compilation config must reach your batch size.",
        )
    ],
    "generate": [STATIC_CACHE, Fix("larger_batch", "Generate for more prompts at once")],
    "graphed": [
        Fix(
            "cuda_graphs",
            "Bring the rest of the step, such as the loss and the optimizer, into the CUDA graph that it "
            "has already",
        ),
        LARGER_BATCH,
    ],
    "compiled": [
        Fix(
            "cuda_graphs",
            "Let the compiled model replay its kernels as CUDA graphs",
            'torch.compile(model, mode="reduce-overhead")',
            FIXED_SHAPES,
        ),
        LARGER_BATCH,
    ],
    "hf_trainer": [
        Fix(
            "cuda_graphs",
            "Replay the model as CUDA graphs",
            'TrainingArguments(..., torch_compile_mode="reduce-overhead")',
            "Batches must be padded to one length.",
        ),
        Fix("larger_batch", "Raise `per_device_train_batch_size`", changes_results=True),
    ],
    "torch": [
        Fix(
            "cuda_graphs",
            "Replay the model as CUDA graphs",
            'model = torch.compile(model, mode="reduce-overhead")',
            f"{FIXED_SHAPES} For all of the gain, capture the whole step with `torch.cuda.graph`.",
        ),
        LARGER_BATCH,
    ],
    "jax": [*_COMPILE_STEP["jax"], Fix("loop_in_graph", "Loop inside it with `jax.lax.scan`"), LARGER_BATCH],
    "tensorflow": [
        *_COMPILE_STEP["tensorflow"],
        Fix(
            "loop_in_graph", "Let Keras do so", "model.compile(..., jit_compile=True, steps_per_execution=32)"
        ),
        LARGER_BATCH,
    ],
    "any": [
        Fix(
            "cuda_graphs",
            "Capture the step once as a CUDA graph (`cudaStreamBeginCapture`), and replay it with "
            "`cudaGraphLaunch`",
        ),
        Fix("fuse_kernels", "Fuse small kernels"),
        LARGER_BATCH,
    ],
}
_FEWER_OPS = [LARGER_BATCH, Fix("vectorise", "Replace Python loops with fewer, larger tensor ops")]
FEWER_OPS_ON_THE_CPU: Advice = {
    "compiled": _FEWER_OPS,
    "jax": FEWER_LAUNCHES["jax"],
    "tensorflow": FEWER_LAUNCHES["tensorflow"],
    "any": [*_FEWER_OPS, Fix("compile", "Compile the model")],
}
USE_THE_CPU = _with_code(
    "use_cpu",
    "Run it on the CPU, where an op needs no launch",
    {
        "torch": 'device = "cpu"',
        "jax": "JAX_PLATFORMS=cpu",
        "tensorflow": 'tf.config.set_visible_devices([], "GPU")',
        "any": None,
    },
)
LARGER_MICRO_BATCH: Advice = {
    audience: [
        Fix(
            "larger_micro_batch",
            action,
            None,
            "That needs more GPU memory, and changes the statistics of any batch norm.",
            True,
        )
    ]
    for audience, action in {
        "hf_trainer": "Raise `per_device_train_batch_size`, and divide `gradient_accumulation_steps` by as "
        "much",
        "lightning": "Raise the DataLoader's `batch_size`, and divide `accumulate_grad_batches` by as much",
        "any": "Make each small batch as large as memory allows, and accumulate over fewer of them",
    }.items()
}
START_WORKERS = _with_code(
    "workers",
    "Load in worker processes, about one for each free core",
    {
        "hf_trainer": "TrainingArguments(..., dataloader_num_workers=8, dataloader_persistent_workers=True)",
        "any": "DataLoader(..., num_workers=8, pin_memory=True, persistent_workers=True)",
    },
    'On Windows and macOS, the script then needs `if __name__ == "__main__":`.',
)
_CHEAPER_SAMPLES = Fix(
    "cheaper_samples", "Make each sample cheaper: decode and resize ahead of time, or augment on the GPU"
)
MORE_WORKERS: Advice = {
    audience: [
        Fix("workers", f"If cores are free, raise `{of}num_workers`, and set `{of}persistent_workers=True`"),
        _CHEAPER_SAMPLES,
    ]
    for audience, of in {"hf_trainer": "dataloader_", "any": ""}.items()
}
PIN_UPLOADS: Advice = {
    "hf_trainer": [
        Fix("pin_memory", "Use pinned memory", "TrainingArguments(..., dataloader_pin_memory=True)")
    ],
    "torch": [
        Fix(
            "pin_memory",
            "Keep the data in pinned memory, with `DataLoader(..., pin_memory=True)` or, once, `data = "
            "data.pin_memory()`, and copy it without waiting",
            'batch.to("cuda", non_blocking=True)',
            "Do not write to that memory until the copy has ended.",
        )
    ],
    **_with_code(
        "prefetch_to_gpu",
        "Send the next batch one step ahead, while this one computes",
        {
            "jax": "jax.device_put(batch)",
            "tensorflow": 'dataset.apply(tf.data.experimental.prefetch_to_device("/GPU:0"))',
        },
    ),
    "any": [
        Fix(
            "pin_memory",
            "Allocate the buffers as pinned memory, with `cudaMallocHost`, and copy with `cudaMemcpyAsync`",
        )
    ],
}
_NOT_YET = "Its values are wrong until the copy has ended, so {} before you read them."
PIN_DOWNLOADS: Advice = {
    "torch": [
        Fix(
            "pin_results",
            "Copy into a pinned buffer that you reuse",
            "buffer.copy_(result, non_blocking=True)",
            _NOT_YET.format("call `torch.cuda.synchronize()`"),
        )
    ],
    "jax": [
        Fix(
            "pin_results",
            "Read the result a step later, and start its copy early",
            "result.copy_to_host_async()",
        )
    ],
    "tensorflow": [
        Fix("read_seldom", "Keep results on the GPU, and call `.numpy()` on them once, after the loop")
    ],
    "any": [
        Fix(
            "pin_results",
            "Copy into pinned memory (`cudaMallocHost`) with `cudaMemcpyAsync`",
            None,
            _NOT_YET.format("wait for the stream"),
        )
    ],
}
REUSE_MEMORY: Advice = {
    "torch": [
        Fix("no_empty_cache", "Take out `torch.cuda.empty_cache()`, if the loop calls it"),
        Fix(
            "expandable_segments",
            "Let segments grow, if sizes vary",
            "PYTORCH_ALLOC_CONF=expandable_segments:True",
            "Older versions of torch read `PYTORCH_CUDA_ALLOC_CONF`.",
        ),
    ],
    "jax": [Fix("keep_pool", "Let JAX keep its memory pool: unset `XLA_PYTHON_CLIENT_ALLOCATOR=platform`")],
    "tensorflow": [
        Fix(
            "keep_pool",
            "Keep shapes fixed, so that TensorFlow's pool stops growing, and unset `TF_GPU_ALLOCATOR`",
        )
    ],
    "any": [
        Fix("allocate_once", "Allocate once, before the loop, and reuse the memory"),
        Fix("keep_pool", "Take it from a pool with `cudaMallocAsync`"),
    ],
}
FEWER_SYNCS: Advice = {"generate": FEWER_LAUNCHES["generate"]} | {
    audience: [Fix("read_seldom", action)]
    for audience, action in {
        "torch": "Read results back less often: keep flags and totals on the GPU, and time with "
        "`torch.cuda.Event`",
        "jax": "Read results less often: `float(loss)`, printing and `block_until_ready` all wait for the "
        "GPU. Keep losses as arrays, and fetch them every 100 steps with `jax.device_get(losses)`",
        "tensorflow": "Read results less often: keep totals in a `keras.metrics.Mean`, and call `.numpy()` "
        "seldom",
        "any": "Synchronise or read results back less often: keep flags and totals on the GPU, and time "
        "with events",
    }.items()
}
_OPTIMIZER_SEES = "That changes the batch size that the optimizer sees."
_LARGER_ON_EACH = Fix(
    "larger_batch", "Exchange less often, with a larger batch on each GPU", None, _OPTIMIZER_SEES, True
)
EXCHANGE_LESS: Advice = {
    "vllm": [Fix("fewer_gpus", "Split the model over fewer GPUs if it fits: lower `tensor_parallel_size`")],
    "hf_trainer": [
        Fix(
            "larger_batch",
            "Exchange less often: raise `per_device_train_batch_size` or `gradient_accumulation_steps`",
            None,
            _OPTIMIZER_SEES,
            True,
        )
    ],
    "torch": [
        _LARGER_ON_EACH,
        Fix("accumulate", "Accumulate gradients", "with model.no_sync():", "That changes it too.", True),
    ],
    "any": [_LARGER_ON_EACH, Fix("overlap_exchange", "Overlap the exchange with computing")],
}
MORE_GPUS: Advice = {
    audience: [
        Fix("separate_jobs", "Run separate jobs on them with CUDA_VISIBLE_DEVICES"),
        Fix(
            "more_gpus",
            f"Spread this program over them{way}",
            None,
            "More GPUs help only once the first is busy, and change the batch size.",
            True,
        ),
    ]
    for audience, way in {
        "torch": " with DistributedDataParallel",
        "jax": " with `jax.sharding`",
        "tensorflow": " with `tf.distribute`",
        "any": "",
    }.items()
}
TIME_CORRECTLY = _with_code(
    "time_correctly",
    "Wait for the GPU before reading the clock",
    {
        "torch": "torch.cuda.synchronize()",
        "jax": "jax.block_until_ready(result)",
        "tensorflow": "tf.test.experimental.sync_devices()",
        "any": "cudaDeviceSynchronize()",
    },
)
PAD = Fix("pad_shapes", "Pad the inputs to a few fixed shapes")
STOP_RECOMPILING: Advice = {
    "torch": [
        Fix(
            "dynamic_shapes",
            "Run once with `TORCH_LOGS=recompiles` to see why. Pass numbers that change as tensors, and "
            "mark a size that varies",
            "torch._dynamo.mark_dynamic(batch, 0)",
        ),
        PAD,
    ],
    "jax": [
        Fix(
            "compile_once",
            "Run once with `JAX_EXPLAIN_CACHE_MISSES=1` to see why. Call `jax.jit` once, outside the loop",
        ),
        PAD,
    ],
    "tensorflow": [
        Fix(
            "compile_once", "Define the function outside the loop, and pass it tensors and not Python numbers"
        ),
        Fix("dynamic_shapes", "Allow for sizes that vary", "@tf.function(reduce_retracing=True)"),
    ],
    "any": [Fix("compile_once", "Compile once, before the loop"), PAD],
}
USE_TF32 = _with_code(
    "tf32",
    "Allow TF32, with one line at the start",
    {
        "hf_trainer": "TrainingArguments(..., tf32=True)",
        "torch": 'torch.set_float32_matmul_precision("high")',
        "jax": 'jax.config.update("jax_default_matmul_precision", "tensorfloat32")',
        "tensorflow": "tf.config.experimental.enable_tensor_float_32_execution(True)",
        "any": "cublasSetMathMode(handle, CUBLAS_TF32_TENSOR_OP_MATH)",
    },
    "That changes precision, as products keep fewer digits.",
    changes=True,
)
_CHECK_THE_LOSS = "That changes precision, so check that the loss falls as before."
USE_BFLOAT16 = _with_code(
    "autocast",
    "Use mixed precision for the forward pass and the loss",
    {
        "hf_trainer": "TrainingArguments(..., bf16=True)",
        "lightning": 'Trainer(precision="bf16-mixed")',
        "torch": 'with torch.autocast("cuda", dtype=torch.bfloat16):',
        "jax": "x.astype(jnp.bfloat16) @ w.astype(jnp.bfloat16)",
        "tensorflow": 'keras.mixed_precision.set_global_policy("mixed_bfloat16")',
        "any": "cublasGemmEx(..., CUDA_R_16BF, ...)",
    },
    _CHECK_THE_LOSS,
    changes=True,
)
# Before Ampere, tensor cores take float16 only, whose small range needs the loss to be scaled.
USE_FLOAT16 = _with_code(
    "autocast",
    "Use mixed precision for the forward pass and the loss",
    {
        "hf_trainer": "TrainingArguments(..., fp16=True)",
        "lightning": 'Trainer(precision="16-mixed")',
        "torch": 'with torch.autocast("cuda", dtype=torch.float16):',
        "jax": "x.astype(jnp.float16) @ w.astype(jnp.float16)",
        "tensorflow": 'keras.mixed_precision.set_global_policy("mixed_float16")',
        "any": "cublasGemmEx(..., CUDA_R_16F, ...)",
    },
    f"{_CHECK_THE_LOSS} A training loop of your own must scale its loss, as `torch.amp.GradScaler` does.",
    changes=True,
)
FUSE_ATTENTION = _with_code(
    "fused_attention",
    "Replace them with one fused attention kernel, such as FlashAttention",
    {
        "torch": "torch.nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=mask)",
        "jax": 'jax.nn.dot_product_attention(q, k, v, implementation="cudnn")',
        "any": None,
    },
    f"{ROUNDING} The matrix of scores is no longer there to look at.",
)
FUSE_ATTENTION["torch"].append(
    Fix("fused_attention", "Load a Hugging Face model with it", 'attn_implementation="sdpa"')
)
FUSE_KERNELS: Advice = {
    "compiled": [
        Fix(
            "compile",
            "These ops lie outside what is compiled. Move them into the compiled function",
            None,
            ROUNDING,
        )
    ],
    **_with_code(
        "compile",
        "Let the compiler fuse them, in that function or in the whole step",
        {
            "hf_trainer": "TrainingArguments(..., torch_compile=True)",
            "torch": "@torch.compile",
            "jax": "@jax.jit",
            "tensorflow": "@tf.function(jit_compile=True)",
        },
        ROUNDING,
    ),
    "any": [
        Fix(
            "fuse_kernels",
            "Fuse each chain into one kernel, which reads and writes the data once",
            None,
            ROUNDING,
        )
    ],
}
VALIDATE_LESS = _either(
    _with_code(
        "validate_less",
        "Validate less often, or on a sample",
        {
            "hf_trainer": "TrainingArguments(..., eval_steps=2000)",
            "lightning": "Trainer(check_val_every_n_epoch=5, limit_val_batches=0.25)",
            "torch": None,
            "any": None,
        },
        "You then see fewer, or noisier, validation scores.",
        changes=True,
    ),
    {
        "hf_trainer": [Fix("validate_faster", "Raise `per_device_eval_batch_size`")],
        "torch": [
            Fix(
                "validate_faster",
                "Validate in larger batches, and with no gradients",
                "with torch.inference_mode():",
            )
        ],
        "any": [Fix("validate_faster", "Validate in larger batches")],
    },
)
SAVE_LESS = _either(
    _with_code(
        "save_less",
        "Save less often",
        {
            "hf_trainer": "TrainingArguments(..., save_steps=2000)",
            "lightning": "ModelCheckpoint(every_n_epochs=5)",
            "any": None,
        },
        "A crash then loses more steps.",
    ),
    {
        "hf_trainer": [],
        "lightning": [
            Fix("save_in_background", "Save in the background", "Trainer(plugins=[AsyncCheckpointIO()])")
        ],
        "any": [
            Fix(
                "save_in_background",
                "Copy the state to the CPU, and write that copy from another thread while training goes on",
            )
        ],
    },
)
EVEN_OUT_LOADING: Advice = {
    "hf_trainer": START_WORKERS["hf_trainer"],
    "any": [
        Fix(
            "persistent_workers",
            "Keep the loader's workers from one epoch to the next, and let them work further ahead",
            "DataLoader(..., num_workers=8, persistent_workers=True, prefetch_factor=4)",
        )
    ],
}
SHORTEN_PAUSES: Advice = {
    "any": [
        Fix("cheaper_code", "Make this code cheaper, by working on whole arrays"),
        Fix("run_elsewhere", "Run it less often, or in other processes"),
    ]
}
