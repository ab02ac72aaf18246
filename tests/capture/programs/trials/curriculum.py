"""Short epochs, so starting workers costs much. But kept workers would miss the dataset's changes."""

import torch
from loop import start_clock, train


class Scaled(torch.utils.data.Dataset):
    scale = 1.0

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return torch.full((32,), self.scale)


data = Scaled()
loader = torch.utils.data.DataLoader(data, batch_size=4, num_workers=2)
start_clock()
for epoch in range(150):
    data.scale = 1.0 + epoch % 5
    for batch in loader:
        train(batch, 0.002)
