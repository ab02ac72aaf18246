"""Loads in the main process, with augmentation. Workers draw other random numbers, which is harmless."""

import time

import torch
from loop import FIXED, start_clock, train

images = torch.randn(2400, 32)


class Augmented(torch.utils.data.Dataset):
    def __len__(self):
        return len(images)

    def __getitem__(self, index):
        time.sleep(0.0025)
        return images[index] + 0.1 * torch.randn(32)


start_clock()
for batch in torch.utils.data.DataLoader(
    Augmented(), batch_size=4, shuffle=True, num_workers=2 if FIXED else 0
):
    train(batch)
