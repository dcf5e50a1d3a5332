"""Rewrites a training script as a module that names its rewards and has no way to train."""

import ast
from collections.abc import Iterator, Sequence

from . import BuildError
from .statements import Function, Import, last_name

_CHOICES = ("plugin", "reward")


def is_training_script(tree: ast.Module) -> bool:
    return any(map(_trains, ast.walk(tree)))


def without_training(tree: ast.Module) -> tuple[list[ast.stmt], list[str]]:
    """The statements that lead up to the trainer, as if at the top level, and the names that hold its rewards.

    There are no names if the script gives its trainer no `reward_funcs`, or makes a choice of its own.
    """
    body = _without_main_guard(tree.body)
    assigned = {ast.unparse(each) for node in tree.body for each in _targets(node)}
    trainers = {ast.unparse(value): (node, value) for node in ast.walk(tree) if (value := _reward_funcs(node))}
    is_in_function = all(isinstance(node, Function | ast.ClassDef) for node in body if _holds_trainer(node))
    if not trainers or assigned.intersection(_CHOICES) or ("reward_funcs" in assigned and is_in_function):
        statements, names = [node for node in body if not _holds_trainer(node)], []
    elif len(trainers) > 1 and "reward_funcs" not in assigned:
        raise BuildError(
            f"the script has trainers with different rewards: {' and '.join(trainers)}. "
            "Choose with `reward_funcs = [...]` at its top level"
        )
    else:
        call, functions = next(iter(trainers.values()))
        statements = [node for node in _leading_to(call, body) if not _holds_trainer(node)]
        if len(trainers) == 1:
            statements.append(_assignment("reward_funcs", functions))
        names = ["reward_funcs", "reward_weights", "demonstrate"]
    if "reward_weights" not in assigned:
        weights = {ast.unparse(value): value for value in _reward_weights(tree)}
        if len(weights) > 1:
            raise BuildError(
                f"the script has different weights: {' and '.join(weights)}. "
                "Choose with `reward_weights = [...]` at its top level"
            )
        statements += [_assignment("reward_weights", value) for value in weights.values()]
    return statements, names


def _targets(node: ast.stmt) -> list[ast.expr]:
    return node.targets if isinstance(node, ast.Assign) else [node.target] if isinstance(node, ast.AnnAssign) else []


def _trains(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call):
        return False
    if isinstance(node.func, ast.Attribute) and node.func.attr == "train":
        return "trainer" in last_name(node.func.value).lower()
    return last_name(node.func).endswith("Trainer") or _reward_funcs(node) is not None


def _holds_trainer(statement: ast.stmt) -> bool:
    return any(map(_trains, ast.walk(statement)))


def _reward_funcs(node: ast.AST) -> ast.expr | None:
    if not isinstance(node, ast.Call):
        return None
    if last_name(node.func) in ("GRPOTrainer", "RLOOTrainer") and len(node.args) > 1:
        return node.args[1]
    return next((each.value for each in node.keywords if each.arg == "reward_funcs"), None)


def _reward_weights(tree: ast.Module) -> Iterator[ast.expr]:
    for node in ast.walk(tree):
        match node:
            case ast.keyword("reward_weights", value) | ast.Assign([ast.Attribute(attr="reward_weights")], value):
                yield value


def _without_main_guard(body: Sequence[ast.stmt]) -> list[ast.stmt]:
    statements = []
    for node in body:
        is_guard = isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"
        statements += node.body if isinstance(node, ast.If) and is_guard else [node]
    return statements


def _leading_to(call: ast.AST, body: Sequence[ast.stmt]) -> list[ast.stmt]:
    index, holder = next((index, node) for index, node in enumerate(body) if call in ast.walk(node))
    is_definition = isinstance(holder, Function | ast.ClassDef)
    after = [node for node in body[index + 1 :] if is_definition or isinstance(node, Function | ast.ClassDef | Import)]
    statements = [*body[:index], *after]
    if isinstance(holder, Function):
        statements += [_unknown_argument(each, holder.name) for each in ast.walk(holder.args) if type(each) is ast.arg]
    for block in (getattr(holder, part, None) for part in ("body", "orelse", "finalbody")):
        if isinstance(block, list) and any(call in ast.walk(node) for node in block):
            statements += [_AtTopLevel().visit(node) for node in _leading_to(call, block)]
    return statements


class _AtTopLevel(ast.NodeTransformer):
    """Makes a statement from inside a function or a loop fit to compile outside it."""

    def visit_Return(self, node: ast.stmt) -> ast.stmt:
        return ast.copy_location(ast.Pass(), node)

    def visit_FunctionDef(self, node: Function) -> ast.stmt:
        for index, statement in enumerate(node.body):
            if isinstance(statement, ast.Nonlocal):
                node.body[index] = ast.copy_location(ast.Global(statement.names), statement)
        return node

    def visit_For(self, node: ast.stmt) -> ast.stmt:
        return self.visit_Return(node) if any(isinstance(each, ast.Return) for each in ast.walk(node)) else node

    visit_Break = visit_Continue = visit_Return
    visit_AsyncFunctionDef = visit_FunctionDef
    visit_While = visit_For


def _assignment(name: str, value: ast.expr) -> ast.stmt:
    return ast.fix_missing_locations(ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], value), value))


def _unknown_argument(argument: ast.arg, function: str) -> ast.stmt:
    """A statement that binds the argument's name, and fails if a reward needs it."""
    message = (
        f"the rewards depend on `{argument.arg}`, an argument of `{function}`, which the engine never calls. "
        "Define them at the top level, and list them there as `reward_funcs = [...]`"
    )
    statement = ast.parse(f"if __name__:\n raise ValueError({message!r})\nelse:\n {argument.arg} = None").body[0]
    for node in ast.walk(statement):
        ast.copy_location(node, argument)
    return statement
