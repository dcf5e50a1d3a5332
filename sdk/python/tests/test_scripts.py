"""Taking the rewards, and what they use, from a training script."""

import ast
import json
import os
import re
import sys
import textwrap

import pytest
from support import FIXTURES, PACKAGES, run

GSM8K = (FIXTURES / "python/train_gsm8k.py").read_text()
LENGTH = "def length(completions, **columns):\n    return [SCALE * len(each) for each in completions]\n"
BY_TABLE = LENGTH.replace("SCALE", "W.get('a', 0)")
TRAIN = "GRPOTrainer(model, reward_funcs=[length]).train()\n"


def in_cpython(sample, task):
    """The script's own functions, with the arguments that TRL would give them."""
    nodes = [
        node for node in ast.parse(GSM8K).body if isinstance(node, ast.FunctionDef) or "TAGS =" in ast.unparse(node)
    ]
    scope = {"re": re, "Dataset": None}
    exec(compile(ast.Module(nodes, []), "script", "exec"), scope)
    completions = [[{"role": "assistant", "content": sample["completion"]}]]
    arguments = {"prompts": [task["prompt"]], "completions": completions, "answer": [task["answer"]]}
    return {name: function(**arguments)[0] for name, function in scope.items() if name.endswith("_reward")}


@pytest.mark.parametrize("sandbox", ["true", "false"])
def test_a_gsm8k_script_gives_its_five_rewards_as_cpython_does(folder, sandbox):
    whole = "<reasoning>\n2 + 2\n</reasoning>\n<answer>\n4\n</answer>"
    replies = [
        whole,
        whole + "\nDone.",
        whole.replace("4", "5"),
        whole.replace("\n", ""),
        "<answer>四</answer>",
        "4",
        "",
    ]
    rows = [{"prompt": [{"role": "user", "content": "2 + 2?"}], "answer": "4", "completion": each} for each in replies]
    for row, result in zip(rows, folder.score(GSM8K, rows, [f"sandbox={sandbox}"]), strict=True):
        expected = in_cpython(row, row)
        assert len(expected) == 5 and result["metrics"] == expected
        assert result["value"] == pytest.approx(sum(expected.values()))
    assert not (folder.path / "outputs").exists()


def test_a_gsm8k_script_trains_unchanged(folder):
    tasks = [{"prompt": [{"role": "user", "content": f"{n} + 1?"}], "answer": str(n + 1)} for n in range(20)]
    folder.write({"reward.py": GSM8K})
    result = folder.train(tasks=tasks)
    assert result.returncode == 0, result.stderr
    for sample in folder.samples():
        expected = in_cpython(sample, tasks[int(re.search(r"\d+(?= \+)", json.dumps(sample["prompt"]))[0])])
        assert sample["plugins"]["reward"]["metrics"] == expected


@pytest.mark.parametrize(
    "source",
    [
        f"import torch, numpy as np\nSCALE = 3\n{LENGTH}def unused():\n    import pandas\n    return torch.ones(1)",
        f"import torch\nDEVICE = torch.device('cuda')\nSCALE = 3\n{LENGTH}",
        f"from trl import *\nSCALE = 3\n{LENGTH}{TRAIN}SCALE = 5",
        f"SCALE = 1\nfor each in (1, 1):\n    SCALE += each\n{LENGTH}raise SystemExit\n{TRAIN}",
        f"T = {{}}\ndef fill():\n    T['a'] = 3\nfill()\nSCALE = T['a']\n{LENGTH}{TRAIN}",
        f"T = []\ndef add(f):\n    T.append(f)\n@add\ndef one(): ...\nSCALE = 3 * len(T)\n{LENGTH}{TRAIN}",
        f"import logging\nlog = logging.getLogger()\nSCALE = 3 if log else 0\n{LENGTH}log.info(dataset)\n{TRAIN}",
        f"SCALE = 1\n{LENGTH}args = GRPOConfig(reward_weights=[3])\n{TRAIN}",
        f"SCALE = 1\n{LENGTH}args.reward_weights = [1, 2]\nGRPOTrainer(model, [length, length]).train()",
        f"SCALE = 3\n{LENGTH}def other(completions): ...\ntrainer = GRPOTrainer(reward_funcs=length)\ntrainer.train()",
        f"{LENGTH}if __name__ == '__main__':\n    import torch\n    SCALE = 3\n    {TRAIN}",
        f"SCALE = 3\n{LENGTH}def main(args):\n    if args.x:\n        return\n    fs = [length]\n"
        "    with open('log', 'w'):\n        GRPOTrainer(reward_funcs=fs).train()\nmain(parse())",
        f"SCALE = 3\n{LENGTH}reward_funcs = [length]\ndef main(args):\n    GRPOTrainer(reward_funcs=args.rewards)",
        f"SCALE = 3\n{LENGTH}def main():\n    SCALE = 100\n    {TRAIN}if __name__ == '__main__':\n    main()",
        f"W = {{}}\n{BY_TABLE}def main():\n    for key in 'ab':\n        if key == 'z':\n            return\n"
        f"        W[key] = 3\n    {TRAIN}",
        f"W = {{'a': 1}}\nRULES = [W]\n{BY_TABLE}for rule in RULES:\n    rule['a'] *= 3\n{TRAIN}",
        f"T = {{'w': {{}}}}\nW = T['w']\n{BY_TABLE}other = T.get('w')\nT['w']['a'] = 3\n{TRAIN}",
        f"W = {{'a': 1}}\n{BY_TABLE}def fill(table):\n    table['a'] = 3\ncount = fill(table=W)\n{TRAIN}",
        f"W = {{}}\n{BY_TABLE}class S:\n    def tune(self):\n        W['a'] = 3\nS().tune()\n{TRAIN}",
        f"W = {{}}\n{BY_TABLE}old = W.setdefault('a', 3)\n{TRAIN}",
        f"from table import W\nimport fills_table\n{BY_TABLE}{TRAIN}",
        f"import scaled\nfrom scaled import length\nscaled.SCALE = 3\n{TRAIN}",
        f"from scaled import length, configure, download\nconfigure(3)\ndownload()\n{TRAIN}",
        "from decimal import Decimal, getcontext\ncontext = getcontext()\ncontext.prec = 1\n"
        f"SCALE = float(Decimal(10) / 3)\n{LENGTH}{TRAIN}",
        f"SCALE = 3\n{LENGTH}HEAVY = False\nif HEAVY:\n    args.reward_weights = [9]\n{TRAIN}",
        f"SCALE = 1\n{LENGTH}given = {{'reward_weights': [3], 'x': torch}}\nargs = GRPOConfig(**given)\n{TRAIN}",
        f"import json\nSCALE = 1\n{LENGTH}args = GRPOConfig(**json.loads('{{\"reward_weights\": [3]}}'))\n{TRAIN}",
        f"SCALE = 1\n{LENGTH}reward_weights = [1]\nGRPOConfig(reward_weights=[3 * reward_weights[0]])\n{TRAIN}",
        f"try:\n    import extra\nexcept ImportError:\n    extra = None\nSCALE = 1 if extra else 3\n{LENGTH}",
        f"class Trainer:\n    level = 3\nSCALE = Trainer().level\n{LENGTH}",
        "def three(): return 3\n" + LENGTH.replace("SCALE", "globals()['three']()") + TRAIN,
        "import sqlite3\ndb = sqlite3.connect(':memory:')\nc = db.cursor()\nc.execute('create table t as select 3')\n"
        + LENGTH.replace("SCALE", "db.execute('select * from t').fetchone()[0]")
        + TRAIN,
        f"W = {{}}\n{BY_TABLE}def remember(key):\n    W[key] = 3\nrows = list(map(remember, 'a'))\n{TRAIN}",
        f"SCALE = 3\n{LENGTH}reward = len('x')\n{TRAIN}",
        f"reward_weights = [3]\nSCALE = reward_weights[0]\n{LENGTH}args = GRPOConfig()\n{TRAIN}",
        f"import torch\nSCALE = 3\n{LENGTH}m = torch.load('m')\nm.config.sizes = [SCALE]\nm.eval()\n{TRAIN}",
        f"import torch\nW = {{'a': 3}}\n{BY_TABLE}def load(c):\n    return torch.load(c)\n"
        f"m = load(W)\nm.eval()\n{TRAIN}",
        f"import torch\nSCALE: int = 3\nmodel: torch.nn.Module = torch.load('m')\n{LENGTH}{TRAIN}",
        "import os, random, torch\ndef seed():\n    random.seed(1)\n    torch.manual_seed(1)\nseed()\n"
        "os.environ['A'] = torch.__version__\ndef three():\n    os.environ['B'] = '3'\nthree()\n"
        + LENGTH.replace("SCALE", "random.choice([int(os.getenv('B', '0'))])")
        + TRAIN,
        f"import torch\nSCALE = 3\n{LENGTH}a: dict = {{'bf16': torch.cuda}}\nb = {{**a}}\nGRPOConfig(**b)\n{TRAIN}",
        f"SCALE = 1\n{LENGTH}c = GRPOConfig(reward_weights=[3])\nlog({{'reward_weights': c.reward_weights}})\n"
        f"class Mine(GRPOTrainer):\n    def __init__(self, reward_funcs):\n"
        f"        super().__init__(reward_funcs=reward_funcs)\n{TRAIN}",
        "from train import length",
        "import train\ndef reward(completions):\n    return train.length(completions)",
        "from utils import length, embed\nreward = length",
    ],
)
def test_only_what_a_reward_needs_has_to_work(folder, source):
    folder.write({"train.py": f"import trl\nSCALE = 3\n{LENGTH}raise SystemExit\n{TRAIN}"})
    folder.write({"utils.py": f"import torch\nSCALE = 3\n{LENGTH}embed = torch.nn.Embedding(1, 1)"})
    folder.write({"extra.py": "import unheard_of"})
    folder.write({"table.py": "W = {}", "fills_table.py": "from table import W\nW['a'] = 3"})
    functions = "def configure(scale):\n    global SCALE\n    SCALE = scale\ndef download():\n    1 / 0"
    folder.write({"scaled.py": f"SCALE = 1\n{LENGTH}{functions}"})
    assert folder.values(source, ["ab"]) == [6]


def test_what_libraries_change_is_as_in_cpython(folder):
    folder.write({".venv/pyvenv.cfg": "", f"{PACKAGES}/lib.py": "def enrol(table):\n    table['a'] = 7"})
    source = """
        import bisect, heapq, lib, operator, random, types
        WORDS, HEAP, TABLE, config = list(range(9)), [3, 1, 2], {}, types.SimpleNamespace()
        random.seed(1)
        unused = random.random()
        random.shuffle(WORDS)
        heapq.heapify(HEAP)
        bisect.insort(HEAP, 0)
        setattr(config, "scale", 5)
        operator.setitem(TABLE, "b", 6)
        lib.enrol(TABLE)
        def length(completions):
            return [int("".join(map(str, [*WORDS[:4], *HEAP, config.scale, *TABLE.values()])))]
    """
    folder.write({"plain.py": textwrap.dedent(source) + "print(length([])[0])"})
    expected = int(run(sys.executable, "plain.py", cwd=folder.path, env={"PYTHONPATH": PACKAGES}).stdout)
    assert folder.values(textwrap.dedent(source) + TRAIN) == [expected]


def test_a_library_that_may_train_is_an_obstacle_and_never_runs(folder):
    source = f"import lib\nW = {{'a': 3}}\n{BY_TABLE}lib.fit(W)\n{TRAIN}"
    folder.write({"site/lib.py": "import os\ndef fit(table):\n    os.mkdir('ran')"})
    error = folder.refusal(source, settings=["sandbox=false"], env={**os.environ, "PYTHONPATH": "site"})
    assert "reward.py, line 5, may change `W`" in error and not (folder.path / "ran").exists()


def test_nothing_is_saved_or_uploaded_outside_the_sandbox(folder):
    source = f"""
        import os, shutil
        class Tokenizer:
            scale = 3
            def save_pretrained(self): os.mkdir("ran")
            def finish(self): os.mkdir("ran")
        tokenizer = Tokenizer()
        def set_up():
            os.environ["PROJECT"] = "mine"
            os.mkdir("ran")
        set_up()
        os.mkdir("ran")
        tokenizer.save_pretrained()
        def length(completions):
            return [tokenizer.scale * len(os.fspath(each)) for each in completions]
        def main():
            {TRAIN}
        if __name__ == "__main__":
            main()
            tokenizer.finish()
    """
    assert folder.values(source, ["ab"], ["sandbox=false"]) == [6]
    assert not (folder.path / "ran").exists()


def test_a_folder_that_a_reward_writes_to_is_made_outside_the_sandbox(folder):
    source = "import os\nos.makedirs('samples')\n" + LENGTH.replace("SCALE", "open('samples/a', 'a+').write('abc')")
    for sandbox in ("true", "false"):
        assert folder.values(source + TRAIN, ["ab"], [f"sandbox={sandbox}"]) == [6]
        assert (folder.path / "samples").exists() == (sandbox == "false")


def test_what_is_left_to_the_command_line_is_told_and_can_be_chosen(folder):
    source = """
        import argparse
        def one(completions): return [1]
        def ten(completions): return [10]
        def main():
            parser = argparse.ArgumentParser()
            parser.add_argument("--both", default=True)
            functions = [one, ten] if parser.parse_args().both else [one]
            GRPOTrainer(reward_funcs=functions, args=from_file()).train()
    """
    result = folder.run(source)
    assert json.loads(result.stdout)["reward"] == 11
    assert "get the defaults" in result.stderr and "the weight 1" in result.stderr
    result = folder.run(textwrap.dedent(source) + "reward_funcs = [ten]\nreward_weights = [2]")
    assert (json.loads(result.stdout)["reward"], result.stderr) == (20, "")


def test_all_obstacles_are_reported_at_once(folder):
    folder.write({"utils.py": "import scipy\ndef mean(values):\n    return scipy.mean(values)"})
    source = """
        import numpy as np
        import torch
        import unheard_of
        import utils
        from transformers import AutoTokenizer
        LIMIT = int("many")
        tokenizer = AutoTokenizer.from_pretrained("gpt2")
        def first(completions, **columns):
            import pandas
            return np.array([len(tokenizer(each)) for each in completions]) / LIMIT
        def second(completions, **columns):
            return utils.mean(unheard_of.grade(completions))
        GRPOTrainer(torch.load("model"), reward_funcs=[first, second]).train()
    """
    error = folder.refusal(source)
    native = [f"`{name}` needs native code" for name in ("numpy", "transformers", "pandas", "scipy")]
    for text in [
        "6 things",
        *native,
        "`unheard_of` is not installed",
        "'many'",
        "`sandbox = false`",
        "`tokenizer` (line 8)",
    ]:
        assert text in error, error
    assert "`torch`" not in error


@pytest.mark.parametrize(
    "source, expected",
    [
        (f"import numpy\nW = {{'a': 1}}\nW['a'] = numpy.pi\nSCALE = W['a']\n{LENGTH}", "`numpy` needs native code"),
        (
            f"import datasets\nSCALE = []\nfor r in datasets.load():\n    SCALE.append(r)\n{LENGTH}{TRAIN}",
            "`datasets`",
        ),
        (f"{LENGTH}def main(length):\n    {TRAIN}", "`length`, an argument of `main`"),
        (f"{LENGTH}{TRAIN}GRPOTrainer(reward_funcs=[other])", "trainers with different rewards"),
        (f"import numpy\nW = {{}}\n{BY_TABLE}for each in [W]:\n    each['a'] = numpy.pi", "`numpy` needs native"),
        (f"{LENGTH}class Mine(GRPOConfig):\n    reward_weights = [2]\n{TRAIN}", "in the class `Mine`"),
        (f"W = {{}}\n{BY_TABLE}def main():\n    {TRAIN}def run():\n    W['a'] = 3\n    main()\nrun()", "on the way"),
        (f"import unheard_of\nW = {{}}\n{BY_TABLE}unheard_of.fill(W)\n{TRAIN}", "what line 5 may change"),
        (f"SCALE = 3\n{LENGTH}1 / 0", "ZeroDivisionError"),
    ],
)
def test_what_a_reward_needs_is_never_left_out_in_silence(folder, source, expected):
    assert expected in folder.refusal(source)
