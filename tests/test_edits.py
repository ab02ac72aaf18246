"""The text of the edits. Marks in each program stand in for a recording:

#L and #U  a loader is made, and used       #M and #C  a model is made, and called
#O         an optimizer is made             #A         anomaly detection is turned on
#S         a step ends                      #!         a line was sampled in the loop
#B         a finding blames the line

A mark with a number, such as #L1, is a frame further out in the same stack.
"""

import re
import shutil
import subprocess
import zlib
from types import SimpleNamespace

import pytest

from tests import parts
from whyidle.analyze.diagnosis import fixes
from whyidle.analyze.results import Place
from whyidle.analyze.results import Program as Known
from whyidle.analyze.results.origins import Entry, Origins
from whyidle.trials import writing
from whyidle.trials.edits import CannotEdit, Edit
from whyidle.trials.writing.draft import Program

NAME = "my träin.py"


def program_of(folder, files, command=(), audience="torch", facts=None, kind="Net", workers=0, forks=True):
    files = {NAME: files} if isinstance(files, str) else files
    for name, text in files.items():
        (folder / name).write_bytes(text.encode())

    def stack(mark):
        lines = [(name, at, line) for name in files for at, line in enumerate(files[name].splitlines(), 1)]
        found = [(re.search(rf"#{mark}(\d?)(\s|$)", line), name, at) for name, at, line in lines]
        return [
            each[1:] for each in sorted((each for each in found if each[0]), key=lambda each: each[0][1])
        ][::-1]

    settings = {"num_workers": workers, "persistent_workers": 0, "pin_memory": 0}
    optimizer = next(iter(re.findall(r"(\w+)\(.*#O", files[NAME])), "AdamW")
    dataset = "Rows" if "class Rows" in files[NAME] else "TensorDataset"
    entries = [
        Entry(
            "loader",
            "DataLoader",
            stack("L"),
            stack("U"),
            settings,
            dataset=dataset,
            whole_dataset=dataset,
            batch_size=8,
        ),
        Entry(
            "model", kind, stack("M"), stack("C"), is_torchs=kind == "Sequential", device="cuda", trains=True
        ),
        Entry("optimizer", optimizer, stack("O"), None, {"fused": 0, "foreach": 0}, is_torchs=True),
        Entry("anomaly_detection", "", stack("A")),
    ]
    checksums = {name: zlib.crc32(text.encode()) for name, text in files.items() if name.endswith(".py")}
    origins = Origins(str(folder), checksums, [each for each in entries if each.made], stack("S"), stack("!"))
    framework = audience if audience in ("jax", "tensorflow") else "torch"
    audiences = [audience, framework, *["forks"] * forks, "python", "any"]
    known = Known(audiences, {"passes": "2"}, origins)
    every_fix = [SimpleNamespace(id=id) for id in fixes.editable()]
    findings = [SimpleNamespace(place=Place(file=name, line=at), fixes=every_fix) for name, at in stack("B")]
    report = SimpleNamespace(
        _program=known,
        framework=framework,
        devices=["GPU"],
        machine=facts or {},
        findings=findings,
        world_size=1,
    )

    def open_file(path):
        real = (folder / path).resolve()
        return str(real), real.read_bytes() if real.is_file() else None

    return Program(report, Edit(("python", NAME, *command)), open_file)


def edited(folder, names, files, **how):
    """What has changed once git has applied the patch: the new lines, and the command."""
    program = program_of(folder, files, **how)
    edit = writing.write(
        program, [writing.recipe_for(program, *each.split("=")) for each in names.split()]
    ).edit()
    before = {path: program.read(path)[1] for path in edit.files}
    diff = edit.diff(before.get, str(folder))
    if diff:
        git = [parts.need(shutil.which("git"), "git"), "-c", "core.autocrlf=false", "apply"]
        subprocess.run(git, input=diff, cwd=folder, check=True)
    assert {path: (folder / path).read_bytes() for path in edit.files} == edit.files
    without_helper = Edit((), {path: text for path, text in edit.files.items() if "cuda_replay" not in path})
    lines = [
        re.sub(r"  #[A-Z!].*", "", line)
        for line in without_helper.diff(before.get, str(folder)).decode().splitlines()
        if re.match(r"(?!\+\+\+)\+", line)
    ]
    command = edit.as_command().replace(f"python '{NAME}'", "...")
    return [line[1:] for line in lines] + [command] * (edit.as_command() != program.base.as_command())


FLAG = "p.add_argument('-j', '--num-workers', type=int)\nDataLoader(d, num_workers={})  #L\n"
HELPER = "def make(d{}):\n    return DataLoader(d{})  #L\ntrain = make(a{})  #L1\ntest = make(b)\n"
OWN_GENERATOR = "class Test(Dataset):\n    def __init__(self):\n        self.chance = random.Random(0)\n"
WORKERS = [
    ("l = DataLoader(d)  #L\n", ["l = DataLoader(d, num_workers=4)"]),
    ("l = DataLoader(é('é'), num_workers=0)  #L", ["l = DataLoader(é('é'), num_workers=4)"]),
    ("l = DataLoader(  #L\n    d,\n    8,  # x\n)\n", ["    num_workers=4,"]),
    ("from torch.utils.data import DataLoader as D\nD(d)  #L\n", ["D(d, num_workers=4)"]),
    ("make_it(d, num_workers=0)  #L\n", ["make_it(d, num_workers=4)"]),
    ("N = 0\nprint(N)\nDataLoader(d, num_workers=N)  #L\n", ["N = 4"]),
    (
        "N = 0\nDataLoader(d, num_workers=N)  #L\nDataLoader(e, num_workers=N)\n",
        ["DataLoader(d, num_workers=4)"],
    ),
    (
        "DataLoader(d, num_workers=8 if is_big else 0)  #L\n",
        ["DataLoader(d, num_workers=8 if is_big else 4)"],
    ),
    (FLAG.format("args.num_workers"), ["... --num-workers 4"]),
    (FLAG.format("min(args.num_workers, 8)"), ["... --num-workers 4"]),
    ("p.add_argument('-j', dest='n')\nn = args.n\nDataLoader(d, num_workers=n)  #L\n", ["... -j 4"]),
    ("@click.option('--jobs')\ndef main(jobs):\n    DataLoader(d, num_workers=jobs)  #L\n", ["... --jobs 4"]),
    ("DataLoader(d, num_workers=int(os.environ.get('JOBS', 0)))  #L\n", ["env JOBS=4 ..."]),
    ("DataLoader(d, num_workers=int(os.environ['JOBS']))  #L\n", ["env JOBS=4 ..."]),
    ("s = dict(num_workers=0)\nDataLoader(d, **s)  #L\n", ["s = dict(num_workers=4)"]),
    (
        "s = {'num_workers': 0}\nDataLoader(d, **s)  #L\nf(**s)\n",
        ['DataLoader(d, **{**s, "num_workers": 4})'],
    ),
    ("s = load()\nDataLoader(d, **s)  #L\n", ['DataLoader(d, **{**s, "num_workers": 4})']),
    ("p.add_argument('--n')\ns = {'num_workers': a.n}\nDataLoader(d, **s)  #L\n", ["... --n 4"]),
    (HELPER.format(", n=0", ", num_workers=n", ""), ["train = make(a, n=4)"]),
    (HELPER.format(", n=0", ", num_workers=n", ", 0"), ["train = make(a, 4)"]),
    (HELPER.format(", **more", ", **more", ""), ["train = make(a, num_workers=4)"]),
    (
        HELPER.format("", "", ""),
        [
            "def make(d, num_workers=0):",
            "    return DataLoader(d, num_workers=num_workers)",
            "train = make(a, num_workers=4)",
        ],
    ),
    (
        "def make(d):\n    return DataLoader(d)  #L\na, b = make(c), make(d)  #L1\n",
        ["    return DataLoader(d, num_workers=4)"],
    ),
    ("class C:\n    jobs: int = 0\nDataLoader(d, num_workers=c.jobs)  #L\n", ["    jobs: int = 4"]),
    (
        "class D:\n  def __init__(self, n=0):\n    self.n = n\n"
        "  def f(self):\n    DataLoader(d, num_workers=self.n)  #L\nD()\n",
        ["D(n=4)"],
    ),
    ("a = TrainingArguments()\nt.train()  #L\n", ["a = TrainingArguments(dataloader_num_workers=4)"]),
    ("HfArgumentParser(TrainingArguments)\nt.train()  #L\n", ["... --dataloader_num_workers 4"]),
    ("DataLoader(d, num_workers=config.jobs)  #L\n", None),
    ("DataLoader(d, 8, True, None, None, 0)  #L\n", None),
    ("library.make(d)  #L\n", None),
    (OWN_GENERATOR + FLAG.format("args.num_workers"), ["... --num-workers 4"]),
    (
        OWN_GENERATOR + FLAG.format("args.num_workers") + "DataLoader(Test(), num_workers=args.num_workers)",
        None,
    ),
    ("class Test(IterableDataset): pass\n" + FLAG.format("args.num_workers"), None),
    (
        "@hydra.main()\ndef main():\n    DataLoader(d)  #L\nmain()  #L1\n",
        ["    DataLoader(d, num_workers=4)"],
    ),
]
STEP = "import torch\n{}for x in xs:\n    while 1:\n        step()  #S\n"
CATCHES = "set_detect_anomaly(True)  #A\nfor x in xs:\n  try:\n    f(x)  #S\n  except {}:\n    {}\n"
HELPS = "def tidy():\n    gc.collect()  #!\n"
OTHERS = [
    (
        "workers=2 persistent_workers",
        "DataLoader(d)  #L\n",
        ["DataLoader(d, num_workers=2, persistent_workers=True)"],
    ),
    ("persistent_workers", "DataLoader(d)  #L\n", None),
    (
        "pin_memory",
        "l = DataLoader(d)  #L\nfor x, y in l:  #U\n"
        "    x = x.to(device)\n    y = f(y)\n    g(y.to(device), x.to('cpu'))\n",
        ["l = DataLoader(d, pin_memory=True)", "    x = x.to(device, non_blocking=True)"],
    ),
    ("fused_optimizer", "o = Adam(p, foreach=False)  #O\n", ["o = Adam(p, foreach=None, fused=True)"]),
    ("fused_optimizer", "o = optim.RMSprop(p)  #O\n", ["o = optim.RMSprop(p, foreach=True)"]),
    ("fused_optimizer", "o = SGD(p for p in ps)  #O\n", ["o = SGD((p for p in ps), fused=True)"]),
    ("no_gc_collect", "freed = gc.collect()  #!\n", None),
    ("no_gc_collect", "gc.collect()\nframe.collect()  #!\n", None),
    ("skip=check", "def check(*_):\n    f()  #!\nm.register_forward_hook(check)\n", ["    return"]),
    ("skip=log", "log(train(), loss.item(), step=1)  #!\n", ["train()"]),
    (
        "no_anomaly_detection",
        "torch.autograd.set_detect_anomaly(True)  #A\n",
        ["torch.autograd.set_detect_anomaly(False)"],
    ),
    (
        "no_anomaly_detection",
        "import torch\nwith detect_anomaly():  #A\n    f()\n",
        ["with torch.autograd.set_detect_anomaly(False):"],
    ),
    (
        "no_anomaly_detection",
        "t = L.Trainer(detect_anomaly=True)\nt.fit()  #A\n",
        ["t = L.Trainer(detect_anomaly=False)"],
    ),
    ("compile", "model = Net().cuda()  #M\n", ["model.compile()"]),
    (
        "cuda_graphs",
        "def f():\n    return Net()  #M\nself.net = f()  #M1\n",
        ['self.net.compile(mode="reduce-overhead")'],
    ),
    ("compile", "trainer = Wrapper(Net())  #M\n", None),
    (
        "autocast",
        "import torch  #M\nfor x in xs:\n    y = m(x)  #C\n    loss = f(y)\n    loss.backward()\n",
        ['    with torch.autocast("cuda", dtype=torch.bfloat16):', "        y = m(x)", "        loss = f(y)"],
    ),
    ("autocast", "with torch.autocast('cuda'):  #M\n    m(x)  #C\n", None),
    ("tf32", STEP.format(""), ['torch.set_float32_matmul_precision("high")']),
    ("threads=2", STEP.format("torch.set_num_threads(9)\n"), ["torch.set_num_threads(2)"]),
    (
        "no_cudnn_benchmark",
        STEP.format("from torch.backends import cudnn\ncudnn.benchmark = True\n"),
        ["cudnn.benchmark = False"],
    ),
    ("freeze_gc", "import a\ndef main():\n\tfit()  #S\n", ["import gc", "\tgc.freeze()"]),
    ("no_anomaly_detection", CATCHES.format("RuntimeError", "continue"), None),
    ("no_anomaly_detection", CATCHES.format("RuntimeError", "raise"), ["set_detect_anomaly(False)"]),
    ("no_anomaly_detection", CATCHES.format("OSError", "continue"), ["set_detect_anomaly(False)"]),
    ("freeze_gc", "gc = Graph()\nfit()  #S\n", None),
]


@pytest.mark.parametrize(("fix", "text", "changes"), [("workers=4", *each) for each in WORKERS] + OTHERS)
def test_git_applies_the_edit_or_there_is_none(tmp_path, fix, text, changes):
    if changes is None:
        with pytest.raises(CannotEdit):
            edited(tmp_path, fix, text)
    else:
        assert edited(tmp_path, fix, text) == changes


@pytest.mark.parametrize(
    ("fix", "before", "after"),
    [
        (
            "no_gc_collect",
            "for x in xs:\r\n    f()\r\n    gc.collect()  #!\r\n",
            "for x in xs:\r\n    f()\r\n",
        ),
        ("no_gc_collect", "f()\n# why\nif x % 9:\n    gc.collect()  #!\ng()\n", "f()\n# why\ng()\n"),
        ("no_gc_collect", "if next(x): gc.collect()  #!\n", "if next(x): pass  #!\n"),
        (
            "no_gc_collect",
            "if x:\n    f()\nelif y:\n    gc.collect()  #!\n",
            "if x:\n    f()\nelif y:\n    pass\n",
        ),
        ("no_gc_collect", "\ufeffgc.collect(); f()  #!\n", "\ufefff()  #!\n"),
        (
            "no_gc_collect",
            "from gc import collect as tidy\ntidy()\ntidy()  #!\n",
            "from gc import collect as tidy\ntidy()\n",
        ),
        ("no_gc_collect", HELPS + "tidy()  #!\ntidy()\n", HELPS + "tidy()\n"),
        ("no_gc_collect", HELPS + "tidy()  #!\n", "def tidy():\n    pass\ntidy()  #!\n"),
        ("no_empty_cache", "f()\ntorch.cuda.empty_cache()  #!\n", "f()\n"),
        ("skip=Log.send", "f()\nlog.send(\n    1,\n)  #!\n", "f()\n"),
        ("no_launch_blocking", "f()\nos.environ['CUDA_LAUNCH_BLOCKING'] = '1'\n", "f()\n"),
    ],
)
def test_a_call_is_taken_out(tmp_path, fix, before, after):
    edited(tmp_path, fix, before)
    assert (tmp_path / NAME).read_bytes() == after.encode()


CONFIGURED = {NAME: "DataLoader(d, num_workers=config['train'].jobs)  #L\n"}


@pytest.mark.parametrize(
    ("files", "command", "changes"),
    [
        (FLAG.format("args.num_workers"), ["-j", "1", "x"], ["... -j 4 x"]),
        (FLAG.format("args.num_workers"), ["--num-workers=1"], ["... --num-workers=4"]),
        (CONFIGURED, ["train.jobs=1", "test.jobs=1"], ["... train.jobs=4 test.jobs=1"]),
        (
            CONFIGURED | {"a.yaml": "test:\n  jobs: 1\ntrain:\n  jobs: 0  # few\n"},
            ["--config=a.yaml"],
            ["  jobs: 4  # few"],
        ),
        ({NAME: "open('a.json')\n" + CONFIGURED[NAME], "a.json": '{"jobs": 0}'}, [], ['{"jobs": 4}']),
        ({NAME: "from b import N\nDataLoader(d, num_workers=N)  #L\n", "b.py": "N = 0\n"}, [], ["N = 4"]),
        (
            {NAME: "HfArgumentParser()\nt.train()  #L\n", "a.json": '{"a": 1}'},
            ["a.json"],
            ['{"dataloader_num_workers": 4, "a": 1}'],
        ),
    ],
)
def test_a_value_is_changed_where_it_comes_from(tmp_path, files, command, changes):
    assert edited(tmp_path, "workers=4", files, command=command) == changes


FLAGGED = FLAG.format("args.num_workers") + "step()  #S\n"
SWITCH = "p.add_argument('--pin', action='store_true')\nDataLoader(d, pin_memory=a.pin)  #L #U #S\n"


@pytest.mark.parametrize(
    ("fix", "text", "before", "after"),
    [
        ("workers=4", FLAGGED, "python a.py \\\r\n  -j 0 \\\r\n  x", "python a.py \\\r\n  -j 4 \\\r\n  x"),
        ("workers=4", FLAGGED, '# -j 1\nrun --num-workers="$N"; ls', "# -j 1\nrun --num-workers=4; ls"),
        ("workers=4", FLAGGED, f"python '{NAME}' x", f"python '{NAME}' --num-workers 4 x"),
        ("workers=4", FLAGGED, f"python '{NAME}' \"$@\"", "bash run.sh --num-workers 4"),
        ("workers=4", FLAGGED, "python a.py -j 0\npython b.py -j 0", None),
        ("pin_memory", SWITCH, f"python '{NAME}'", f"python '{NAME}' --pin"),
        ("no_launch_blocking", "", "export CUDA_LAUNCH_BLOCKING=1\n", "export CUDA_LAUNCH_BLOCKING=0\n"),
    ],
)
def test_a_value_is_changed_in_the_shell_script_that_gives_it(tmp_path, fix, text, before, after):
    program = program_of(tmp_path, {NAME: text, "run.sh": before}, facts={"env.CUDA_LAUNCH_BLOCKING": "1"})
    program.base = Edit(("bash", "run.sh"))
    recipes = [writing.recipe_for(program, *fix.split("="))]
    if after is None:
        with pytest.raises(CannotEdit, match="more than one place"):
            writing.write(program, recipes)
    else:
        edit = writing.write(program, recipes).edit()
        commands = [edit.as_command()] * (edit.command != program.base.command)
        assert [text.decode() for text in edit.files.values()] + commands == [after]


@pytest.mark.parametrize(
    ("fix", "text", "how", "changes"),
    [
        (
            "persistent_workers",
            "DataLoader(d, num_workers=a.n)  #L\n",
            {"workers": 2},
            ["DataLoader(d, num_workers=a.n, persistent_workers=a.n > 0)"],
        ),
        (
            "tf32",
            "TrainingArguments('out')\n",
            {"audience": "hf_trainer"},
            ["TrainingArguments('out', tf32=True)"],
        ),
        ("autocast", "HfArgumentParser()\n", {"audience": "hf_trainer"}, ["... --bf16 True"]),
        ("autocast", "L.Trainer()\n", {"audience": "lightning"}, ['L.Trainer(precision="bf16-mixed")']),
        ("autocast", "LightningCLI()\n", {"audience": "lightning"}, ["... --trainer.precision bf16-mixed"]),
        (
            "cuda_graphs",
            "re.compile('')\nm = torch.compile(m)\n",
            {"audience": "compiled"},
            ['m = torch.compile(m, mode="reduce-overhead")'],
        ),
        (
            "cuda_graphs",
            "@torch.compile\ndef f(): pass\n",
            {"audience": "compiled"},
            ['@torch.compile(mode="reduce-overhead")'],
        ),
        (
            "compile",
            "@tf.function\ndef f(): pass\n",
            {"audience": "tensorflow"},
            ["@tf.function(jit_compile=True)"],
        ),
        (
            "compile",
            "import torch\nm = Sequential()  #M\nm(x)  #C\n",
            {"kind": "Sequential"},
            ["compiled_m = torch.compile(m)", "compiled_m(x)"],
        ),
        (
            "no_anomaly_detection",
            "jax.config.update('jax_debug_nans', True)\njax.config.update('jax_enable_x64', True)\n",
            {"audience": "jax"},
            ["jax.config.update('jax_debug_nans', False)"],
        ),
        (
            "no_launch_blocking",
            "",
            {"facts": {"env.CUDA_LAUNCH_BLOCKING": "1"}},
            ["env -u CUDA_LAUNCH_BLOCKING ..."],
        ),
        ("threads=2", "f()  #S\n", {"facts": {"env.OMP_NUM_THREADS": "8"}}, ["env OMP_NUM_THREADS=2 ..."]),
    ],
)
def test_the_edit_suits_the_trainer_and_the_framework(tmp_path, fix, text, how, changes):
    assert edited(tmp_path, fix, text, **how) == changes


def test_no_edit_is_written_for_a_setting_that_is_made_or_a_file_that_has_changed(tmp_path):
    with pytest.raises(CannotEdit, match="so already"):
        edited(tmp_path, "tf32", STEP.format(""), facts={"torch.matmul.allow_tf32": "True"})
    program = program_of(tmp_path, STEP.format(""))
    (tmp_path / NAME).write_text("\n" + STEP.format(""))
    with pytest.raises(CannotEdit, match="as it was recorded"):
        writing.write(program, [writing.recipe_for(program, "tf32")])


def test_a_patch_names_its_folder_and_what_is_shown_of_it_has_no_secret():
    before = {"/a/b/train.py": b"login('hunter2')\nf()\n"}.get
    edit = Edit((), {"/a/b/train.py": b"login('hunter2')\ng(\n  1)\n"})
    assert [edit.folder_for_patch(before, folder) for folder in ("/a", "/c")] == ["/a", "/a/b"]
    assert b"hunter2" in edit.diff(before, "/a") and "hunter2" not in edit.shown_diff(before, "/a")
    assert edit.statements(before) == [("/a/b/train.py", 2, 3)]


def test_every_released_fix_has_a_way_that_exists():
    released = (
        "workers persistent_workers pin_memory fused_optimizer tf32 autocast compile cuda_graphs threads"
    )
    released += " no_cudnn_benchmark no_anomaly_detection no_launch_blocking no_empty_cache"
    released += " no_gc_collect freeze_gc skip"
    assert set(released.split()) <= set(fixes.editable())
    ways = {
        fixes.recipe(id, [audience], {"cores": "2"}).edit
        for id, entry in fixes.editable().items()
        for audience in entry["edit"]
    }
    assert ways == set(writing.WAYS)
