"""The loader's workers parse a whole table again for each sample."""

import json
import time

import torch
from loop import FIXED, start_clock, train

TEXT = json.dumps({str(n): [n % 7, n % 3] for n in range(8000)})
TABLE = json.loads(TEXT)


def read_labels():
    return TABLE if FIXED else json.loads(TEXT)


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 3200

    def __getitem__(self, index):
        return torch.randn(32) + read_labels()[str(index)][0]


start_clock()
for batch in torch.utils.data.DataLoader(Samples(), batch_size=16, num_workers=2):
    train(batch)
    time.sleep(0.005)
