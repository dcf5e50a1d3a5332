"""Finds where a training script sets `reward_weights`, which reach the trainer inside its settings."""

import ast
import re
from collections.abc import Iterator, Sequence

from . import BuildError
from .syntax import assignment, last_name, parsed

CHOOSE_WEIGHTS = "Set both `reward_funcs = [...]` and `reward_weights = [...]` at the script's top level"
_READS_BACK = re.compile(r"^reward_weights = .*(\.reward_weights|\[.reward_weights.\])$")
_CONFIGS = ("GRPOConfig", "RLOOConfig")


def weights_in(body: Sequence[ast.stmt], trainer: ast.AST) -> list[ast.stmt]:
    """Assignments of `reward_weights`, each under the conditions that the script sets them under."""
    spelt_out: set[str] = set()
    nodes = [node for each in body for node in ast.walk(each) if isinstance(node, ast.Assign | ast.AnnAssign)]
    for node in sorted(nodes, key=lambda node: node.lineno):
        if node.value and _is_spelt_out(node.value, spelt_out):
            spelt_out.add(ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target))

    def find(node: ast.AST) -> Iterator[ast.stmt]:
        match node:
            case (
                ast.keyword("reward_weights", value)
                | ast.Assign([ast.Attribute(attr="reward_weights")], value)
                | ast.Call(ast.Name("setattr"), [_, ast.Constant("reward_weights"), value])
                | ast.Assign([ast.Subscript(slice=ast.Constant("reward_weights"))], value)
            ):
                yield assignment("reward_weights", value)
                return
            case ast.Dict(keys, values):
                pairs = zip(keys, values, strict=True)
                yield from (assignment("reward_weights", it) for key, it in pairs if _is_the_key(key))
            case ast.Call(function, _, keywords) if last_name(function) in _CONFIGS:
                for value in (each.value for each in keywords if each.arg is None):
                    if not _is_spelt_out(value, spelt_out):
                        # As from a YAML file.
                        table = f"({ast.unparse(value)})"
                        yield parsed(
                            f"if 'reward_weights' in {table}: reward_weights = {table}['reward_weights']", node
                        )
            case ast.If(test, body, orelse) if trainer not in ast.walk(node):
                then, otherwise = ([it for each in block for it in find(each)] for block in (body, orelse))
                if then or otherwise:
                    yield ast.copy_location(ast.If(test, then or [parsed("pass", node)], otherwise), node)
                return
        for child in ast.iter_child_nodes(node):
            yield from find(child)

    found = [each for statement in body for each in find(statement)]
    # Beside the weights themselves, `args.reward_weights` only reads them back, as for a tracker.
    return [each for each in found if not _READS_BACK.search(ast.unparse(each))] or found


def check_weights(found: list[ast.stmt], body: Sequence[ast.stmt]) -> list[ast.stmt]:
    always = dict.fromkeys(ast.unparse(each.value) for each in found if isinstance(each, ast.Assign))
    if len(always) > 1:
        raise BuildError(f"the script has different weights: {' and '.join(always)}. {CHOOSE_WEIGHTS}")
    for node in body:
        if isinstance(node, ast.ClassDef) and not found and "reward_weights" in ast.unparse(node):
            raise BuildError(f"the weights are set in the class `{node.name}`. {CHOOSE_WEIGHTS}")
    return found


def is_configured_elsewhere(tree: ast.Module) -> bool:
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    has_settings = any({"args", "reward_funcs"} <= {each.arg for each in call.keywords} for call in calls)
    return has_settings and not any(last_name(call.func) in _CONFIGS for call in calls)


def _is_the_key(key: ast.expr | None) -> bool:
    return isinstance(key, ast.Constant) and key.value == "reward_weights"


def _is_spelt_out(table: ast.expr, names: set[str]) -> bool:
    """Whether all its keys are in the script's text. `names` are tables whose keys are."""
    match table:
        case ast.Call(ast.Name("dict"), arguments, keywords):
            included = [*arguments, *(each.value for each in keywords if each.arg is None)]
        case ast.Dict(keys, values):
            included = [value for key, value in zip(keys, values, strict=True) if key is None]
        case _:
            return ast.unparse(table) in names
    return all(_is_spelt_out(each, names) for each in included)
