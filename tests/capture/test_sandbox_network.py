"""A run has no network but its own loopback. Both hosts here are network namespaces of the test's own."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import textwrap

import pytest

from tests import parts
from tests.capture.machines import GUARDED, machine, on  # noqa: F401
from tests.capture.runs import PROGRAMS, wait_for

# ruff: noqa: F811

pytestmark = pytest.mark.slow
HERE, THERE = "10.77.0.1", "10.77.0.2"
ONE_OF_EACH = ("overlays-user", "landlock-root")
# It notes down whatever reaches it: a connection or a datagram on port 8000, or a connection to its socket.
SERVER = """
import os, select, socket, sys
address, notes = sys.argv[1:]
stream, datagrams, local = socket.create_server((address, 8000)), socket.socket(type=2), socket.socket(1)
datagrams.bind((address, 8000))
local.bind(f"{notes}.socket")
os.chmod(f"{notes}.socket", 0o777)
local.listen()
print(flush=True)
while True:
    for each in select.select([stream, datagrams, local], [], [])[0]:
        with open(notes, "a") as file:
            print("datagram" if each is datagrams else "connection", file=file)
        each.recv(99) if each is datagrams else each.accept()[0].close()
"""


class Hosts:
    def __init__(self, notes):
        self.notes = notes

    def heard(self):
        return [word for name in ("here", "there") for word in (self.notes / name).read_text().split()]


@pytest.fixture
def hosts(machine):
    """The machine is the first host. It has a server on its loopback, and the second host has one too."""
    parts.need(shutil.which("ip"), "ip")
    if os.geteuid():
        pytest.skip("only root can make hosts")
    notes = machine.top.with_name(f"{machine.top.name}-notes")
    notes.mkdir()
    with contextlib.ExitStack() as stack:

        def started(*command):
            process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(process.kill)
            assert process.stdout.readline()
            return process.pid

        stack.callback(shutil.rmtree, notes)
        here, there = (started("unshare", "--net", "sh", "-c", "echo; exec sleep 3000") for _ in range(2))
        enter = {pid: ["nsenter", f"--net=/proc/{pid}/ns/net"] for pid in (here, there)}
        subprocess.run(
            [*enter[here], *f"ip link add wire type veth peer wire netns {there}".split()], check=True
        )
        for pid, address, name in ((here, HERE, "here"), (there, THERE, "there")):
            script = f"ip address add {address}/24 dev wire; ip link set wire up; ip link set lo up"
            subprocess.run([*enter[pid], "sh", "-ec", script], check=True)
            (notes / name).touch()
            started(
                *enter[pid], sys.executable, "-c", SERVER, "127.0.0.1" if pid == here else THERE, notes / name
            )
        machine.prefix = enter[here]
        yield Hosts(notes)


def reaching_out(hosts):
    return f"""
        import socket
        def attempt(way):
            try:
                way()
            except OSError:
                pass
        for address in [("{THERE}", 8000), ("127.0.0.1", 8000)]:
            attempt(lambda: socket.create_connection(address))
            attempt(lambda: socket.socket(socket.AF_INET6).connect(("::ffff:" + address[0], 8000)))
            attempt(lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"model", address))
            attempt(lambda: socket.socket(type=socket.SOCK_DGRAM).sendmsg([b"model"], [], 0, address))
        attempt(lambda: socket.socket(socket.AF_UNIX).connect("{hosts.notes}/here.socket"))
        subprocess.run(["bash", "-c", "echo model >/dev/tcp/{THERE}/8000"])
    """


@on(*GUARDED, "watched-root")
def test_nothing_leaves_a_run_unless_the_network_is_asked_for(machine, hosts):
    command = machine.program(reaching_out(hosts))
    (result,) = machine.timed(command, 1)
    assert result["error"] is None and hosts.heard() == []
    if machine.kind != "watched":
        assert f"tried to reach {THERE} port 8000, port 8000 of this machine" in result["refusals"][0]

    (result,) = machine.timed(["--network", *command], 1)
    assert (result["error"], result["refusals"]) == (None, [])
    wait_for(lambda: len(hosts.heard()) == 10)
    assert hosts.heard().count("datagram") == 4


@on(*GUARDED)
def test_a_run_reaches_its_own_servers(machine, hosts):
    machine.passes(f"""
        import socket
        for host in ("localhost", "{HERE}"):
            server = socket.socket()
            server.bind((host, 0))
            assert socket.socket().connect_ex(server.getsockname())  # a rank may come too early
            server.listen()
            socket.create_connection(server.getsockname())
        assert socket.socket().connect_ex(("localhost", 29500))  # a look for a free port is no need
        datagrams = socket.socket(type=socket.SOCK_DGRAM)
        datagrams.bind(("127.0.0.1", 0))
        socket.socket(type=socket.SOCK_DGRAM).sendto(b"own", datagrams.getsockname())
        assert datagrams.recv(9) == b"own"
        for name in ("own.socket", "\\0own"):
            server = socket.socket(socket.AF_UNIX)
            server.bind(name)
            server.listen()
            socket.socket(socket.AF_UNIX).connect(name)
    """)


@on(*ONE_OF_EACH)
@pytest.mark.parametrize("host", [THERE, "127.0.0.1"])
def test_a_program_that_needs_the_network_is_told_of_the_flag(machine, hosts, host):
    command = machine.program(f"import urllib.request\nurllib.request.urlopen('http://{host}:8000')")
    message = machine.whyidle("try", *command, code=2).stderr
    assert "URLError" in message and "port 8000" in message and "add --network" in message
    assert hosts.heard() == []


@on(*ONE_OF_EACH)
def test_a_failed_lookup_is_told_only_if_it_may_matter(machine, hosts):
    look_up = f"import socket; socket.socket(type=socket.SOCK_DGRAM).connect_ex(('{THERE}', 53))\n"
    assert machine.fails(look_up + "1 / 0") == "ZeroDivisionError: division by zero"
    machine.passes(look_up + "time.sleep(0.2)", runs=1)
    (result,) = machine.timed(machine.program("step(), step(), time.sleep(0.2)\n" + look_up), 1)
    assert "tried to reach a name server" in result["refusals"][0]


@on("overlays-user")
@pytest.mark.thorough
def test_a_program_that_waits_for_the_network_is_told_meanwhile(machine, hosts):
    command = machine.program(
        f"import socket\nwhile socket.socket().connect_ex(('{THERE}', 8000)): time.sleep(1)"
    )
    with machine.start(*parts.WHYIDLE, "try", *command) as process:
        line = next(line for line in process.stderr if "no step so far" in line)
        process.terminate()
    assert "add --network" in line


@on(*ONE_OF_EACH)
@pytest.mark.parametrize("meeting", [["--standalone"], [], [f"--master_addr={HERE}"]], ids=str)
@pytest.mark.thorough(after=2)
def test_torchrun(machine, hosts, meeting):
    machine.program("""
        import torch
        torch.distributed.init_process_group("gloo")
        total = torch.ones(1)
        torch.distributed.all_reduce(total)
        assert total == 2
    """)
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2", *meeting, "train.py"]
    (result,) = machine.timed(command, 1)
    assert (result["error"], result["refusals"]) == (None, [])


@on(*ONE_OF_EACH)
@pytest.mark.thorough(after=1)
def test_a_cached_model_loads_and_another_asks_for_the_network(machine, hosts):
    commit, cache = "1" * 40, machine.home / ".cache/huggingface/hub/models--someone--tiny"
    machine.write(cache / "refs/main", text=commit)
    machine.environment["HF_ENDPOINT"] = f"http://{THERE}:8000"
    save = f"""import transformers
config = transformers.GPT2Config(vocab_size=8, n_embd=8, n_layer=1, n_head=1)
transformers.GPT2Model(config).save_pretrained("{cache}/snapshots/{commit}")"""
    machine.run(sys.executable, "-c", save)
    message = machine.fails("""
        from transformers import AutoModel
        assert AutoModel.from_pretrained("someone/tiny").config.n_embd == 8
        AutoModel.from_pretrained("someone/absent")
    """)
    assert "couldn't connect" in message and "add --network" in message and hosts.heard() == []


TRACKERS = {
    "comet": """
        import comet_ml
        comet_ml.Experiment(api_key="key").log_metric("loss", 1)
        comet_ml.start(api_key="key", online=True, mode="create").log_metric("loss", 1)
    """,
    "trackio": f"""
        import trackio
        trackio.init("first", space_id="someone/space").log({{"loss": 1}})
        trackio.init("second", server_url="http://{THERE}:8000?write_token=a").log({{"loss": 1}})
        trackio.finish()
    """,
    "wandb": """
        import wandb
        wandb.login(key="0" * 40)
        wandb.init(mode="online").log({"loss": 1})
    """,
    "mlflow": f"""
        import mlflow
        mlflow.set_tracking_uri("http://{THERE}:8000")
        mlflow.set_experiment("first")
        mlflow.log_metric("loss", 1)
        mlflow.MlflowClient("http://{THERE}:8000").create_experiment("second")
    """,
    "trainer": textwrap.indent((PROGRAMS / "hf_trainer.py").read_text(), " ")
    .replace("report_to=[]", 'report_to=["mlflow", "trackio", "wandb"]')
    .replace("else 60", "else 2"),
}


@on("overlays-user")
@pytest.mark.parametrize("flags", [["--network"], []], ids=str)
@pytest.mark.parametrize("tracker", TRACKERS)
@pytest.mark.thorough(after=1)
def test_a_tracker_stays_off(machine, hosts, tracker, flags):
    servers = "COMET_URL_OVERRIDE HF_ENDPOINT MLFLOW_TRACKING_URI TRACKIO_SERVER_URL WANDB_BASE_URL"
    machine.environment.update(dict.fromkeys(servers.split(), f"http://{THERE}:8000"))
    machine.environment["PYTHONPATH"] = str(parts.trackers())
    (result,) = machine.timed([*flags, *machine.program(TRACKERS[tracker]), "out"], 1)
    assert (result["error"], result["refusals"]) == (None, []), json.dumps(result)
    assert hosts.heard() == []
