"""Programs on pretend GPUs. The argument names the case."""

import multiprocessing
import os
import sys
import threading
import time

import pretend_gpus as gpus
import torch


def train(device):
    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(200):
        gpus.work(device)
        model(torch.ones(4)).sum().backward()
        time.sleep(0.01)
        optimizer.step()


def second_gpu():
    train(1)


def other_allocator():
    gpus.state["has_statistics"] = False
    train(0)


def other_allocator_on_the_second_gpu():
    gpus.state["has_statistics"] = False
    gpus.tell_of_contexts()
    train(1)


def second_gpu_from_a_thread():
    thread = threading.Thread(target=train, args=(1,), daemon=True)
    thread.start()
    thread.join()


def hides_then_forks():
    """As a learner does that keeps the GPUs for its workers."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    transform_then_fork()


def transform_then_fork():
    transform = torch.nn.Identity()
    for _ in range(400):
        transform(torch.ones(1))
        time.sleep(0.01)
    child = multiprocessing.get_context("fork").Process(target=gpus.work, args=(0,))
    child.start()
    child.join()
    print("the child's exit code:", child.exitcode)


globals()[sys.argv[1]]()
print("contexts on:", sorted(gpus.contexts))
