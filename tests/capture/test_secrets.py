"""A password in a line of source, or in a command, is neither stored nor shown."""

import gzip
import json
import shutil
import sys

import pytest

from tests import parts
from tests.capture.runs import AT_ONCE, run, script
from whyidle.analyze import analyze
from whyidle.capture.secrets import mask_command, mask_line

KEY = "aB3dE5fG7hJ9kL1mN3pQ5rS7tU9v"


@pytest.mark.parametrize(
    ("line", "masked"),
    [
        ('upload(x, token="abc")', 'upload(x, token="***")'),
        ("DB_PASSWORD: str = 'a b'", "DB_PASSWORD: str = '***'"),
        ('os.environ["HF_TOKEN"] = "abc"', 'os.environ["HF_TOKEN"] = "***"'),
        ('get(u, headers={"Authorization": f"Bearer {t}"})', 'get(u, headers={"Authorization": f"***"})'),
        ('wandb.login(key="abc")', 'wandb.login(key="***")'),
        ('Client(apiKey=b"abc")', 'Client(apiKey=b"***")'),
        ('get(u, auth=("me", "abc"))', 'get(u, auth=("***", "***"))'),
        (f'send("a", "{KEY}", "b")', 'send("a", "***", "b")'),
        ('open("ftp://a:b@c")', 'open("***")'),
        (r'f("a \" and then much more text")', 'f("***")'),
        ('f("""the first line of a longer text', 'f("""***'),
        (f"f(x)  # was {KEY}", "f(x)  # ***"),
        ("f(x)  # password: abc", "f(x)  # ***"),
        (f"{KEY} {{slow()}}", "*** {slow()}"),
    ],
)
def test_a_secret_is_masked(line, masked):
    assert mask_line(line) == masked


@pytest.mark.parametrize(
    "line",
    [
        'x = batch["image"].to("cuda") * some_weights_of_the_layer["bias"]  # it\'s slow',
        'ids = tokenizer(text, return_tensors="pt")',
        'tokens = model.generate(author="me")',
        "y = resnet50_pretrained_backbone(x) + ConvTranspose2dWithBatchNorm(x)",
    ],
)
def test_an_ordinary_line_is_kept(line):
    assert mask_line(line) == line


def test_a_commands_secrets_are_masked():
    words = "env HF_TOKEN=a python t.py --api-key b --password=c --db pg://me:d@host --max-tokens 5 --auth -v"
    masked = "env HF_TOKEN=*** python t.py --api-key *** --password=*** --db pg://***@host"
    masked += " --max-tokens 5 --auth -v"
    assert mask_command(words.split()) == masked.split()
    assert mask_command(["sh", "-c", "t.py --token a --lr 1"])[2] == "t.py --token *** --lr 1"


@pytest.mark.slow
def test_no_file_and_no_output_of_a_recording_has_the_secret(tmp_path):
    program = f"""
import time, torch
model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
def report():
    time.sleep(0.05 + 0 * len(dict(url="{KEY}", token="hunter2")))
for _ in range(12):
    report()
    optimizer.step()
"""
    folder = tmp_path / "capture"
    done = run(folder, *AT_ONCE, "--", sys.executable, script(tmp_path, program), "--token", "hunter2")
    assert 'token="***"' in analyze(folder).findings[0].where
    stored = [
        gzip.decompress(f.read_bytes()) if f.suffix == ".gz" else f.read_bytes() for f in folder.iterdir()
    ]
    for content in (done.stderr.encode(), *stored):
        assert KEY.encode() not in content and b"hunter2" not in content


def test_a_secret_in_a_capture_of_format_2_is_not_shown(tmp_path):
    folder = shutil.copytree(parts.ROOT / "tests/stored/capture_format_2", tmp_path / "old")
    manifest = (folder / "capture.json").read_text()
    (folder / "capture.json").write_text(
        manifest.replace("time.sleep(0.01)", "time.sleep(wait(token='hunter2'))")
    )
    answer = json.dumps(analyze(folder).to_dict())
    assert "wait(token='***" in answer and "hunter2" not in answer
