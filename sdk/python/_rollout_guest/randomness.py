"""Reseeds `random` for each call. The snapshot would otherwise give every instance the same numbers."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_unseeded: list[random.Random] = []


@contextmanager
def tracking_generators() -> Iterator[None]:
    """Notes each `random.Random()` that is made without a seed, so that it follows the rollout's seed too."""
    original = random.Random.seed

    def seed(self: random.Random, a: Any = None, version: int = 2) -> None:
        if a is None:
            _unseeded.append(self)
        original(self, len(_unseeded) if a is None else a, version)

    random.seed(0)
    random.Random.seed = seed  # type: ignore[method-assign]
    try:
        yield
    finally:
        random.Random.seed = original  # type: ignore[method-assign]


def reseed(seed: int) -> None:
    random.seed(seed)
    if numpy := sys.modules.get("numpy.random"):
        numpy.seed(seed % 2**32)
    for position, generator in enumerate(_unseeded, 1):
        generator.seed(position << 64 | seed)
