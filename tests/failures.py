"""Small programs, one for each kind of failure. `# role` marks the lines to be named."""

from helpers import source

HEAD = "import torch\nfrom torch import nn\ntorch.manual_seed(0)\n"
BODIES = {
    "in_place": """
        net = nn.Linear(3, 3)
        hidden = net(torch.randn(4, 3)).sigmoid()  # saved
        hidden += 1  # overwritten
        hidden.mean().backward()  # needed
    """,
    "optimizer_step": """
        net = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1))
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        loss = net(torch.randn(4, 3)).mean()  # saved
        loss.backward(retain_graph=True)
        optimizer.step()  # overwritten
        loss.backward()  # needed
    """,
    "max_norm": """
        table = nn.Embedding(5, 3, max_norm=0.1)  # built
        scores = torch.randn(2, 3, requires_grad=True) @ table.weight.T  # saved
        rows = table(torch.tensor([1, 2]))  # overwritten
        (scores.sum() + rows.sum()).backward()  # needed
    """,
    "second_backward": """
        weight, state = torch.ones(3, requires_grad=True), torch.ones(3)
        for step in range(3):
            mixed = state * weight  # carried
            state = mixed.tanh()  # saved kept
            state.sum().backward()  # freed needed
    """,
    "unused_input": """
        used = nn.Linear(2, 1)
        spare = nn.Linear(2, 1)  # unused
        loss = used(torch.ones(2)).sum()
        torch.autograd.grad(loss, [used.weight, spare.weight])  # needed
    """,
    "no_grad_fn": """
        scores = nn.Linear(3, 3)(torch.randn(4, 3))
        picks = scores.argmax(1)  # cut
        (picks.float() - 1).abs().mean().backward()  # needed
    """,
    "leaf_write": """
        weight = torch.randn(3, requires_grad=True)  # leaf
        weight.square().sum().backward()
        weight -= 0.1 * weight.grad  # overwritten
    """,
    "view_write": """
        both = nn.Linear(3, 4)(torch.randn(2, 3))
        left, right = both.chunk(2, dim=1)  # view
        left *= 2  # overwritten
    """,
    "inference_tensor": """
        with torch.inference_mode():
            cached = torch.arange(3.0).exp()  # made
        nn.Linear(3, 1)(cached)  # needed
    """,
    "nan": """
        torch.autograd.set_detect_anomaly(True)
        gaps = nn.Linear(3, 50)(torch.randn(60, 3)) + 0.9  # input
        roots = gaps.sqrt()  # forward
        roots.nan_to_num().mean().backward()  # needed
    """,
    "dtype": """
        wanted = torch.randn(4, dtype=torch.float64)  # typed
        loss = nn.functional.huber_loss(nn.Linear(2, 4)(torch.ones(2)), wanted / 2)  # mixed
        loss.backward()  # needed
    """,
    "missing_derivative": """
        x = torch.rand(3, requires_grad=True)
        y = torch.special.zeta(x + 2, torch.ones(3))  # forward
        y.sum().backward()  # needed
    """,
    "custom_function": """
        SCALE = 2
        class Twice(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x, flag):
                return x * SCALE
            @staticmethod
            def backward(ctx, upstream):  # defined
                return upstream * SCALE
        y = Twice.apply(nn.Linear(2, 2)(torch.ones(2)), True)  # applied
        y.sum().backward()  # needed
    """,
    "checkpoint": """
        from torch.utils.checkpoint import checkpoint
        seen = []
        def layer(x):
            seen.append(x)
            keys = torch.cat(seen)  # diverged
            return keys.exp().sum()
        out = checkpoint(layer, torch.ones(2, requires_grad=True), use_reentrant=False)  # checkpointed
        out.backward()  # needed
    """,
}
FAILURES = {name: HEAD + source(body) for name, body in BODIES.items()}
