"""Which statements of a script count as changing what its reward uses. Nothing here is run."""

import ast

import pytest

from _rollout_guest.neighbours import Neighbours
from _rollout_guest.statements import Obstacle
from _rollout_guest.training_script import without_training

START = """
import bisect, functools, heapq, io, json, lib, logging, operator, random, re, shutil, textwrap, torch, utils, wandb
import numpy as np
from datasets import Dataset, load_dataset
from lib import configure, Stemmer
from transformers import AutoModel, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer, setup_chat_format
from utils import build, load_tokenizer, mix
W = ["a", "b"]
PROMPT = textwrap.dedent("Think").strip()
PATTERN = re.compile("a")
STEMMER = Stemmer()
BUFFER = io.StringIO()
tokenizer = AutoTokenizer.from_pretrained("m")
model = AutoModel.from_pretrained("m")
data = load_dataset("d")
def helper(text):
    return STEMMER.stem(lib.match(text, W))
def length(completions):
    return [helper(each) in (W, PROMPT, PATTERN, tokenizer, BUFFER) for each in completions]
"""
UTILS = b"""
import datasets, random, transformers
def mix(words, others=()):
    random.shuffle(words)
def build(tags):
    return datasets.load_dataset("d").map(lambda row: {"tags": sorted(tags)})
def load_tokenizer():
    return transformers.AutoTokenizer.from_pretrained("m")
"""


def needed(lines, arguments=""):
    source = f"{START}{lines}\nGRPOTrainer(reward_funcs=[length], {arguments}).train()"
    script = without_training(ast.parse(source), "train.py", Neighbours({"utils": UTILS}.get))
    return script.statements.needed_for(script.names)


def fate(lines):
    """Of the last of these lines."""
    found = [each for each in needed(lines) if each.node.lineno == len(f"{START}{lines}".splitlines())]
    return "left out" if not found else "obstacle" if isinstance(found[0], Obstacle) else "runs"


@pytest.mark.parametrize(
    "lines",
    [
        "random.shuffle(W)",
        "np.random.shuffle(W)",
        "random.Random(0).shuffle(W)",
        "from random import shuffle as stir\nstir(W)",
        "stir = random.shuffle\nstir(W)",
        "heapq.heappushpop(W, 'c')",
        "bisect.insort_left(W, 'c')",
        "operator.setitem(W, 0, 'c')",
        "operator.iadd(W, ['c'])",
        "list.sort(W)",
        "put = W.append\nput('c')",
        "lib.register(W)",
        "count = lib.fill(table=W)",
        "lib.fill({'words': [W]})",
        "lib.fill(tokenizer)",
        "lib.Filler().update(W)",
        "view = lib.wrap(W)\nview.turn()",
        "list(map(random.shuffle, [W]))",
        "list(map(lambda words: words.sort(), [W]))",
        "stir = functools.partial(lib.fill, W)\nstir()",
        "stir = lambda: lib.fill(W)\nstir()",
        "def fill(first, second):\n    lib.fill(second)\nfill(1, W)",
        "def apply(function, value):\n    function(value)\napply(random.shuffle, W)",
        "data = data.map(lambda row: lib.register(W, row))",
        "mix(W)",
        "utils.mix(W)",
        "configure(3)",
        "count = STEMMER.load('rules')",
        "print('a', file=BUFFER)",
        "_, _ = setup_chat_format(model, tokenizer)",
        "exec('W = []')",
        "globals().update(W=[])",
    ],
)
def test_a_change_inside_a_library_runs(lines):
    assert fate(lines) == "runs"


@pytest.mark.parametrize(
    "lines",
    [
        "lib.fit(W)",
        "lib.upload(W)",
        "lib.evaluate(model, W)",
        "lib.evaluate(model, tokenizer)",
        "def warm_up():\n    lib.fill(W)\n    torch.ones(1).backward()\nwarm_up()",
    ],
)
def test_one_that_may_train_or_load_a_model_is_an_obstacle(lines):
    assert fate(lines) == "obstacle"


@pytest.mark.parametrize(
    "lines",
    [
        "print(W, len(W), json.dumps(W), ', '.join(W), random.choice(W))",
        "logging.getLogger().info('%s', W)",
        "wandb.init(config={'words': W})",
        "shutil.rmtree(W[0])",
        "data = Dataset.from_list([{'prompt': PROMPT, 'words': W}]).shuffle(seed=W)",
        "data = data.map(helper).filter(lambda row: helper(row['text']) in W)",
        "def chat(row, words):\n    return {'a': ' '.join(words)}\ndata = data.map(chat, fn_kwargs={'words': W})",
        "def prepare(rows, words):\n    def chat(row):\n        row['a'] = helper(words[0])\n        return row\n"
        "    return rows.map(chat)\ndata = prepare(data, W)",
        "def read(path, words):\n    return Dataset.from_list(lib.read(path) + words)\ndata = read('a', W)",
        "ids = tokenizer(W), tokenizer.apply_chat_template(W), model.generate(W)",
        "other = load_tokenizer()\nids = other(W)",
        "settings = GRPOConfig(stop=W, tokenizer=tokenizer)",
        "data = build(W)",
        "mix([], others=W)",
        "ids = lib.encode(model, PROMPT, PATTERN, helper, torch.bfloat16)",
        "rows = []\nrows.extend(W)",
    ],
)
def test_what_only_reads_is_left_out(lines):
    assert fate(lines) == "left out"


def test_a_draw_brings_those_since_the_seed():
    lines = "random.random()\nrandom.seed(1)\nrandom.randint(1, 2)\nrandom.shuffle(W)\nrandom.gauss()"
    calls = [ast.unparse(each.node) for each in needed(lines) if isinstance(each.node, ast.Expr)]
    assert calls == lines.splitlines()[1:4]


def test_a_change_in_the_trainers_own_arguments_runs():
    assert any("mix(W)" in ast.unparse(each.node) for each in needed("", "train_dataset=mix(W)"))


def test_a_change_on_the_way_to_an_earlier_trainer_is_an_obstacle():
    texts = [ast.dump(each.node) for each in needed("def sft():\n    mix(W)\n    SFTTrainer().train()\nsft()")]
    assert any("`W`, which line 24 may change" in text for text in texts) and "SFTTrainer" not in "".join(texts)
