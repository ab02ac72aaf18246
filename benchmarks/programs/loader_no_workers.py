import torch
import torchvision
from photos import Photos
from timing import FIX, steps

loader = torch.utils.data.DataLoader(Photos(200_000), 64, num_workers=8 if FIX else 0, pin_memory=bool(FIX))
model = torchvision.models.resnet50().cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
for images, labels in steps(loader, warm=24 if FIX else 4):
    images, labels = images.cuda(non_blocking=True) / 255, labels.cuda(non_blocking=True)
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(images), labels).backward()
    optimizer.step()
