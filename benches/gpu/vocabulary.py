"""A vocabulary of any size, with a word for each id."""

import itertools
import random
import string

EOS = "<end>"
# No other token holds this letter, so a reward for it has one best token, and every seed finds it.
RARE_LETTER = "z"
# The words in the prompts of `engine bench`, and then those of trl_step.py. A missing one is an error when it is met.
BENCHMARK_WORDS = (
    "the of and to in is that for it as with was on be by at this from or an "
    "a all but can he if not one she so they we you"
)


def words(count: int) -> list[str]:
    letters = string.ascii_lowercase.replace(RARE_LETTER, "")
    spelt = ("".join(word) for length in itertools.count(1) for word in itertools.product(letters, repeat=length))
    needed = [*BENCHMARK_WORDS.split(), RARE_LETTER]
    others = itertools.islice((word for word in spelt if word not in needed), count - 1 - len(needed))
    return [EOS, *others, *needed]


def prompts(count: int, shortest: int, longest: int) -> list[str]:
    draws = random.Random(0)
    return [" ".join(draws.choices(BENCHMARK_WORDS.split(), k=draws.randint(shortest, longest))) for _ in range(count)]
