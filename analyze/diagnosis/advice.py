"""The fixes that depend on the framework or the trainer. Code stands between backticks.

Advice for "any" must suit C++ too. A fix that changes results says so.
"""

from whyidle.analyze.diagnosis.software import Software

Advice = dict[str, str]


def choose(advice: Advice, software: Software) -> str:
    return next(advice[audience] for audience in software.audiences if audience in advice)


FEWER_LAUNCHES: Advice = {
    "vllm": (
        "Let vLLM use its CUDA graphs: take out `enforce_eager=True` (`--enforce-eager`), and see that "
        "`cudagraph_capture_sizes` in its compilation config reaches your batch size."
    ),
    "generate": (
        "Give generate() a static cache, so that it compiles decoding to CUDA graphs: "
        '`model.generate(..., cache_implementation="static")`. Or generate for more prompts at once.'
    ),
    "graphed": (
        "Part of the step is a CUDA graph already. Bring the rest, such as the loss and the optimizer, into "
        "the same graph, or use a larger batch."
    ),
    "compiled": (
        "The model is compiled, but its kernels are still launched one by one. Add "
        '`mode="reduce-overhead"` where you compile it, which replays them as CUDA graphs and needs fixed '
        "shapes. Or use a larger batch."
    ),
    "hf_trainer": (
        'Replay the model as CUDA graphs: `TrainingArguments(..., torch_compile_mode="reduce-overhead")`, '
        "with batches padded to one length. Or raise `per_device_train_batch_size`."
    ),
    "torch": (
        'Replay the model as CUDA graphs: `model = torch.compile(model, mode="reduce-overhead")`, which '
        "needs fixed shapes. For all of the gain, capture the whole step with `torch.cuda.graph`. Or use a "
        "larger batch."
    ),
    "jax": (
        "Compile the whole step as one function: `train_step = jax.jit(train_step)`, and loop inside it with "
        "`jax.lax.scan`. Or use a larger batch."
    ),
    "tensorflow": (
        "Compile the whole step: put `@tf.function(jit_compile=True)` on it, or in Keras use "
        "`model.compile(..., jit_compile=True, steps_per_execution=32)`. Or use a larger batch."
    ),
    "any": (
        "Capture the step once as a CUDA graph (`cudaStreamBeginCapture`), and replay it with "
        "`cudaGraphLaunch`. Or fuse small kernels, or use a larger batch."
    ),
}
FEWER_OPS_ON_THE_CPU: Advice = {
    "compiled": "Call fewer, larger ops: use a larger batch, or replace Python loops with tensor ops.",
    "jax": FEWER_LAUNCHES["jax"],
    "tensorflow": FEWER_LAUNCHES["tensorflow"],
    "any": "Call fewer, larger ops: use a larger batch, replace loops with tensor ops, or compile the model.",
}
USE_THE_CPU: Advice = {
    "torch": 'Run it on the CPU, where an op needs no launch: `device = "cpu"`.',
    "jax": "Run it on the CPU, where an op needs no launch: set `JAX_PLATFORMS=cpu`.",
    "tensorflow": (
        'Run it on the CPU, where an op needs no launch: `tf.config.set_visible_devices([], "GPU")`.'
    ),
    "any": "Run it on the CPU, where an op needs no launch.",
}
LARGER_MICRO_BATCH: Advice = {
    "hf_trainer": "Raise `per_device_train_batch_size`, and divide `gradient_accumulation_steps` by as much.",
    "lightning": "Raise the DataLoader's `batch_size`, and divide `accumulate_grad_batches` by as much.",
    "any": "Make each small batch as large as memory allows, and accumulate over fewer of them.",
}
START_WORKERS: Advice = {
    "hf_trainer": (
        "Load in worker processes: `TrainingArguments(..., dataloader_num_workers=8, "
        "dataloader_persistent_workers=True)`, with about one worker for each free core."
    ),
    "any": (
        "Load in worker processes: `DataLoader(..., num_workers=8, pin_memory=True, "
        "persistent_workers=True)`, with about one worker for each free core. On Windows and macOS, the "
        'script then needs `if __name__ == "__main__":`.'
    ),
}
MORE_WORKERS: Advice = {
    "hf_trainer": (
        "If cores are free, raise `dataloader_num_workers`, and set `dataloader_persistent_workers=True`."
    ),
    "any": "If cores are free, raise `num_workers`, and set `persistent_workers=True`.",
}
PIN_UPLOADS: Advice = {
    "hf_trainer": "Use pinned memory: `TrainingArguments(..., dataloader_pin_memory=True)`.",
    "torch": (
        "Keep the data in pinned memory, with `DataLoader(..., pin_memory=True)` or, once, `data = "
        'data.pin_memory()`. Then copy it with `batch.to("cuda", non_blocking=True)`, and do not write to '
        "that memory until the copy has ended."
    ),
    "jax": "Send the next batch while this one computes: call `jax.device_put(batch)` one step ahead.",
    "tensorflow": (
        "Let tf.data send the next batch while this one computes: end the pipeline with "
        '`.apply(tf.data.experimental.prefetch_to_device("/GPU:0"))`.'
    ),
    "any": "Allocate the buffers as pinned memory, with `cudaMallocHost`, and copy with `cudaMemcpyAsync`.",
}
PIN_DOWNLOADS: Advice = {
    "torch": (
        "Copy into a pinned buffer that you reuse: `buffer.copy_(result, non_blocking=True)`. Its values are "
        "wrong until the copy has ended, so call `torch.cuda.synchronize()` before you read them."
    ),
    "jax": "Start the copy early with `result.copy_to_host_async()`, and read the result a step later.",
    "tensorflow": "Keep results on the GPU, and call `.numpy()` on them once, after the loop.",
    "any": (
        "Copy into pinned memory (`cudaMallocHost`) with `cudaMemcpyAsync`. Its values are wrong until the "
        "copy has ended, so wait for the stream before you read them."
    ),
}
REUSE_MEMORY: Advice = {
    "torch": (
        "If the loop calls `torch.cuda.empty_cache()`, take that out. If sizes vary, set "
        "`PYTORCH_ALLOC_CONF=expandable_segments:True`; older versions of torch read "
        "`PYTORCH_CUDA_ALLOC_CONF`."
    ),
    "jax": "Let JAX keep its memory pool: unset `XLA_PYTHON_CLIENT_ALLOCATOR=platform`.",
    "tensorflow": "Keep shapes fixed, so that TensorFlow's pool stops growing, and unset `TF_GPU_ALLOCATOR`.",
    "any": (
        "Allocate once, before the loop, and reuse the memory; or take it from a pool with `cudaMallocAsync`."
    ),
}
FEWER_SYNCS: Advice = {
    "generate": FEWER_LAUNCHES["generate"],
    "torch": (
        "Read results back less often: keep flags and totals on the GPU, and time with `torch.cuda.Event`."
    ),
    "jax": (
        "Read results less often: `float(loss)`, printing and `block_until_ready` all wait for the GPU. Keep "
        "losses as arrays, and fetch them every 100 steps with `jax.device_get(losses)`."
    ),
    "tensorflow": (
        "Read results less often: keep totals in a `keras.metrics.Mean`, and call `.numpy()` seldom."
    ),
    "any": (
        "Synchronise or read results back less often: keep flags and totals on the GPU, and time with events."
    ),
}
EXCHANGE_LESS: Advice = {
    "vllm": "Split the model over fewer GPUs if it fits: lower `tensor_parallel_size`.",
    "hf_trainer": (
        "Exchange less often: raise `per_device_train_batch_size` or `gradient_accumulation_steps`."
    ),
    "torch": (
        "Exchange less often: use a larger batch on each GPU, or accumulate gradients under "
        "`with model.no_sync():`. Either changes the batch size that the optimizer sees."
    ),
    "any": "Exchange less often, with a larger batch on each GPU, or overlap the exchange with computing.",
}
MORE_GPUS: Advice = {
    "torch": " (with DistributedDataParallel)",
    "jax": " (with `jax.sharding`)",
    "tensorflow": " (with `tf.distribute`)",
    "any": "",
}
TIME_CORRECTLY: Advice = {
    "torch": "Call `torch.cuda.synchronize()` before reading the clock, or time with CUDA events.",
    "jax": "Call `jax.block_until_ready(result)` before reading the clock.",
    "tensorflow": "Call `tf.test.experimental.sync_devices()` before reading the clock.",
    "any": "Call `cudaDeviceSynchronize()` before reading the clock, or time with CUDA events.",
}
STOP_RECOMPILING: Advice = {
    "torch": (
        "Run once with `TORCH_LOGS=recompiles` to see why. If a size varies, pad it to a few fixed sizes, "
        "or mark it with `torch._dynamo.mark_dynamic(batch, 0)`; pass numbers that change as tensors."
    ),
    "jax": (
        "Run once with `JAX_EXPLAIN_CACHE_MISSES=1` to see why. Pad inputs to a few fixed shapes, and call "
        "`jax.jit` once, outside the loop."
    ),
    "tensorflow": (
        "Pass tensors and not Python numbers, define the function outside the loop, and for sizes that vary "
        "use `@tf.function(reduce_retracing=True)`."
    ),
    "any": "Compile once, before the loop, and keep shapes fixed or pad them to a few sizes.",
}
USE_TF32: Advice = {
    "hf_trainer": "`TrainingArguments(..., tf32=True)`",
    "torch": '`torch.set_float32_matmul_precision("high")`',
    "jax": '`jax.config.update("jax_default_matmul_precision", "tensorfloat32")`',
    "tensorflow": "`tf.config.experimental.enable_tensor_float_32_execution(True)`",
    "any": "`cublasSetMathMode(handle, CUBLAS_TF32_TENSOR_OP_MATH)`",
}
USE_BFLOAT16: Advice = {
    "hf_trainer": "`TrainingArguments(..., bf16=True)`",
    "lightning": '`Trainer(precision="bf16-mixed")`',
    "torch": '`with torch.autocast("cuda", dtype=torch.bfloat16):` around the forward pass and the loss',
    "jax": "`x.astype(jnp.bfloat16)` on both sides of each product",
    "tensorflow": '`keras.mixed_precision.set_global_policy("mixed_bfloat16")`',
    "any": "bfloat16 inputs to each product, with `cublasGemmEx`",
}
# Before Ampere, tensor cores take float16 only, whose small range needs the loss to be scaled.
USE_FLOAT16: Advice = {
    "hf_trainer": "`TrainingArguments(..., fp16=True)`",
    "lightning": '`Trainer(precision="16-mixed")`',
    "torch": (
        '`with torch.autocast("cuda", dtype=torch.float16):` around the forward pass and the loss, and a '
        "`torch.amp.GradScaler` in training"
    ),
    "jax": "`x.astype(jnp.float16)` on both sides of each product, and a scaled loss in training",
    "tensorflow": '`keras.mixed_precision.set_global_policy("mixed_float16")`',
    "any": "float16 inputs to each product, with `cublasGemmEx`",
}
FUSE_ATTENTION: Advice = {
    "torch": (
        "Replace them with `torch.nn.functional.scaled_dot_product_attention(q, k, v)`, with `attn_mask=` or "
        '`is_causal=True` for a mask. For a Hugging Face model, load it with `attn_implementation="sdpa"`.'
    ),
    "jax": 'Replace them with `jax.nn.dot_product_attention(q, k, v, implementation="cudnn")`.',
    "any": "Replace them with one fused attention kernel, such as cuDNN's or FlashAttention.",
}
FUSE_KERNELS: Advice = {
    "compiled": "These ops lie outside what is compiled. Move them into the compiled function.",
    "hf_trainer": "Let the compiler fuse them: `TrainingArguments(..., torch_compile=True)`.",
    "torch": "Let the compiler fuse them: put `@torch.compile` on that function, or on the whole model.",
    "jax": "Let the compiler fuse them: put `@jax.jit` on the whole step.",
    "tensorflow": "Let the compiler fuse them: put `@tf.function(jit_compile=True)` on the step.",
    "any": "Fuse each chain into one kernel, which reads and writes the data once.",
}
VALIDATE_LESS: Advice = {
    "hf_trainer": (
        "Validate less often or in larger batches: raise `eval_steps` or `per_device_eval_batch_size`."
    ),
    "lightning": (
        "Validate less often, or on less: `Trainer(check_val_every_n_epoch=5)` or `limit_val_batches=0.25`. "
        "You then see fewer, or noisier, validation scores."
    ),
    "torch": (
        "Validate less often or on a sample, in larger batches and under `with torch.inference_mode():`."
    ),
    "any": "Validate less often or on a sample, and in larger batches.",
}
SAVE_LESS: Advice = {
    "hf_trainer": "Save less often: raise `save_steps`. A crash then loses more steps.",
    "lightning": (
        "Save less often, with `ModelCheckpoint(every_n_epochs=5)`, after which a crash loses more. Or save "
        "in the background: `Trainer(plugins=[AsyncCheckpointIO()])`."
    ),
    "any": (
        "Save less often, after which a crash loses more steps. Or copy the state to the CPU, and write "
        "that copy from another thread while training goes on."
    ),
}
EVEN_OUT_LOADING: Advice = {
    "hf_trainer": START_WORKERS["hf_trainer"],
    "any": (
        "Keep the loader's workers from one epoch to the next, and let them work further ahead: "
        "`DataLoader(..., num_workers=8, persistent_workers=True, prefetch_factor=4)`."
    ),
}
SHORTEN_PAUSES: Advice = {
    "any": "Make this code cheaper, by working on whole arrays; or run it less often, or in other processes.",
}
