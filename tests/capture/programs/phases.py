"""`phases.py rollout|validation`: bursts of training steps, with another phase between them."""

import sys
import time

import torch

torch.manual_seed(0)
model = torch.nn.Sequential(*[torch.nn.Linear(8, 8) for _ in range(10)])
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)


class Images(torch.utils.data.Dataset):
    def __len__(self):
        return 800

    def __getitem__(self, index):
        return read_image(index)


def read_image(index):
    time.sleep(0.003)
    return torch.full((8,), index / 800)


def validate():
    """It leaves gradients on."""
    return sum(model(batch).sum().item() for batch in loader)


def move(state):
    time.sleep(0.0005)
    return state.tanh()


if __name__ == "__main__":
    loader = torch.utils.data.DataLoader(Images(), batch_size=16, num_workers=2, persistent_workers=True)
    state, score = torch.ones(1, 8), 0
    for _ in range(8):
        for _ in range(100):
            optimizer.zero_grad()
            model(torch.rand(64, 8)).square().mean().backward()
            optimizer.step()
        if sys.argv[1] == "validation":
            score = validate()
            continue
        for _ in range(1000):  # at the top level, as CleanRL has it
            with torch.no_grad():
                action = model(state)
            state = move(action)
    print(score, state.sum().item(), torch.rand(1).item())
