"""Readmission risk: pretrain on a public cohort, then fine-tune with DP-SGD."""
from __future__ import annotations

import json

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad_and_value, vmap
from torch.nn.functional import binary_cross_entropy_with_logits as bce

HPARAMS = {
    "labs": 10,
    "codes": 40,
    "hidden": 32,
    "levels": 15,
    "batch": 32,
    "public_steps": 40,
    "private_steps": 60,
    "clip": 1.0,
    "noise": 0.8,
}


def cohort(n: int, drift: float) -> tuple[Tensor, Tensor, Tensor]:
    labs = torch.randn(n, HPARAMS["labs"]) + drift
    codes = torch.randint(HPARAMS["codes"], (n, 6))
    risk = labs[:, 0] - 0.7 * labs[:, 3] + 0.5 * (codes < 5).sum(1) - 0.8
    return labs, codes, torch.bernoulli(risk.sigmoid())


def sample(data: tuple[Tensor, ...]) -> list[Tensor]:
    rows = torch.randint(len(data[0]), (HPARAMS["batch"],))
    return [column[rows] for column in data]


class RoundThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x: Tensor) -> Tensor:
        return x.round()

    @staticmethod
    def backward(ctx, grad: Tensor) -> Tensor:
        return grad


class QuantizedBlock(nn.Module):
    def __init__(self, fan_in: int, fan_out: int, levels: int) -> None:
        super().__init__()
        self.linear = nn.Linear(fan_in, fan_out)
        self.norm = nn.LayerNorm(fan_out)
        self.levels = levels

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(self.linear(x)).clamp(0, 1)
        return RoundThrough.apply(x * self.levels) / self.levels


class RiskModel(nn.Module):
    def __init__(self, labs: int, codes: int, hidden: int, levels: int, **_) -> None:
        super().__init__()
        self.codes = nn.Embedding(codes, 8)
        self.blocks = nn.Sequential(
            QuantizedBlock(labs + 8, hidden, levels),
            QuantizedBlock(hidden, hidden, levels),
        )
        self.out = nn.Linear(hidden, 1)

    def forward(self, labs: Tensor, codes: Tensor) -> Tensor:
        x = torch.cat([labs, self.codes(codes).mean(-2)], -1)
        return self.out(self.blocks(x)).squeeze(-1)


def report(phase: str, step: int, loss: Tensor) -> None:
    if step % 10 == 0:
        print(json.dumps({"phase": phase, "step": step, "loss": round(loss.item(), 4)}))


def pretrain(model: nn.Module, data) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    for step in range(HPARAMS["public_steps"]):
        labs, codes, label = sample(data)
        loss = bce(model(labs, codes), label)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        report("public", step, loss)


def privatize(grads: dict[str, Tensor]) -> dict[str, Tensor]:
    norms = torch.cat([g.flatten(1) for g in grads.values()], 1).norm(dim=1)
    factor = (HPARAMS["clip"] / (norms + 1e-6)).clamp(max=1)
    noisy = {}
    for name, g in grads.items():
        total = torch.einsum("b,b...->...", factor, g)
        noise = HPARAMS["noise"] * HPARAMS["clip"] * torch.randn_like(total)
        noisy[name] = (total + noise) / len(factor)
    return noisy


def finetune(model: nn.Module, data) -> None:
    def patient_loss(params, labs, codes, label):
        return bce(functional_call(model, params, (labs, codes)), label)

    per_patient = vmap(grad_and_value(patient_loss), in_dims=(None, 0, 0, 0))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for step in range(HPARAMS["private_steps"]):
        params = {name: p.detach() for name, p in model.named_parameters()}
        grads, losses = per_patient(params, *sample(data))
        for name, g in privatize(grads).items():
            model.get_parameter(name).grad = g
        optimizer.step()
        report("private", step, losses.mean())


def main() -> None:
    torch.manual_seed(2024)
    public, private, test = cohort(512, 0.0), cohort(1024, 0.3), cohort(256, 0.3)
    model = RiskModel(**HPARAMS)
    pretrain(model, public)
    finetune(model, private)
    with torch.no_grad():
        correct = (model(*test[:2]) > 0) == test[2].bool()
    print(json.dumps({"accuracy": correct.float().mean().item()}))


if __name__ == "__main__":
    main()
