"""--ssh, against a real sshd on loopback with throwaway keys."""

import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests import parts
from tests.capture.runs import (
    AT_ONCE,
    TRAIN,
    assert_blames,
    events,
    free_port,
    named,
    only_trace,
    run,
    script,
    started,
    wait_for,
)
from tests.capture.test_command import AWKWARD

pytestmark = pytest.mark.slow


@pytest.fixture
def server(tmp_path_factory):
    sshd = parts.need(shutil.which("sshd", path=os.environ["PATH"] + os.pathsep + "/usr/sbin"), "sshd")
    ssh, scp = parts.need(shutil.which("ssh"), "ssh"), shutil.which("scp")
    root, port = tmp_path_factory.mktemp("sshd"), free_port()
    for folder in ("home", "bin"):
        (root / folder).mkdir()
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", root / key], check=True)
    (root / "known").write_text(f"[127.0.0.1]:{port} {(root / 'host.pub').read_text()}")
    (root / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {root}/host\nAuthorizedKeysFile {root}/user.pub\n"
        f"PidFile none\nStrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"
        f"SetEnv HOME={root}/home\nSubsystem sftp internal-sftp\n"
    )
    (root / "config").write_text(
        f"Host box\n HostName 127.0.0.1\n Port {port}\n IdentityFile {root}/user\n IdentitiesOnly yes\n"
        f" IdentityAgent none\n UserKnownHostsFile {root}/known\n BatchMode yes\n"
    )
    # The user's own ssh and scp, with this configuration in place of ~/.ssh/config.
    for name, real in (("ssh", ssh), ("scp", scp)):
        text = f'#!/bin/sh\necho $$ >{root}/{name}.pid\nexec {real} -F {root}/config "$@"\n'
        script(root / "bin", text, name).chmod(0o755)
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)  # as root, sshd does not start without it
    daemon = subprocess.Popen([sshd, "-D", "-f", root / "sshd_config", "-E", root / "log"])

    def listening():
        assert daemon.poll() is None, (root / "log").read_text()
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_for(listening)
        yield SimpleNamespace(root=root, home=root / "home", env={"PATH": f"{root}/bin:{os.environ['PATH']}"})
    finally:
        daemon.terminate()
        daemon.wait()


def test_records_there_without_whyidle_and_reports_here(server, tmp_path):
    project = server.home / "my 'project'"
    project.mkdir()
    shutil.copy(TRAIN, project)
    script(project, f"export PATH={parts.python_with('oldtorch').parent}:$PATH; echo activated", "activate")
    words = ["--ssh", "box", "--ssh-dir", "~/my 'project'", "--ssh-setup", "source ./activate"]
    done = run(
        tmp_path, *words, *AT_ONCE, "--", "python", "train.py", "--end", "exit", env=server.env, code=7
    )
    assert done.stdout == "looped\n"
    assert only_trace(tmp_path)["machine"]["framework"].startswith("torch 1.13")
    assert only_trace(tmp_path)["modules"]["own"] == ["train.py"]
    assert not list((server.home / ".whyidle").iterdir())
    assert (tmp_path / "report.html").exists()
    assert_blames(tmp_path, "host_code", "prepare_batch")


def test_arguments_and_streams_arrive_exactly(server, tmp_path):
    code = (
        "import json, sys; print(json.dumps([sys.argv[1:], sys.stdin.read()])); print('own', file=sys.stderr)"
    )
    piped = "line\n" * 100_000
    done = run(
        tmp_path, "--ssh", "box", "--", sys.executable, "-c", code, *AWKWARD, env=server.env, input=piped
    )
    assert json.loads(done.stdout) == [AWKWARD, piped]
    assert "own\n" in done.stderr


@pytest.mark.thorough
def test_a_long_job_is_not_pointed_to_a_whyidle_on_the_server(server, tmp_path):
    words = ["--ssh", "box", "--", sys.executable, TRAIN, "--end", "hang", "--steps", 200]
    with started(tmp_path, *words, env=server.env) as process:
        said = next(line for line in process.stderr if "recorded;" in line)
    assert "The report follows when it ends" in said


@pytest.mark.thorough
def test_ctrl_c_reaches_the_program_and_the_capture_comes_back(server, tmp_path):
    words = ["--ssh", "box", *AT_ONCE, "--", sys.executable, TRAIN, "--steps", 4, "--end", "hang"]
    with started(tmp_path, *words, env=server.env) as process:
        assert process.stdout.readline() == "looped\n"
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does: ssh gets it too
        assert process.wait(240) == 130
    assert len(named(events(tmp_path), "whyidle.step#")) == 3


@pytest.mark.thorough
def test_after_a_lost_connection_the_message_fetches_the_capture(server, tmp_path):
    folder, end = tmp_path / "my capture", tmp_path / "end"
    words = ["--ssh", "box", *AT_ONCE, "--", sys.executable, TRAIN, "--until", end]
    try:
        with started(folder, *words, env=server.env) as process:
            assert process.stdout.readline() == "running\n"
            os.kill(int((server.root / "ssh.pid").read_text()), signal.SIGKILL)
            assert process.wait(240) == 2
            message = process.stderr.read()
    finally:
        end.touch()
    assert "connection was lost" in message
    fetch = shlex.split(next(line for line in message.splitlines() if "scp -r" in line))
    remote = Path(fetch[2].partition(":")[2])
    wait_for(lambda: not (remote / ".work").exists())
    assert (remote.parent / "output.log").read_text().startswith("looped\n")  # the program went on
    subprocess.run(fetch, env={**os.environ, **server.env}, check=True)
    assert len(named(events(folder), "whyidle.step#")) >= 20


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--ssh-dir", "no-such-folder", "--", "python3"], "could not start on box"),
        (["--ssh-setup", "false", "--", "python3"], "could not start on box"),
        (["--ssh-setup", f"PATH={os.path.dirname(sys.executable)}", "--", "nothing"], "on box: cannot run"),
    ],
)
def test_faults_on_the_server_are_explained(server, tmp_path, words, said):
    done = run(tmp_path / "capture", "--ssh", "box", *words, env=server.env, code=2)
    assert said in done.stderr
    assert not (tmp_path / "capture").exists()
