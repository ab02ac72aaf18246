"""A training loop whose time goes into `prepare_batch`. Flags change how it runs and ends."""

import argparse
import os
import sys
import threading
import time

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=25)
parser.add_argument("--kind", default="train", choices=["train", "infer", "plain"])
parser.add_argument("--end", default="return", choices=["return", "raise", "exit", "_exit", "hang"])
parser.add_argument("--workers", type=int, default=0)
parser.add_argument("--start-method")
parser.add_argument("--thread", action="store_true")
parser.add_argument("--until", help="go on until this file exists")
parser.add_argument("--device", default="cpu")


def prepare_batch():
    time.sleep(0.02)
    return torch.ones(4, 8)


def collate(_):
    return torch.nn.Identity()(prepare_batch())  # a module call in a worker must not earn it a trace


def loop(args):
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 1)).to(args.device)
    if "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01) if args.kind == "train" else None
    if args.workers:
        batches = torch.utils.data.DataLoader(
            range(args.steps),
            num_workers=args.workers,
            collate_fn=collate,
            multiprocessing_context=args.start_method,
        )
    else:
        batches = (prepare_batch() for _ in range(10**6 if args.until else args.steps))
    for index, batch in enumerate(batches):
        batch = batch.to(args.device)
        output = batch @ batch.T if args.kind == "plain" else model(batch)
        if optimizer:
            optimizer.zero_grad()
            output.sum().backward()
            optimizer.step()
        if args.until and index == 30:
            print("running", flush=True)
        if args.until and os.path.exists(args.until):
            break
    print("looped", flush=True)


def main():
    args = parser.parse_args()
    torch.set_num_threads(1)
    if args.thread:
        thread = threading.Thread(target=loop, args=(args,))
        thread.start()
        thread.join()
    else:
        loop(args)
    if "RANK" in os.environ:
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
    if args.end == "raise":
        raise ValueError("the program's own fault")
    if args.end == "hang":
        time.sleep(200)
    if args.end != "return":
        (sys.exit if args.end == "exit" else os._exit)(7)


if __name__ == "__main__":
    main()
