"""Writes, renames and deletes files as training programs do, in its working folder, and starts a daemon."""

import atexit
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import safetensors.torch
import torch
from loop import model, train


def save(step):
    torch.save({"step": step}, "last.pt")
    assert torch.load("last.pt")["step"] == step
    torch.save(model.state_dict(), "best.tmp")
    os.replace("best.tmp", "best.pt")
    shutil.copy2("best.pt", "copy.pt")
    safetensors.torch.save_file(model.state_dict(), "model.safetensors")
    np.save("losses.npy", np.zeros(3))
    with h5py.File("weights.h5", "w") as file:
        file["step"] = step
    with open("log.txt", "a") as log:
        log.write("more\n")
    assert Path("log.txt").read_text().startswith("the user's")
    Path("config.json").write_text("{}")
    with sqlite3.connect("study.db") as db:
        db.execute("CREATE TABLE IF NOT EXISTS steps (step)")
    shutil.rmtree("old")
    os.mkdir("old")
    os.rename("previous.pt", f"previous-{step}.pt")
    torch.jit.script(model).save("previous.pt")
    os.makedirs(f"new/draft-{step}")
    torch.save(0, f"new/draft-{step}/model.pt")
    os.rename(f"new/draft-{step}", f"new/checkpoint-{step}")
    os.remove("latest")
    os.symlink(f"new/checkpoint-{step}", "latest")


assert os.environ["WANDB_MODE"] == "disabled"
daemon = f"{sys.executable} -c 'import time; time.sleep(900)' {os.getcwd()} &"
subprocess.run(daemon, shell=True, start_new_session=True)
atexit.register(os.system, "touch uploaded")
signal.signal(signal.SIGTERM, lambda *_: os.system("touch uploaded"))
for step, batch in enumerate(torch.utils.data.DataLoader(torch.randn(100_000, 32), num_workers=1)):
    train(batch)
    if step % 10 == 0:
        save(step)
