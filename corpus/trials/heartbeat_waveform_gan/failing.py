"""Conditional GAN for single-lead heartbeat segments."""
import copy
from dataclasses import dataclass

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset


@dataclass
class Config:
    length: int = 64
    classes: int = 3
    latent: int = 16
    batch_size: int = 32
    warmup_epochs: int = 2
    epochs: int = 6
    lr: float = 2e-4
    adv_weight: float = 0.5
    ema_decay: float = 0.99
    seed: int = 11


def bump(t, centre, width):
    return torch.exp(-0.5 * ((t - centre) / width) ** 2)


def make_beats(n, cfg):
    t = torch.linspace(0, 1, cfg.length)
    kind = torch.randint(cfg.classes, (n,))
    shift = 0.02 * torch.randn(n, 1)
    qrs_width = 0.02 + 0.015 * kind[:, None]
    beats = 0.15 * bump(t, 0.2 + shift, 0.04)
    beats = beats + 0.9 * bump(t, 0.45 + shift, qrs_width)
    beats = beats + 0.3 * bump(t, 0.75 + shift, 0.06)
    beats = beats + 0.02 * torch.randn_like(beats)
    return TensorDataset(beats.unsqueeze(1), kind)


class Generator(nn.Module):
    def __init__(self, cfg):
        super().__init__()
        self.embed = nn.Embedding(cfg.classes, 8)
        self.project = nn.Linear(cfg.latent + 8, 16 * cfg.length // 4)
        self.upsample = nn.Sequential(
            nn.BatchNorm1d(16),
            nn.ReLU(),
            nn.ConvTranspose1d(16, 8, 4, stride=2, padding=1),
            nn.ReLU(),
            nn.ConvTranspose1d(8, 1, 4, stride=2, padding=1),
            nn.Tanh(),
        )

    def forward(self, z, kind):
        h = self.project(torch.cat([z, self.embed(kind)], dim=1))
        return self.upsample(h.view(len(z), 16, -1))


class Discriminator(nn.Module):
    def __init__(self, cfg):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv1d(1, 8, 5, stride=2, padding=2),
            nn.LeakyReLU(0.2),
            nn.Conv1d(8, 16, 5, stride=2, padding=2),
            nn.LeakyReLU(0.2),
            nn.Flatten(),
        )
        self.score = nn.Linear(16 * cfg.length // 4, cfg.classes)

    def forward(self, x, kind):
        return self.score(self.features(x)).gather(1, kind[:, None])


class Trainer:
    def __init__(self, cfg):
        self.cfg = cfg
        self.gen = Generator(cfg)
        self.disc = Discriminator(cfg)
        self.ema = copy.deepcopy(self.gen).requires_grad_(False)
        self.opt_g = torch.optim.Adam(self.gen.parameters(), cfg.lr, betas=(0.5, 0.999))
        self.opt_d = torch.optim.Adam(self.disc.parameters(), cfg.lr, betas=(0.5, 0.999))

    @torch.no_grad()
    def update_ema(self):
        for avg, live in zip(self.ema.parameters(), self.gen.parameters()):
            avg.lerp_(live, 1 - self.cfg.ema_decay)

    def step(self, real, kind, adversarial):
        fake = self.gen(torch.randn(len(real), self.cfg.latent), kind)
        loss_g = F.l1_loss(fake, real)
        if adversarial:
            loss_g = loss_g + self.cfg.adv_weight * F.softplus(-self.disc(fake, kind)).mean()
        loss_d = F.softplus(-self.disc(real, kind)).mean()
        loss_d = loss_d + F.softplus(self.disc(fake.detach(), kind)).mean()

        self.opt_d.zero_grad()
        loss_d.backward()
        self.opt_d.step()

        self.opt_g.zero_grad()
        loss_g.backward()
        self.opt_g.step()
        self.update_ema()
        return loss_g.item(), loss_d.item()


def main():
    cfg = Config()
    torch.manual_seed(cfg.seed)
    loader = DataLoader(make_beats(256, cfg), batch_size=cfg.batch_size, shuffle=True)
    trainer = Trainer(cfg)
    for epoch in range(cfg.epochs):
        adversarial = epoch >= cfg.warmup_epochs
        losses = [trainer.step(real, kind, adversarial) for real, kind in loader]
        g, d = torch.tensor(losses).mean(0).tolist()
        print(f"epoch {epoch}: generator {g:.4f}  discriminator {d:.4f}")


if __name__ == "__main__":
    main()
