# yield regression from weekly weather + soil, with a site-adversarial branch
import numpy as np
import torch
from torch import nn

SEED = 3
N_FIELDS = 428
N_SITES = 4
WEEKS = 12
BATCH = 32
EPOCHS = 8
REWEIGHT_FROM = 2

rng = np.random.default_rng(SEED)
torch.manual_seed(SEED)

# ---- data ----
site = rng.integers(N_SITES, size=N_FIELDS)
season = np.sin(np.linspace(0, np.pi, WEEKS))
temp = 14 + 9 * season + site[:, None] + rng.normal(0, 2, (N_FIELDS, WEEKS))
rain = rng.gamma(2.0, 6.0, (N_FIELDS, WEEKS))
soil = rng.normal(size=(N_FIELDS, 5))
heat_stress = np.clip(temp - 25, 0, None).sum(1)
tonnes = 6 + 0.01 * rain.sum(1) - 0.15 * heat_stress + 0.4 * soil[:, 0]
tonnes += rng.normal(0, 0.2, N_FIELDS)


def zscore(a):
    return torch.tensor((a - a.mean(0)) / a.std(0), dtype=torch.float32)


W = zscore(np.stack([temp, rain], -1))
S = zscore(soil)
Y = zscore(tonnes)
SITE = torch.from_numpy(site)
order = rng.permutation(N_FIELDS)
cut = int(0.9 * N_FIELDS)
train_ids, val_ids = order[:cut], order[cut:]


# ---- model ----
class FieldEncoder(nn.Module):
    def __init__(self, width=24):
        super().__init__()
        self.rnn = nn.GRU(2, width, batch_first=True)
        self.soil = nn.Sequential(nn.Linear(5, width), nn.GELU())
        self.mix = nn.Linear(2 * width, width)

    def forward(self, weather, soil):
        states, _ = self.rnn(weather)
        both = torch.cat([states.mean(1), self.soil(soil)], -1)
        return torch.tanh(self.mix(both))


class GradientBalancer:
    """Damps the encoder gradient for fields with large residuals."""

    def __init__(self, batch):
        self.scale = torch.ones(batch, 1)

    def watch(self, features):
        features.register_hook(self.rescale)

    def update(self, residual):
        w = 1 / (1 + residual.detach().abs())
        self.scale[: len(w), 0] = w / w.mean()

    def rescale(self, grad):
        return grad * self.scale


encoder = FieldEncoder()
yield_head = nn.Sequential(nn.Linear(24, 16), nn.ReLU(), nn.Linear(16, 1))
site_head = nn.Linear(24, N_SITES)
modules = nn.ModuleList([encoder, yield_head, site_head])
balancer = GradientBalancer(BATCH)
opt = torch.optim.AdamW(modules.parameters(), lr=3e-3, weight_decay=1e-2)
sched = torch.optim.lr_scheduler.CosineAnnealingLR(opt, EPOCHS)


def validate():
    with torch.no_grad():
        pred = yield_head(encoder(W[val_ids], S[val_ids])).squeeze(1)
    return (pred - Y[val_ids]).pow(2).mean().sqrt().item() * tonnes.std()


# ---- train ----
best = float("inf")
for epoch in range(EPOCHS):
    rng.shuffle(train_ids)
    running = []
    for start in range(0, len(train_ids), BATCH):
        ids = train_ids[start : start + BATCH]
        z = encoder(W[ids], S[ids])
        residual = yield_head(z).squeeze(1) - Y[ids]
        if epoch >= REWEIGHT_FROM:
            balancer.update(residual)
            balancer.watch(z)
        reversed_z = 1.1 * z.detach() - 0.1 * z
        site_loss = nn.functional.cross_entropy(site_head(reversed_z), SITE[ids])
        loss = residual.pow(2).mean() + site_loss
        opt.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(modules.parameters(), 1.0)
        opt.step()
        running.append(loss.item())
    sched.step()
    rmse = validate()
    best = min(best, rmse)
    print("ep %d  loss %.3f  val rmse %.3f t/ha" % (epoch, np.mean(running), rmse))
print("best rmse %.3f" % best)
