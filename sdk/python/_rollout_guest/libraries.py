"""What is known of libraries without running them. Of any other, a call may change all that it is given."""

import re


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# What depends on one of these may load a model, or train it.
TRAINING = _words(
    """accelerate axolotl bitsandbytes deepspeed flax jax keras lightning openrlhf peft pytorch_lightning ray sglang
    tensorflow torch torchtune transformers trl unsloth verl vllm"""
)
# Their functions and their objects' methods leave their arguments alone, but for the two lists below.
READING = TRAINING | _words(
    """abc argparse ast base64 builtins collections copy csv dataclasses datetime decimal difflib enum fractions glob
    gzip hashlib inspect itertools json logging math os pathlib pickle pprint random re shlex shutil statistics string
    subprocess sys tempfile textwrap time tomllib traceback typing unicodedata urllib uuid warnings

    comet_ml datasets httpx huggingface_hub latex2sympy2_extended loguru math_verify matplotlib mlflow numpy pandas
    requests rich rollout_plugin swanlab sympy tensorboardX tokenizers tqdm trackio wandb yaml"""
)
CHANGES_FIRST_ARGUMENT = re.compile(
    r"shuffle|heap(ify|pop|push|pushpop|replace)(_max)?|insort(_left|_right)?|(set|del)(attr|item)|a?next"
    r"|__(set|del)(attr|item)__|copyto|fill_diagonal|place|put(mask|_along_axis)|[a-z]\w*[a-z]_"
)
CHANGES_ALL_ARGUMENTS = _words("add_new_tokens clone_chat_template get_chat_template load_model setup_chat_format")
OUTPUT_KEYWORDS = _words("namespace out")
# Whoever's they are, these only read.
READS = re.compile(
    "critical|debug|error|exception|info|log|p?print|warn(ing)?|apply_chat_template|from_pretrained|to_[a-z]+"
    "|(attr|item)getter|bisect(_left|_right)?|n(larg|small)est|(lru_)?cache|wraps|StringIO|BytesIO"
)
# These call their first argument with the others.
APPLYING = _words("filter map partial reduce starmap submit")
# These give back their arguments' own parts, or their object's.
PASSING_ON = _words(
    """ChainMap asarray chain choice choices copy cursor dict enumerate get getattr items iter list next partial pop
    reversed sample setdefault sorted tqdm tuple values vars zip"""
)
# To read from what these make is to change it.
STREAMS = _words("BytesIO Random RandomState StringIO count cycle default_rng iter")
# The methods of strings and containers. None changes an argument.
PLAIN_METHODS = frozenset(name for kind in (dict, list, set, str) for name in dir(kind))
# These make what cannot be changed.
IMMUTABLE = re.compile(
    r"builtins\.(abs|bool|bytes|float|frozenset|int|len|range|repr|round|str)|re\.(compile|escape|sub)|json\.dumps"
    r"|os\.(getenv|environ\.get|path\.\w+)|(math|textwrap)\.[a-v]\w+|pathlib\.Path|decimal\.Decimal|fractions\.Fraction"
)

# How the names begin of the methods that change their object, or their module.
CHANGING = re.compile("add|append|clear|discard|extend|insert|pop|register|remove|reverse|set|sort|update")
# And of those that are called for their effect on something else.
OUTWARD = re.compile(
    "addHandler|critical|debug|dump|error|exception|info|log|mkdir|print|push|rmdir|save|setLevel|to_|touch|train|unlink"
    "|upload|warn|write"
)
# What is named so is never run on the chance that it changes an argument.
RISKY = re.compile(r"train|fine_?tune|(\b|_)(delete|fit|launch|learn|publish|push_to|rmtree|save|upload)(\b|_)", re.I)
# The modules with a generator of their own, and the helpers that seed them all.
GENERATORS = ("random", "numpy.random")
SEEDS_ALL = _words("seed_everything set_seed")
