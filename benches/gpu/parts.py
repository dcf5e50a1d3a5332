"""The parts, in the order in which they run: the checks first, and the slowest timings last."""

import argparse
import importlib
from dataclasses import dataclass

from gpu import kernels, sanitizer
from gpu.session import Session


@dataclass(frozen=True)
class Part:
    name: str
    # As "module.function".
    code: str
    variant: str | None = None

    @property
    def full_name(self) -> str:
        return f"{self.name}-{self.variant}" if self.variant else self.name

    def run(self, session: Session) -> None:
        module, function = self.code.split(".")
        # Imported only now: doctor needs no PyTorch, and a missing package fails only the parts that use it.
        getattr(importlib.import_module(f"gpu.{module}"), function)(session, *filter(None, [self.variant]))


def all_parts(options: argparse.Namespace) -> list[Part]:
    return [
        Part("doctor", "doctor.run"),
        *(Part("parity", "parity.run", shape) for shape in options.parity_shapes),
        Part("learn", "learn.run"),
        Part("lora", "speed.lora"),
        Part("4bit", "speed.four_bit"),
        Part("qwen3.5", "speed.qwen3_5"),
        *(Part("kernels", "kernels.run", weights) for weights in kernels.WEIGHTS),
        Part("memory", "memory.run"),
        Part("encoder", "encoder.run"),
        Part("environment", "environment.run"),
        Part("full", "speed.full"),
        Part("batch", "speed.many_sequences"),
        Part("tail", "tail.run"),
        *(Part("sanitizer", "sanitizer.run", tool) for tool in sanitizer.TOOLS),
        Part("speed", "speed.short_workloads"),
        *(Part("trl", "versus_trl.with_transformers", shape) for shape in options.shapes),
        *(Part("vllm", "versus_trl.with_vllm", shape) for shape in options.shapes),
    ]


def chosen_parts(options: argparse.Namespace) -> list[Part]:
    """In the order of their names. A name without its variant stands for all of them."""
    parts, chosen = all_parts(options), []
    for name in options.parts:
        if not (found := [part for part in parts if name in (part.name, part.full_name)]):
            raise ValueError(f"there is no part '{name}': choose from {', '.join(part.full_name for part in parts)}")
        chosen += found
    return list(dict.fromkeys(chosen or parts))
