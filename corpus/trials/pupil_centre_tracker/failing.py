import argparse
import logging

import torch
import torch.nn as nn
import torch.nn.functional as F

log = logging.getLogger("pupil")


def render_eyes(count, size, generator):
    """Return noisy infrared-like eye crops and pupil centres in [0, 1]."""
    centres = 0.25 + 0.5 * torch.rand(count, 2, generator=generator)
    radius = 0.08 + 0.06 * torch.rand(count, 1, 1, generator=generator)
    axis = torch.linspace(0, 1, size)
    dx = axis[None, None, :] - centres[:, 0, None, None]
    dy = axis[None, :, None] - centres[:, 1, None, None]
    images = torch.sigmoid(40 * (torch.hypot(dx, dy) - radius))
    images = images + 0.1 * torch.randn(images.shape, generator=generator)
    return images[:, None], centres


def random_flip(images, centres):
    if torch.rand(()) < 0.5:
        return images, centres
    return images.flip(-1), torch.stack([1 - centres[:, 0], centres[:, 1]], 1)


class Residual(nn.Module):
    def __init__(self, channels, dilation):
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, padding=dilation, dilation=dilation)
        self.norm = nn.GroupNorm(2, channels)

    def forward(self, x):
        return x + F.silu(self.norm(self.conv(x)))


class AxisReadout(nn.Module):
    """Turns a one-dimensional score profile into a coordinate."""

    def __init__(self, size):
        super().__init__()
        self.register_buffer("positions", torch.linspace(0, 1, size))
        self.temperature = 1.0

    def weights(self, profile):
        if self.temperature < 0.1:
            return F.one_hot(profile.argmax(-1), profile.size(-1)).to(profile.dtype)
        return F.softmax(profile / self.temperature, dim=-1)

    def forward(self, profile):
        return self.weights(profile) @ self.positions


class HeatmapHead(nn.Module):
    def __init__(self, channels, size):
        super().__init__()
        self.score = nn.Conv2d(channels, 1, 1)
        self.readout = AxisReadout(size)

    def forward(self, features):
        heat = self.score(features).squeeze(1)
        x = self.readout(heat.logsumexp(1))
        y = self.readout(heat.logsumexp(2))
        return torch.stack([x, y], dim=1)


class PupilNet(nn.Module):
    def __init__(self, channels, size):
        super().__init__()
        self.stem = nn.Conv2d(1, channels, 5, padding=2)
        self.body = nn.Sequential(*[Residual(channels, d) for d in (1, 2)])
        self.head = HeatmapHead(channels, size)

    def set_temperature(self, value):
        for module in self.modules():
            if isinstance(module, AxisReadout):
                module.temperature = value

    def forward(self, images):
        return self.head(self.body(self.stem(images - 0.5)))


@torch.no_grad()
def pixel_error(model, images, centres):
    model.eval()
    error = (model(images) - centres).norm(dim=1).mean()
    model.train()
    return error.item() * images.size(-1)


def fit(args):
    torch.manual_seed(args.seed)
    generator = torch.Generator().manual_seed(args.seed)
    images, centres = render_eyes(96, args.size, generator)
    held_out = render_eyes(32, args.size, generator)
    model = PupilNet(args.channels, args.size)
    optimizer = torch.optim.RMSprop(model.parameters(), lr=args.lr)
    for epoch in range(args.epochs):
        model.set_temperature(args.anneal**epoch)
        for index in torch.randperm(len(images)).split(args.batch):
            x, target = random_flip(images[index], centres[index])
            loss = F.smooth_l1_loss(model(x), target, beta=0.05)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        log.info("epoch=%d loss=%.4f px=%.2f", epoch, loss.item(), pixel_error(model, *held_out))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train the pupil centre tracker")
    parser.add_argument("--size", type=int, default=20)
    parser.add_argument("--channels", type=int, default=8)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--anneal", type=float, default=0.6)
    parser.add_argument("--lr", type=float, default=2e-3)
    parser.add_argument("--seed", type=int, default=0)
    logging.basicConfig(level=logging.INFO, format="%(name)s %(message)s")
    fit(parser.parse_args())
