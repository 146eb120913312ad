"""Whole searches, in forks of a warm torch."""

import pytest
from failures import FAILURES, HEAD
from helpers import SCRIPTS, program_of, source

from reducer.program.size import tokens
from reducer.search import flattening

MORE = {
    "hook_result": """
        hidden = nn.Linear(3, 4)(torch.randn(2, 3))
        hidden.register_hook(lambda grad: grad.sum(0))
        hidden.exp().mean().backward()
    """,
    "inside_a_hook": """
        hidden = nn.Linear(3, 4)(torch.randn(2, 3))
        hidden.register_hook(lambda grad: grad.exp() @ torch.ones(7, 7))
        hidden.exp().mean().backward()
    """,
    "module_hook": """
        net = nn.Sequential(nn.Linear(3, 3), nn.ReLU(inplace=True))
        net[0].register_full_backward_hook(lambda *given: None)
        net(torch.randn(2, 3))
    """,
    "autocast": """
        net = nn.Linear(3, 3)
        with torch.autocast("cpu", dtype=torch.bfloat16):
            hidden = net(torch.randn(2, 3))
        net(hidden)
    """,
    "data_and_grad": """
        net = nn.Linear(3, 3)
        net.weight.data = net.weight.data.mul(2)
        net(torch.randn(2, 3)).sum().backward()
        net.weight.grad = net.bias.grad.clone()
    """,
    "vmap": """
        net = nn.Linear(3, 1)
        def score(row):
            return net(row).tanh().item()
        torch.func.vmap(score)(torch.randn(5, 3))
    """,
    "func_grad": """
        total = torch.zeros(3)
        def loss(weight):
            total.add_(weight.exp())
            return weight.sum()
        torch.func.grad(loss)(torch.randn(3))
    """,
    "nested_transforms": """
        class Round(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return x.round()
        def loss(weights, row):
            return Round.apply(weights["w"] @ row).sum()
        each = torch.func.vmap(torch.func.grad(loss), in_dims=(None, 0))
        each({"w": torch.randn(3, 3), "b": torch.randn(3)}, torch.randn(5, 3))
    """,
    "reentrant_checkpoint": """
        from torch.utils.checkpoint import checkpoint
        net, x = nn.Linear(3, 3), torch.randn(2, 3, requires_grad=True)
        out = checkpoint(net, x, use_reentrant=True).tanh().sum()
        torch.autograd.grad(out, x)
    """,
    "deepcopy": """
        import copy
        net = nn.Linear(3, 3)
        net.scaled = net.weight * 2
        copy.deepcopy(net)
    """,
    "real_values": """
        table = nn.Embedding(900, 4)
        table((torch.arange(2400).reshape(60, 40) * 7) % 901)
    """,
}
ALL = FAILURES | {name: HEAD + source(body) for name, body in MORE.items()}


@pytest.mark.parametrize("name", ALL)
def test_ends_as_a_few_plain_calls(bench, name):
    code = bench.reduced(ALL[name])
    assert tokens(code) <= 80, code
    layer_is_shortest = name in ("hook_result", "inside_a_hook", "module_hook", "autocast")
    assert "nn.Linear" not in code or layer_is_shortest
    assert "__" not in code


@pytest.mark.slow
def test_scripted_code_ends_as_one_small_function(bench):
    search = bench.search((SCRIPTS / "fno_scripted/failing.py").read_text())
    code = search.oracle.rendered(search.descent.best).code
    assert (code.count("def "), code.count("@torch.jit.script"), code.count("class ")) == (1, 1, 0)
    assert ".abs()" in code
    assert "failing.py:22" in code
    assert tokens(code) < 60
    assert search.oracle.asked < 200


@pytest.mark.slow
def test_only_sites_tell_the_decoy_apart(bench):
    code = (SCRIPTS / "spiking_keyword_spotter/failing.py").read_text()
    decoy = program_of(code.replace("self.potential.zero_()", "self.potential = torch.zeros(0)"))
    failure = bench.oracle(decoy).observation.finding
    for match, is_same in (("cause", False), ("site", False), ("node", True), ("message", True)):
        signature = bench.oracle(program_of(code), match=match).signature
        assert signature.matches(failure, decoy) is is_same


def test_node_tells_apart_what_the_message_does_not(bench):
    other = program_of(FAILURES["in_place"].replace("sigmoid", "exp"))
    failure = bench.oracle(other).observation.finding
    for match, is_same in (("node", False), ("message", True)):
        signature = bench.oracle(program_of(FAILURES["in_place"]), match=match).signature
        assert signature.matches(failure, other) is is_same


MODULE = HEAD + source("""
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = nn.Parameter(torch.ones(3))
        def forward(self, x):
            y = (x * self.gain).exp()
            y += 1
            return y
    def train():
        Net()(torch.ones(3)).sum().backward()
    train()
""")


def test_no_flatten_keeps_the_structure(bench):
    code = bench.reduced(MODULE, flatten=False)
    assert "class Net" in code
    assert "def train" in code


def test_source_passes_alone_dissolve_a_module(bench, monkeypatch):
    monkeypatch.setattr("reducer.search.flattening.try_flat", lambda *given: False)
    code = bench.reduced(MODULE)
    assert "class " not in code
    assert "def " not in code


def test_flattens_again_once_the_program_is_smaller(bench, monkeypatch):
    tries, real = [], flattening.try_flat

    def fail_first(descent, recorded, keep):
        tries.append(len(tries) > 0 and real(descent, recorded, keep))
        return tries[-1]

    monkeypatch.setattr(flattening, "try_flat", fail_first)
    bench.reduced(MODULE)
    assert tries == [False, True]
