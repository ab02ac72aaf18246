import torch
from timing import FIX, steps

clips = torch.randn(8, 3, 16, 224, 224)
loader = torch.utils.data.DataLoader([clips] * 999, None, pin_memory=bool(FIX), num_workers=4)  # FAULT
model = torch.nn.Sequential(torch.nn.Conv3d(3, 64, 8, 8), torch.nn.ReLU(), torch.nn.Conv3d(64, 256, 2)).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for batch in steps(loader):
    optimizer.zero_grad()
    model(batch.cuda()).square().mean().backward()
    optimizer.step()
