"""A run sees its own changes to files, the user sees none, and the next run starts clean."""

import os
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests import parts
from tests.capture.machines import GUARDED, UNGUARDED, machine, on  # noqa: F401
from tests.capture.pretend_machine import TEAM
from whyidle.capture.sandbox import calls
from whyidle.capture.sandbox.crowds import CROWD, Crowds
from whyidle.capture.sandbox.files import LARGE_FOLDER, remove
from whyidle.capture.sandbox.settings import Sandbox

# ruff: noqa: F811

pytestmark = pytest.mark.slow
OVERLAYS, LANDLOCK = GUARDED[:2], GUARDED[2:]
LARGE = "x" * 2_000_000  # a private copy links such a file


def as_root():
    if os.geteuid():
        pytest.skip("only root can set this up")


def with_mounts(machine, script):
    """The machine has these mounts, in a namespace that ends with the command."""
    as_root()
    machine.prefix = ["unshare", "--mount", "sh", "-ec", f'{script}; exec "$@"', "sh"]


@on(*GUARDED, *UNGUARDED, "watched-user")
def test_ordinary_ways_to_change_a_file(machine):
    machine.write("written", "appended", "cut", "mapped", "gone", "renamed", "replaced", "linked", "shell")
    machine.write("locked", "old/a/b")
    (machine.project / "latest").symlink_to(machine.project / "old")
    machine.passes("""
        import mmap, sqlite3
        assert Path("written").read_text() == "mine" and not os.path.exists("new.db")
        Path("written").write_text("trial")
        with open("appended", "a") as file:
            file.write("!")
        os.truncate("cut", 2)
        with open("mapped", "r+b") as file:
            mmap.mmap(file.fileno(), 4)[:] = b"MINE"
        os.remove("gone")
        os.replace("renamed", "replaced")
        os.link("linked", "second name")
        Path("second name").write_text("trial")
        subprocess.run("echo trial >shell; echo more >/dev/stdout; echo >/dev/null", shell=True, check=True)
        os.chmod("locked", 0o400)
        os.utime("locked", (0, 0))
        sqlite3.connect("new.db").execute("CREATE TABLE losses (loss)")
        Path("latest/a/b").write_text("trial")
        assert Path("old/a/b").read_text() == "trial"
        shutil.rmtree("old")
        os.mkdir("old", 0)
        seen = [Path(name).read_text() for name in "written appended cut mapped linked shell".split()]
        assert seen == ["trial", "mine!", "mi", "MINE", "trial", "trial\\n"]
        assert not os.path.exists("gone") and os.stat("locked").st_mtime == 0
    """)


@on("overlays-user", "landlock-root", "neither-user")
@pytest.mark.thorough(after=1)
def test_libraries_that_write_from_native_code(machine):
    names = [
        "script.pt",
        "export.pt2",
        "a.parquet",
        "tokenizer.json",
        "a.safetensors",
        "a.h5",
        "a.npy",
        "a.png",
    ]
    machine.write(*names)
    text = f"""
        import h5py, numpy, pandas, PIL.Image, safetensors.torch, tokenizers, torch
        model = torch.nn.Linear(1, 1)
        torch.jit.script(model).save("script.pt")
        torch.export.save(torch.export.export(model, (torch.ones(1),)), "export.pt2")
        pandas.DataFrame({{"loss": [1]}}).to_parquet("a.parquet")
        tokenizers.Tokenizer(tokenizers.models.BPE()).save("tokenizer.json")
        safetensors.torch.save_model(model, "a.safetensors")
        h5py.File("a.h5", "w").close()
        numpy.memmap("a.npy", mode="r+")[:] = 0
        PIL.Image.new("L", (1, 1)).save("a.png")
        assert all(Path(name).read_bytes() != b"mine" for name in {names})
    """
    machine.passes(text, runs=1)


@on(*GUARDED, "neither-user")
def test_the_newest_checkpoint_is_still_the_newest(machine):
    machine.write(*(f"out/{name}/model.pt" for name in "abcd"))
    for age, name in enumerate("cadb"):
        os.utime(machine.project / "out" / name, (0, 10**9 - age))
    check = """assert "".join(sorted("abcd", key=lambda name: -os.path.getmtime(f"out/{name}"))) == "cadb\""""
    machine.passes(check, *(f"{machine.project}/out/{name}" for name in "abcd"))


@on("overlays-root", "landlock-root")
def test_an_argument_may_name_a_new_folder_at_the_root_or_no_path_at_all(machine):
    folder = f"/{machine.top.name}"
    machine.passes(
        "assert sys.argv[2] == '/World/Robot'\nos.makedirs(sys.argv[1])", f"{folder}/run", "/World/Robot"
    )
    assert not os.path.exists(folder)


def random_changes(seed):
    chosen = random.Random(seed)
    names = ["a", "b", "a/a", "a/b", "b/a", "a/a/a", "large", "a/large", "link", "link/a", "c", "c/a"]
    ways = [
        "os.rename({!r}, {!r})",
        "os.rename({!r}, {!r})",
        "shutil.copyfile({!r}, {!r})",
        "open({!r}, 'a').write({!r})",
        "Path({!r}).write_text({!r})",
        "os.mkdir({!r})",
        "os.rmdir({!r})",
        "os.remove({!r})",
        "shutil.rmtree({!r})",
    ]
    return [chosen.choice(ways).format(*chosen.sample(names, 2)) for _ in range(25)]


@on(*GUARDED)
def test_random_changes_end_as_they_do_in_a_plain_run(machine):
    cases = {f"case{seed}": random_changes(seed) for seed in range(30)}
    for case in cases:
        machine.write(f"{case}/a/a/a", f"{case}/a/b", f"{case}/b/a")
        machine.write(f"{case}/large", f"{case}/a/large", text=LARGE[:1_000_001])
        (machine.project / case / "link").symlink_to("a")
    text = f"""
        seen, top = [], os.getcwd()
        for case, changes in {cases}.items():
            os.chdir(os.path.join(top, case))
            for change in changes:
                try:
                    exec(change)
                except OSError:
                    seen.append((case, change))
            for path in sorted(Path().rglob("*")):
                seen.append((case, str(path), path.is_file() and path.read_text().replace("x" * 1000, "")))
    """
    plain = machine.top / "plain"
    command = machine.program(text, steps="\nprint(seen)")
    subprocess.run(["cp", "-a", machine.project, plain], check=True)
    expected = subprocess.check_output(command, cwd=plain, text=True).strip()
    machine.passes(
        f"{text}\n        assert seen == {expected}, [each for each in seen if each not in {expected}]"
    )


@on(*GUARDED, *UNGUARDED)
def test_an_old_folder_is_renamed_and_a_large_file_is_changed(machine):
    machine.write("out/a/model.pt", "out/log")
    machine.write("out/large.pt", "large.pt", "also large.pt", text=LARGE)
    machine.passes("""
        os.rename("out", "out.bak")
        assert not os.path.exists("out") and Path("out.bak/a/model.pt").read_text() == "mine"
        with open("out.bak/large.pt", "a") as file:
            file.write("!")
        assert os.path.getsize("out.bak/large.pt") == 2_000_001
        Path("large.pt").write_text("trial")
        os.chmod("also large.pt", 0o600)
        assert os.path.getsize("large.pt") == 5 and os.path.getsize("also large.pt") == 2_000_000
    """)


@on(*GUARDED)
def test_outputs_outside_the_project(machine):
    machine.write("../beside/best.pt", "../.config/settings", "../../disk/run/best.pt", "../../disk/linked/a")
    (machine.project / "linked").symlink_to(machine.top / "disk/linked")
    machine.environment["RESULTS"] = str(machine.top / "disk/results")
    text = """
        import tempfile
        out = sys.argv[1].partition("=")[2]
        settings = os.path.expanduser("~/.config/settings")
        for old in ("../beside/best.pt", settings, f"{out}/best.pt", "linked/a"):
            assert Path(old).read_text() == "mine"
            Path(old).write_text("trial")
            assert Path(old).read_text() == "trial"
            os.rename(old, os.path.basename(old) + ".moved")
        os.mkdir(os.environ["RESULTS"])
        draft = tempfile.mkdtemp()
        Path(draft, "model.pt").touch()
        os.rename(draft, "from the temporary folder")
    """
    machine.passes(text, f"--out={machine.top}/disk/run")


@on("overlays-user", *LANDLOCK)
@pytest.mark.parametrize(
    "out", ["../out", "~/out", "../../disk/runs/out", "{top}/disk/runs/out", "{top}/out"]
)
@pytest.mark.parametrize(
    "way", ["shutil.rmtree(out)", "shutil.rmtree(out, True)", "os.system(f'rm -r {out}')"]
)
@pytest.mark.thorough(after=6)
def test_an_output_folder_outside_the_project_is_emptied(machine, out, way):
    machine.write(
        *(f"{folder}/out/{name}" for folder in ("..", "../..", "../../disk/runs") for name in ("a/b", "c"))
    )
    machine.passes(
        f"out = os.path.expanduser(sys.argv[1])\n{way}\nos.mkdir(out)", out.format(top=machine.top)
    )


@on(*OVERLAYS)
def test_under_overlays_a_full_path_is_written_too(machine):
    machine.write("model.pt", "../../disk/best.pt")
    machine.passes(f"""
        assert os.getcwd() == "{machine.project}" and os.getuid() == {machine.project.stat().st_uid}
        for path in ("{machine.project}/model.pt", "{machine.top}/disk/best.pt"):
            assert Path(path).read_text() == "mine"
            Path(path).write_text("trial")
        os.mkdir("/var/tmp/{machine.top.name}")
    """)
    assert not os.path.exists(f"/var/tmp/{machine.top.name}")


@on(*LANDLOCK)
@pytest.mark.parametrize(
    "change",
    [
        "open(PATH, 'w')",
        "os.remove(PATH)",
        "os.truncate(PATH, 0)",
        "os.open(PATH, os.O_RDONLY | os.O_TRUNC)",
        "os.chmod(PATH, 0)",
        "os.fchmod(os.open(PATH, os.O_RDONLY), 0)",
        "os.utime(PATH)",
        "os.rename(PATH, 'here')",
        "os.link(PATH, 'here')",
        "sys.exit(os.system(f'cp train.py {PATH} 2>/dev/null') and 1)",
    ],
)
@pytest.mark.thorough(after=4)
def test_under_landlock_a_full_path_is_refused_by_name(machine, change):
    machine.write("../../disk/best.pt")
    path = f"{machine.top}/disk/best.pt"
    message = machine.fails(f"PATH = {path!r}\n{change}")
    assert f"refused a write to {path}. Give the program that path relative to its working folder" in message


@on("landlock-user")
def test_landlock_itself_refuses_what_the_watcher_lets_through(machine):
    machine.write("model.pt")
    code = f"""
from whyidle.capture.sandbox import landlock, settings
landlock.Landlock(settings.Sandbox("landlock", "{machine.temporary}", "."), "{machine.temporary}")
open("model.pt", "w")"""
    assert "PermissionError" in machine.run(sys.executable, "-c", code, code=1).stderr


@on(*GUARDED)
def test_a_folder_of_data_is_read_and_written(machine):
    machine.write(*(f"data/{number % 2}/{number}" for number in range(LARGE_FOLDER + 100)))
    machine.passes(f"""
        assert sum(len(names) for _, _, names in os.walk("data")) == {LARGE_FOLDER + 100}
        assert os.access("data", os.W_OK)
        Path("data/0/0").write_text("trial")
        Path("data/index").touch(exist_ok=False)
        assert Path("data/0/0").read_text() == "trial" and Path("data/1/1").read_text() == "mine"
    """)


@on(*GUARDED)
def test_a_folder_of_data_is_deleted(machine):
    machine.write(*(f"frames/{number}" for number in range(LARGE_FOLDER)))
    machine.passes('subprocess.run(["rm", "-r", "frames"])\nos.mkdir("frames")')
    machine.passes('shutil.rmtree("frames")\nos.mkdir("frames")')
    machine.passes('os.chdir("frames")\nos.remove("1")')


@on(*LANDLOCK)
def test_a_folder_of_data_leaves_room_in_the_copy_for_small_ones(machine):
    machine.write("out/a/log", "z/model.py", *(f"data/{number}" for number in range(LARGE_FOLDER - 6)))
    machine.passes('assert not os.path.islink("out") and not os.path.islink("z")')


@on("overlays-user", "landlock-root")
@pytest.mark.parametrize("place", ["in the project", "in memory"])
def test_the_scratch_space_may_be_anywhere(machine, place):
    machine.write("model.pt", "tmp/old")
    machine.environment["TMPDIR"] = str(machine.project / "tmp") if place == "in the project" else "/dev/shm"
    machine.temporary = Path(machine.environment["TMPDIR"])
    machine.passes("""
        import multiprocessing, tempfile
        assert len(list(Path().rglob("model.pt"))) == 1
        Path("model.pt").write_text("trial")
        tempfile.mkstemp(), multiprocessing.Manager().dict(), multiprocessing.Lock()
    """)


@on(*GUARDED)
def test_shared_memory_works_and_leaves_nothing(machine):
    old, new = (Path("/dev/shm", f"{machine.top.name}-{name}") for name in ("old", "new"))
    old.write_text("mine")
    old.chmod(0o666)
    try:
        (result,) = machine.timed(
            machine.program(f"""
            import multiprocessing, multiprocessing.shared_memory
            memory = multiprocessing.shared_memory.SharedMemory("{new.name}", create=True, size=9)
            with multiprocessing.Manager() as manager, multiprocessing.Pool(1) as pool:
                assert pool.map(abs, manager.list([-1])) == [1]
            assert Path("{old}").read_text() == "mine"
            os.system("echo trial >{old}")
            """),
            runs=1,
        )
        assert result["error"] is None and old.read_text() == "mine" and not new.exists()
        assert (str(old) in " ".join(result["refusals"])) == (machine.kind == "landlock")
    finally:
        old.unlink()


@on("overlays-user", "landlock-user")
def test_the_folders_of_a_team(machine):
    """Their owner and group are not the user's, which an overlay cannot copy."""
    as_root()
    machine.write("out/a/model.pt", "log", "../../team/runs/last/best.pt")
    command = machine.program(f"""
        with open("log", "a") as log:
            log.write("!")
        assert Path("log").read_text() == "mine!"
        os.rename("out", "out.bak")
        runs = {f'"{machine.top}/team/runs"' if machine.kind == "overlays" else '"../../team/runs"'}
        Path(runs, "last/best.pt").write_text("trial")
        shutil.rmtree(f"{{runs}}/last")
    """)
    for path in [machine.project, *machine.project.rglob("*"), *(machine.top / "team").rglob("*")]:
        os.chown(path, 1, TEAM)
        path.chmod(0o2775 if path.is_dir() else 0o664)
    assert [each["error"] for each in machine.timed(command)] == [None, None]


@on(*GUARDED)
def test_a_project_with_a_mount_below_it(machine):
    machine.write("model.pt", "log", "out/a", "empty me/a", "da,t:a/hidden", "../../disk/sample")
    with_mounts(machine, f"mount --bind {machine.top}/disk da,t:a")
    machine.passes("""
        assert os.listdir("da,t:a") == ["sample"] and Path("model.pt").read_text() == "mine"
        Path("da,t:a/sample").write_text("trial")
        os.rename("model.pt", "model.bak")
        with open("log", "a") as log:
            log.write("!")
        assert Path("log").read_text() == "mine!" and Path("model.bak").read_text() == "mine"
        os.rename("out", "out.bak")
        shutil.rmtree("empty me")
        assert sorted(os.listdir()) == ["da,t:a", "log", "model.bak", "out.bak", "train.py"]
    """)


@on(*OVERLAYS)
def test_a_file_system_that_takes_no_overlay_is_read_only(machine):
    """Overlays can be stacked only twice."""
    machine.write(*(f"../../{name}/a" for name in ("first", "second", "disk", "low", "empty", "upper")))
    with_mounts(
        machine,
        f"cd {machine.top}; mount -t overlay o -o lowerdir=low:empty first; mount -t tmpfs t second; "
        "mkdir -m 777 second/upper second/work; "
        "mount -t overlay o -o lowerdir=first,upperdir=second/upper,workdir=second/work disk; "
        f"cd {machine.project}",
    )
    message = machine.fails(f'assert os.listdir("{machine.top}/disk")\nopen("{machine.top}/disk/new", "w")')
    assert f"refused a write to {machine.top}/disk/new. Its file system takes no overlay" in message


@on(*GUARDED, "neither-user")
def test_caches_are_kept_from_one_run_to_the_next_but_checkpoints_are_not(machine):
    machine.write("models/epoch_90.pt", "cache/old")
    machine.environment.update(TORCH_HOME="models", TRITON_CACHE_DIR="kernels")
    costly = ["models/hub/resnet.pth", "cache/tokens.bin"] + ["~/.cache/huggingface/a"] * (not machine.flags)
    command = machine.program(f"""
        def make(*names):
            for path in (Path(name).expanduser() for name in names):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch(exist_ok=False)
        os.remove("models/epoch_90.pt")
        os.remove("cache/old")
        make("models/last.pt", "kernels/lock")
        if os.path.exists("kernels/a/kernel.so"):
            assert all(Path(name).expanduser().exists() for name in {costly})
            step(), step(), time.sleep(0.05)
            make("cache/checkpoints/1.pt")
            sys.exit("the caches were kept")
        make(*{costly})
        time.sleep(0.05)
        step(), step(), time.sleep(0.05)
        make("kernels/a/kernel.so", "cache/checkpoints/1.pt")
    """)
    first, *later = (each["error"] for each in machine.timed(command, runs=3))
    assert first is None and later == ["it ended with exit code 1. the caches were kept"] * 2


@on(*GUARDED, "neither-user")
def test_a_large_file_of_the_start_up_is_kept_under_any_name(machine):
    machine.write("data/list.txt")
    command = machine.program(f"""
        assert not any(map(os.path.exists, ["started", "out", "last.pt"]))
        assert len(list(Path().glob("run-*"))) <= 1
        was_kept = os.path.exists("tokens.npy")
        if not was_kept:
            os.makedirs("data/processed")
            Path("data/processed/index").touch()
            for name in ("tokens.npy", "data/processed/rows"):
                Path(name).write_bytes(bytes({len(LARGE)}))
        assert sorted(os.listdir("data/processed")) == ["index", "rows"]
        Path("started").touch()
        os.mkdir("out")
        for name in ("out/first.pt", f"run-{{time.time_ns()}}"):
            Path(name).write_bytes(bytes({len(LARGE)}))
        time.sleep(0.05), step(), step(), time.sleep(0.05)
        for name in ("out/log", "last.pt"):
            Path(name).write_bytes(bytes({len(LARGE)}))
        if was_kept:
            sys.exit("the dataset was kept")
    """)
    first, *later = (each["error"] for each in machine.timed(command, runs=3))
    assert first is None and later == ["it ended with exit code 1. the dataset was kept"] * 2


@on("overlays-user", "landlock-root")
def test_a_program_that_minds_the_files_of_an_earlier_start_up_gets_none(machine):
    machine.passes(
        f"os.mkdir('out')\nPath('out/first.pt').write_bytes(bytes({len(LARGE)}))\ntime.sleep(0.05)", runs=3
    )


@on(*LANDLOCK)
@pytest.mark.parametrize("folder", [".", "data"])
def test_the_links_of_a_crowded_folder_serve_all_runs(machine, folder):
    machine.write(*(f"{folder}/{number}" for number in range(CROWD + 1)), f"{folder}/sub/a")
    command = machine.program(f"""
        import socket
        here = Path("{folder}")
        assert [(here / name).read_text() for name in ("0", "1", "2", "sub/a")] == ["mine"] * 4
        assert len(set(os.listdir(here)) - {{"train.py"}}) == {CROWD + 2}
        (here / "0").write_text("trial"), (here / "sub/a").write_text("trial"), (here / "new").touch()
        os.remove(here / "1"), os.rename(here / "2", here / "moved")
        socket.socket(socket.AF_UNIX).bind(str(here / "socket"))
        sys.exit(f"linked at {{os.lstat(here / '3').st_ctime_ns}}")
    """)
    (error,) = {each["error"] for each in machine.timed(command, runs=3)}
    assert "linked at" in error


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps such links")
def test_a_crowded_folder_follows_the_changes_of_a_real_job(tmp_path):
    real, copy = tmp_path / "real", tmp_path / "copy"
    real.mkdir()

    def names_placed():
        placed, crowds = [], Crowds(Sandbox("landlock", str(tmp_path), str(real)))
        copy.mkdir()
        crowds.fill(str(real), str(copy), lambda name: (placed.append(name), (copy / name).touch()))
        assert sorted(os.listdir(copy)) == sorted(os.listdir(real))
        crowds.take_back()
        remove(str(copy))
        return sorted(placed)

    for name in ("a", "b", "train.py"):
        (real / name).touch()
    (real / "latest").symlink_to("a")
    os.utime(real, (0, 0))
    assert (names_placed(), names_placed()) == (["a", "b", "latest", "train.py"], ["train.py"])
    (real / "b").rename(real / "c")
    assert names_placed() == ["c", "latest", "train.py"]


@on("overlays-root", "landlock-user")
def test_a_run_stops_before_the_disk_is_full(machine):
    with_mounts(machine, f"mount -t tmpfs -o size=600m t {machine.temporary}")
    text = "with open('a', 'wb') as file:\n    while file.write(bytes(10**7)):\n        time.sleep(0.01)"
    assert re.match(r"what it writes does not fit in .*\. Set TMPDIR", machine.fails(text))

    command = machine.program("open('data.h5', 'r+')")
    (machine.project / "data.h5").touch()
    machine.hand_over()
    os.truncate(machine.project / "data.h5", 10**9)
    assert (
        f"it opens {machine.project}/data.h5 for writing" in machine.whyidle("try", *command, code=2).stderr
    )

    with_mounts(machine, f"mount -t tmpfs -o size=50m t {machine.temporary}")
    assert "too little for what the runs write" in machine.whyidle("try", *command, code=2).stderr


def test_the_numbers_of_the_system_calls_are_the_kernels():
    headers = {"aarch64": "asm-generic/unistd.h", "x86_64": "x86_64-linux-gnu/asm/unistd_64.h"}
    for processor, header in headers.items():
        file = Path("/usr/include", header)
        parts.need(file.exists(), file)
        listed = dict(re.findall(r"#define __NR(?:3264)?_(\w+)\s+(\d+)", file.read_text()))
        for name, call in calls.CALLS.items():
            if name != "fchmodat2":  # it is newer than many systems' headers
                assert getattr(call, processor) == (int(listed[name]) if name in listed else None), name
