"""
Small x-vector speaker embedder with channel slimming.
Channel gates get an L1 proximal update, so that weak channels can be dropped at export.
"""
import math
from collections import deque

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(7)
torch.set_num_threads(1)
torch.autograd.set_detect_anomaly(True)

nSpeakers = 10
nMels = 12
nFrames = 20
nChannels = 16
batchSize = 16
maxSteps = 900
baseLr = 0.02
sparsity = 0.13


class ToyVoices:
    def __init__(self):
        self.timbre = torch.randn(nSpeakers, nMels, 1)
        self.rate = 0.2 + torch.rand(nSpeakers, 1, 1)
        self.time = torch.arange(nFrames).float()

    def draw(self, n):
        who = torch.randint(nSpeakers, (n,))
        phase = 2 * math.pi * torch.rand(n, 1, 1)
        envelope = 1 + 0.5 * torch.sin(self.rate[who] * self.time + phase)
        mels = self.timbre[who] * envelope + 0.8 * torch.randn(n, nMels, nFrames)
        return mels, who


class GatedTdnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(nMels, nChannels, 3, padding=1)
        self.norm = nn.BatchNorm1d(nChannels, affine=False)
        self.gate = nn.Parameter(torch.ones(nChannels, 1))

    def forward(self, x):
        return self.norm(F.silu(self.conv(x))) * self.gate


class StatsPool(nn.Module):
    def forward(self, x):
        mean = x.mean(2)
        std = x.var(2).sqrt()
        return torch.cat([mean, std], 1)


class Embedder(nn.Module):
    def __init__(self, dim=12):
        super().__init__()
        self.frames = GatedTdnn()
        self.pool = StatsPool()
        self.embed = nn.Linear(2 * nChannels, dim)
        self.classify = nn.Linear(dim, nSpeakers)

    def forward(self, mels):
        e = self.embed(self.pool(self.frames(mels)))
        return e, self.classify(e)


@torch.no_grad()
def shrinkGates(net, lr):
    gate = net.frames.gate
    gate.copy_(F.softshrink(gate, lr * sparsity))


@torch.no_grad()
def verificationGap(net, mels, who):
    net.eval()
    e = F.normalize(net(mels)[0], dim=1)
    net.train()
    sim = e @ e.T
    same = who[:, None] == who[None, :]
    return (sim[same].mean() - sim[~same].mean()).item()


def train():
    voices = ToyVoices()
    trials = voices.draw(64)
    net = Embedder()
    opt = torch.optim.SGD(net.parameters(), lr=baseLr, weight_decay=1e-4)
    recent = deque(maxlen=50)
    for step in range(1, maxSteps + 1):
        mels, who = voices.draw(batchSize)
        _, logits = net(mels)
        loss = F.cross_entropy(logits, who)
        opt.zero_grad()
        loss.backward()
        opt.step()
        shrinkGates(net, baseLr)
        recent.append(loss.item())
        if step % 50 == 0:
            gap = verificationGap(net, *trials)
            gates = net.frames.gate.abs().mean().item()
            print(f"[{step:4d}] loss={sum(recent) / len(recent):.3f} gap={gap:.3f} gate={gates:.3f}")
    return net


if __name__ == "__main__":
    net = train()
    print("channels kept:", int(net.frames.gate.count_nonzero()), "of", nChannels)
