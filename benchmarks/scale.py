"""The same failure inside ten times as much code: how much longer does it take?"""

import re

from measure import ROOT, copy_of, run_reduce

CASE = ROOT / "corpus/scripts/recipe_adapter_finetune"
COPIES = 11
# What a copy runs, where it is one of the half that are executed.
USE = """
records{n} = make_records{n}(16, random.Random(0))
words{n} = WordTokenizer{n}(text for record in records{n} for text in record.values())
model{n} = RecipeDecoder{n}(DecoderConfig{n}(vocab_size=len(words{n})))
data{n} = RecipeDataset{n}(records{n}, words{n}, True)
attach_adapters{n}(model{n}, ["to_query"], 2, 4.0)
arguments{n} = StageArguments{n}("warm-up", max_steps=1, learning_rate=1e-2)
Stage{n}(model{n}, arguments{n}, data{n}, data{n}, PadCollator{n}(0)).train().evaluate()
merge_adapters{n}(model{n})
model{n}.complete([1], 2, limit=2)
"""


def enlarged(code):
    body, guard, ending = code.partition('if __name__ == "__main__":')
    names = "|".join(re.findall(r"(?m)^(?:class|def) (\w+)", body))
    copies = [
        re.sub(rf"(?<![.\w])({names})\b", rf"\g<1>{n}", body) + USE.format(n=n) * (n % 2 == 0)
        for n in range(COPIES)
    ]
    return "".join(copies) + body + guard + ending


def main():
    seconds = []
    for change in (str, enlarged):
        with copy_of(CASE) as folder:
            code = change((folder / "failing.py").read_text())
            (folder / "failing.py").write_text(code)
            result = run_reduce(folder, "failing.py")
        seconds.append(result["seconds"])
        print(
            f"{len(code.splitlines())} lines to {result['tokens']['after']} tokens: "
            f"{result['executions']} executions, {result['seconds']:.0f} s; the controller took "
            f"{result['controller_share']:.0%} of the CPU time and {result['controller_mb']:.0f} MB"
        )
    print(f"ratio {seconds[1] / seconds[0]:.2f}")


if __name__ == "__main__":
    main()
