import torch
import torch.nn.functional as F
from timing import DEVICE
from torch import nn


class Block(nn.Module):
    def __init__(self, width, written_out=False):
        super().__init__()
        self.heads, self.written_out = width // 64, written_out
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def attend(self, q, k, v):
        if self.written_out:
            return (q @ k.transpose(-1, -2) / 8).softmax(-1) @ v
        return F.scaled_dot_product_attention(q, k, v)

    def forward(self, x):
        batch, length, width = x.shape
        q, k, v = self.qkv(self.norm1(x)).view(batch, length, 3, self.heads, 64).permute(2, 0, 3, 1, 4)
        x = x + self.out(self.attend(q, k, v).transpose(1, 2).reshape(batch, length, width))
        return x + self.mlp(self.norm2(x))


def transformer(layers, width, **options):
    return nn.Sequential(*(Block(width, **options) for _ in range(layers))).to(DEVICE)


def model_and_data(layers, width, batch):
    """A transformer and its input. On a CPU they are far smaller, and in float32."""
    if DEVICE == "cpu":
        return transformer(layers, 64), torch.randn(4, 16, 64)
    return transformer(layers, width).bfloat16(), torch.randn(batch, 512, width, device="cuda").bfloat16()


def mlp(layers, width):
    return nn.Sequential(
        *(part for _ in range(layers) for part in (nn.Linear(width, width), nn.ReLU()))
    ).cuda()


def graphed(step):
    """The same work as one CUDA graph."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay
