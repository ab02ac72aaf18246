"""Whose code each Python file of a trace is: the user's, ours, a framework's, or another library's.

A capture says which modules were installed. A bare trace seldom does, because torch cuts the folder that a
file was imported from off its path. Then a user's `datasets/coco.py` looks like the library `datasets`.
"""

import re
from collections import defaultdict

from whyidle.analyze.events import standard_library
from whyidle.analyze.events.frames import TOP_LEVEL, Frame

USER, OURS, FRAMEWORK, LIBRARY = "user", "ours", "framework", "library"
FOREIGN = "foreign"  # a library whose work is never the model's, whoever calls it

# The libraries that are known without a capture.
LIBRARIES = {
    FRAMEWORK: "jax keras tensorflow tf_keras torch triton",
    FOREIGN: "cv2 gym gymnasium h5py matplotlib numpy pandas PIL scipy skimage sklearn tensorboard "
    "tensorboardX tqdm wandb",
    LIBRARY: "absl accelerate click datasets deepspeed deepxde diffusers einops flash_attn flash_attn_3 "
    "flash_mla flashinfer flax hydra ipykernel IPython lightning lightning_fabric lightning_utilities "
    "mlagents mlagents_envs peft pyarrow pytorch_lightning ray sglang stable_baselines3 timm tokenizers "
    "torchaudio torchmetrics torchrec torchtext torchvision tornado traitlets transformers vllm "
    "whyidle zmq",
}
AUTHOR_OF = {f"{name}/": author for author, names in LIBRARIES.items() for name in names.split()}
AUTHOR_OF["typing_extensions.py"] = LIBRARY

# People give their own folders these names too. Such a folder is the library only if one of its files is.
OWN_FILES = {
    "accelerate/": r"utils/|(accelerator|data_loader|hooks|optimizer|scheduler|state)\.py",
    "click/": r"(core|decorators|termui|utils)\.py",
    "datasets/": r"(features|formatting)/|(arrow_\w+|dataset_dict|fingerprint|iterable_dataset|table)\.py",
    "diffusers/": r"(models|pipelines|schedulers|utils)/|configuration_utils\.py",
    "gym/": r"(spaces|vector|wrappers)/|envs/\w+/|core\.py",
    "hydra/": r"(_internal|core)/",
    "lightning/": r"(fabric|pytorch)/",
    "ray/": r"(_private|_common|actor|air|dag|data|experimental|rllib|serve|train|tune|util)/"
    r"|(actor|remote_function)\.py",
    "tokenizers/": r"(decoders|implementations|models)/",
    "tornado/": r"platform/|(gen|ioloop|iostream|queues|web)\.py",
    "transformers/": r"(data|generation|integrations|models|pipelines|utils)/"
    r"|(activations|optimization|trainer\w*|\w+_utils(_base|_fast)?)\.py",
    "triton/": r"(backends|compiler|language|runtime)/|(__init__|knobs|testing)\.py",
    "wandb/": r"(integration|proto|sdk)/|(util|wandb_\w+)\.py",
    "whyidle/": r"cli/",
}

# JAX's own tracer gives only a file's name. The first few show that a trace has such frames.
ONLY_JAX_HAS = {"pjit.py", "pxla.py", "traceback_util.py", "tree_util.py", "xla_bridge.py"}
JAX_FILE = re.compile(
    r"(ad|api|api_util|array|array_methods|compiler|dispatch|dtypes|lax|lax_numpy|linear_util|mlir|profiler"
    r"|named_sharding|partial_eval|sharding|sharding_impls|source_info_util|stages|xla)\.py"
)
# These are common in any project, so one of the functions must be JAX's.
JAX_FUNCTIONS = {
    "config.py": r"value|__enter__|__exit__|__bool__|_read|\w*trace_context\w*",
    "core.py": r"__eq__|__hash__|_?(true_)?bind\w*|\w*(abstractify|aval|jaxpr|trace|tracer)s?",
    "mesh.py": r"__eq__|__hash__|__enter__|empty|shape|size|get_\w+_mesh|\w*ax[ie]s\w*",
    "util.py": r"wrapper|cached|_ignore|safe_(map|zip)|unzip\d|split_list|test_event|wraps",
}

INSTALLED = re.compile(r"/((site|dist)-packages|lib(64)?/python\d[\d.]*t?)/")
# Where it was installed, and the copy that `whyidle run` makes in a temporary folder.
OUR_FILE = re.compile(r"(<whyidle>/|.*/tmp\w{8}/)?whyidle/capture/")
COMPILED_FILE = re.compile(r"(^|/)(torchinductor_[^/]*/\w\w/|\w\w/c[a-z0-9]{51}\.py$)|^<eval_with_key>")
MADE_BY_PYTHON = ("<frozen ", "<string>", "<__array_function__")


def find(frames: list[Frame], modules: dict[str, bool]) -> list[str]:
    """The author of each frame. `modules` says of each root that a capture lists whether it is the user's."""
    own = {root for root, is_own in modules.items() if is_own}
    functions: dict[str, set[str]] = defaultdict(set)
    for frame in frames:
        functions[frame.path].add(frame.function)
    installed = {_root(frame.path) for frame in frames if INSTALLED.search(frame.file.replace("\\", "/"))}
    installed = (installed | set(modules)) - own
    confirmed = {_root(path) for path in functions if _is_of_known_library(path)}
    standard = {_root(path) for path, seen in functions.items() if standard_library.has(path, seen)}
    standard -= _scripts(functions)
    bare_jax = _bare_jax_files(functions)

    def author(path: str) -> str:
        root = _root(path)
        if OUR_FILE.match(path):
            return OURS
        # A framework that was built from source is still the framework.
        if (root in confirmed and AUTHOR_OF[root] == FRAMEWORK) or COMPILED_FILE.search(path):
            return FRAMEWORK
        if root in own:
            return USER
        if path in bare_jax:
            return FRAMEWORK
        if root in installed or root in confirmed or root in standard or path.startswith(MADE_BY_PYTHON):
            return FOREIGN if root == "logging/" else AUTHOR_OF.get(root, LIBRARY)
        return USER

    authors = {path: author(path) for path in functions}
    return [authors[frame.path] for frame in frames]


def _root(path: str) -> str:
    """`datasets/` of `datasets/coco.py`, and `train.py` of itself."""
    return "".join(path.partition("/")[:2])


def _is_of_known_library(path: str) -> bool:
    root = _root(path)
    return root in AUTHOR_OF and re.match(OWN_FILES.get(root, ""), path.removeprefix(root)) is not None


def _scripts(functions: dict[str, set[str]]) -> set[str]:
    """A top level that runs with no import under way, and no `python -m`, is the main script's."""
    if any("_find_and_load" in seen or "_run_module_as_main" in seen for seen in functions.values()):
        return set()
    return {path for path, seen in functions.items() if TOP_LEVEL in seen}


def _bare_jax_files(functions: dict[str, set[str]]) -> set[str]:
    if ONLY_JAX_HAS.isdisjoint(functions):
        return set()
    found = ONLY_JAX_HAS | set(filter(JAX_FILE.fullmatch, functions))
    for path, pattern in JAX_FUNCTIONS.items():
        if any(re.fullmatch(pattern, name) for name in functions.get(path, ())):
            found.add(path)
    return found - _scripts(functions)
