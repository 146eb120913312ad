"""The mistakes. Each is an edit to one line that runs."""

from reducer.program.syntax import method_name
from reducer.program.tree import Tree

# A Function with a slip in its backward, on one line so that no other line moves.
SLIP = (
    'type("Slip", (torch.autograd.Function,), dict(forward=staticmethod(lambda ctx, x: 2 * x), '
    "backward=staticmethod(lambda ctx, g: g))).apply({} / 2)"
)


def plants(text, lines_that_run):
    """Yields the kind, the line and the edited text."""
    for statement in Tree(text).of("Assign"):
        target, value, line = (
            statement.all("targets")[0]["target"],
            statement["value"],
            statement.origin.line,
        )
        if line not in lines_that_run or "\n" in statement.code or target.kind != "Name":
            continue
        edits = []
        if value.kind == "BinaryOperation":
            for one, other in ((value["left"], value["right"]), (value["right"], value["left"])):
                operator = value["operator"].code.strip()
                if one.kind == "Name" and operator in ("+", "*"):
                    code = f"{one.code} {operator}= {other.code}; {target.code} = {one.code}"
                    edits.append(("in place", statement.becomes(code)))
        for call in value.walk("Call"):
            if method_name(call) == "detach":
                edits.append(("detach removed", call.becomes(call["func"]["value"].text)))
        if value.kind == "Call" and value.code.startswith("self."):
            edits.append(("cut added", value.becomes(f"{value.code}.detach()")))
            edits.append(("cut added", value.becomes(f"{value.code}.data")))
            edits.append(("slip in backward", value.becomes(SLIP.format(value.code))))
        for sum_ in value.walk("BinaryOperation"):
            if "eps" in sum_["right"].code and sum_["operator"].code.strip() == "+":
                edits.append(("epsilon removed", sum_.becomes(sum_["left"].text)))
        for kind, edit in edits:
            yield kind, line, text.edited([edit])
