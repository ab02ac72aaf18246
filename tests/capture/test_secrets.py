"""A password in a line of source, a command or an error is neither stored nor shown."""

import gzip
import json
import random
import shlex
import shutil
import string
import sys

import pytest

from tests import parts
from tests.capture.runs import AT_ONCE, run, script
from whyidle.analyze import analyze
from whyidle.capture.secrets import mask, mask_command, mask_line, secrets_in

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
        'for key in batch: batch[key].to("cuda")',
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


WITH_A_SECRET = [
    "train.py --key hunter2",
    "train.py --hub-token=hunter2",
    "train.py --password 'hunter2 and more'",
    "train.py wandb.api_key=hunter2",
    "OPENAI_API_KEY=hunter2 train.py",
    """train.py --config '{"lr": 0.1, "api_key": "hunter2"}'""",
    """train.py --config "{'auth': {'token': 'hunter2'}}\"""",
    "train.py --data 'https://host/data.csv?part=1&key=hunter2&v=2'",
    "train.py --data 'https://host/data.csv?X-Amz-Signature=hunter2'",
    """train.py --config '{"password":hunter2}'""",
    "train.py --repo https://hunter2@host/repo.git",
    "train.py --db postgres://me:hunter2@host/runs",
    "train.py --db 'postgres://me:a/b@hunter2@host/runs'",
    "train.py --db 'host=db password=hunter2 user=me'",
    "curl -H 'Authorization: Bearer hunter2'",
]


def in_each_kind_of_text(words):
    """A command, an error that repeats it, and a line of source that starts it."""
    text = " ".join(f'"{word}"' if "'" in word else shlex.quote(word) for word in words)
    yield " ".join(mask_command(words))
    yield " ".join(mask_command(["sh", "-c", text]))
    yield mask(f"CalledProcessError: Command {words} failed")
    yield mask(f"OSError: cannot run {text}")
    yield mask_line(f"subprocess.run({words})")


@pytest.mark.parametrize("command", WITH_A_SECRET)
def test_one_rule_covers_commands_errors_and_source(command):
    for masked in in_each_kind_of_text(shlex.split(command)):
        assert "hunter2" not in masked and "***" in masked


def test_a_key_is_known_by_its_look():
    chosen, letters_and_digits = random.Random(0), string.ascii_letters + string.digits
    forms = [
        ("hf_", string.ascii_letters, 34),
        ("", "0123456789abcdef", 40),  # Weights & Biases
        ("", letters_and_digits, 25),  # Comet
        ("", letters_and_digits + "/+", 40),  # AWS
        ("sk-proj-", letters_and_digits + "-_", 100),
        ("ghp_", letters_and_digits, 36),
    ]
    for prefix, alphabet, length in forms:
        keys = ["".join(chosen.choices(alphabet, k=length)) for _ in range(300)]
        shown = [
            key
            for key in keys
            if any(key in each for each in in_each_kind_of_text(["--wandb", prefix + key]))
        ]
        # With neither a prefix nor a name, about one key in a hundred reads like words.
        assert len(shown) <= (0 if prefix or len(alphabet) == 16 else 3), shown


@pytest.mark.parametrize(
    "text",
    [
        "python train.py --max-tokens 5 --tokenizer gpt2 --keys a,b --data s3://bucket/images/train-0001.tar",
        "--model meta-llama/Llama-3.1-8B-Instruct --out runs/2026-01-02_12-30-45/vit_b16_lr3e-4_bs256_seed0",
        "OSError: [Errno 2] No such file or directory: '/scratch/u123/exp_v2/checkpoint-1500/model.pt'",
        "KeyError: 'input_ids'",
        'RuntimeError: Missing key(s) in state_dict: "layer1.0.conv1.weight"',
        "RuntimeError: mat1 and mat2 shapes cannot be multiplied (64x2048 and 1024x10)",
        "AttributeError: 'GPT2LMHeadModelWithValueHead' has no attribute 'XLMRobertaForQuestionAnswering'",
        "ValueError: Asking to pad but the tokenizer does not have a padding token. Please select a token",
        "RuntimeError: CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`",
    ],
)
def test_an_ordinary_command_or_error_is_kept(text):
    assert mask(text) == text


def test_a_secret_that_the_program_was_given_is_known_anywhere():
    environment = {
        "DB_PASSWORD": "swordfish",
        "URL": "pg://me:opensesame@host",
        "PWD": "runs/a",
        "AUTH": "true",
    }
    known = secrets_in(["train.py", "--key", "hunter2"], environment)
    assert mask("hunter2, swordfish, opensesame: true in runs/a", known) == "***, ***, ***: true in runs/a"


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
