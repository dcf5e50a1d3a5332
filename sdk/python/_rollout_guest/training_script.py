"""Rewrites a training script as a module that names its rewards and has no way to train."""

import ast
import re
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

from . import BuildError
from .changes import Changes
from .neighbours import Neighbours
from .statements import Statements
from .syntax import (
    Definition,
    Function,
    Import,
    assignment,
    imported_package,
    is_main_guard,
    last_name,
    names_in,
    parsed,
)
from .weights import CHOOSE_WEIGHTS, check_weights, is_configured_elsewhere, weights_in

_TRAINING_PACKAGES = {"transformers", "trl", "unsloth"}
_REWARD_NAMES = ["reward_funcs", "reward_weights", "demonstrate"]
_COMMAND_LINE = re.compile(r"\.parse_(known_)?args\w*\(|\bsys\.argv\b")
# Ends the name of a function's variable that has the name of one of the module's.
_LOCAL = "__local"
_ARGUMENT = "__argument_of_trainer"


class _Unknown(ast.If):
    """Binds a name whose value only running the script would give, and fails if a reward needs it."""


def is_training_script(tree: ast.Module) -> bool:
    nodes = list(ast.walk(tree))
    has_library = any(isinstance(node, Import) and imported_package(node) in _TRAINING_PACKAGES for node in nodes)
    return any(map(_reward_funcs, nodes)) or (has_library and any(map(_trains, nodes)))


@dataclass
class Rewritten:
    statements: Statements
    """Those that lead up to the trainer, as if at the top level."""
    names: list[str]
    """Those that hold its rewards. None if it gives its trainer no `reward_funcs`, or chooses a plugin of its own."""
    lacks_weights: bool = False
    """Whether the trainer's settings are made somewhere else, and nothing here says what their weights are."""
    reads_arguments: bool = False


def without_training(tree: ast.Module, file: str, neighbours: Neighbours) -> Rewritten:
    def before_training(body: Sequence[ast.stmt]) -> Statements:
        return Statements(_before_training(body, neighbours), file, neighbours, is_script=True)

    assigned = {ast.unparse(each) for node in tree.body for each in _targets(node)}
    body = _without_main_guard(tree.body)
    if not any(map(_reward_funcs, ast.walk(tree))) or _chooses_plugin(tree):
        return Rewritten(before_training(body), [])
    body = deepcopy(body)
    calls = [node for each in body for node in ast.walk(each) if isinstance(node, ast.Call) and _reward_funcs(node)]
    choices = dict.fromkeys(ast.unparse(_reward_funcs(call) or call) for call in calls)
    leading = _as_given_to_trainer(calls[0], body, file, neighbours) if calls else []
    # After that, since it renames variables.
    weights = weights_in(body, calls[0] if calls else tree)
    lacks_weights = not weights and "reward_weights" not in assigned and is_configured_elsewhere(tree)
    try:
        if len(choices) > 1:
            raise BuildError(
                f"the script has trainers with different rewards: {' and '.join(choices)}. "
                "Choose with `reward_funcs = [...]` at its top level"
            )
        statements = Statements([*leading, *check_weights(weights, body)], file, neighbours, is_script=True)
        needed = [each.node for each in statements.needed_for(_REWARD_NAMES)]
        reads_arguments = any(_COMMAND_LINE.search(ast.unparse(node)) for node in needed)
        if "reward_funcs" not in assigned or not (reads_arguments or any(type(node) is _Unknown for node in needed)):
            # Weights that the script puts to its own use are not the trainer's.
            reads = (node for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load))
            is_own = not weights and any(node.id == "reward_weights" for node in reads)
            names = [name for name in _REWARD_NAMES if not (is_own and name == "reward_weights")]
            return Rewritten(statements, names, lacks_weights, reads_arguments)
    except BuildError:
        if "reward_funcs" not in assigned:
            raise
    # The author's way to choose, where the script leaves it open.
    if weights and "reward_weights" not in assigned:
        raise BuildError(f"`reward_funcs` chooses the rewards, but the script also has weights. {CHOOSE_WEIGHTS}")
    return Rewritten(before_training(tree.body), _REWARD_NAMES, lacks_weights)


def _chooses_plugin(tree: ast.Module) -> bool:
    """As `reward = accuracy` does. Any other `reward` is a variable of the script's, or one of its trainer's list."""
    defined = {node.name for node in tree.body if isinstance(node, Definition)}
    given = {name for node in ast.walk(tree) if (functions := _reward_funcs(node)) for name in names_in(functions)}
    for node in tree.body:
        match node:
            case ast.Assign([ast.Name("plugin" | "reward" as name)], ast.Name(value)):
                return value in defined and name not in given
    return False


def _as_given_to_trainer(call: ast.Call, body: list[ast.stmt], file: str, neighbours: Neighbours) -> list[ast.stmt]:
    statements = _leading_to(call, body, file, neighbours)
    functions = _reward_funcs(call) or call
    # As `train_dataset=load()` may fill a table of answers.
    others = [each for each in [*call.args, *(it.value for it in call.keywords)] if each is not functions]
    others = [each for each in others if isinstance(each, ast.Call) and not any(map(_trains, ast.walk(each)))]
    return [*statements, *(assignment(_ARGUMENT, each) for each in others), assignment("reward_funcs", functions)]


def _targets(node: ast.stmt) -> list[ast.expr]:
    return node.targets if isinstance(node, ast.Assign) else [node.target] if isinstance(node, ast.AnnAssign) else []


def _trains(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call):
        return False
    if isinstance(node.func, ast.Attribute) and node.func.attr == "train":
        return "trainer" in last_name(node.func.value).lower()
    return last_name(node.func).endswith("Trainer") or _reward_funcs(node) is not None


def _reward_funcs(node: ast.AST) -> ast.expr | None:
    # A trainer's subclass only passes them on.
    if not isinstance(node, ast.Call) or last_name(node.func) == "__init__":
        return None
    if last_name(node.func) in ("GRPOTrainer", "RLOOTrainer") and len(node.args) > 1:
        return node.args[1]
    return next((each.value for each in node.keywords if each.arg == "reward_funcs"), None)


def _without_main_guard(body: Sequence[ast.stmt]) -> list[ast.stmt]:
    statements = []
    for node in body:
        statements += node.body if isinstance(node, ast.If) and is_main_guard(node) else [node]
    return statements


def _before_training(
    body: Sequence[ast.stmt], neighbours: Neighbours, trainer: ast.AST | None = None
) -> list[ast.stmt]:
    """Without what trains, or can. Once `trainer`, or else any, has been reached, only definitions are left."""
    training: set[ast.stmt] = {node for node in body if any(map(_trains, ast.walk(node)))}
    ending = {node for node in training if trainer is None or trainer in ast.walk(node)}
    for found in (training, ending):
        while callers := _callers(found, body) - found:
            found |= callers
    end = next((index for index, node in enumerate(body) if node in ending and not isinstance(node, Definition)), None)
    later = [] if end is None else body[end:]
    after = [node for node in later if isinstance(node, Definition | Import) or (not trainer and _is_choice(node))]
    # On its way to the trainer, or to an earlier one, it may set what a reward reads.
    earlier = [node for node in body[:end] if node in training and not isinstance(node, Definition)]
    last = [node for node in later[:1] if not any(map(_trains, ast.walk(node)))]

    def unknowns(node: ast.stmt) -> list[ast.stmt]:
        # The function that holds the trainer runs in its own right.
        around = body if node in earlier else [each for each in body if not any(map(_trains, ast.walk(each)))]
        changed = {each.name for each in Changes(around, neighbours).made_by(node)}
        why = f"which line {node.lineno} may change on the way to the trainer"
        return [_unknown(name, why, node) for name in sorted(changed) if name.isidentifier()]

    kept = []
    for node in [*body[:end], *after]:
        kept += unknowns(node) if node in earlier else [node] * (node not in training)
    return kept + [each for node in last for each in unknowns(node)]


def _is_choice(node: ast.stmt) -> bool:
    return any(ast.unparse(each) in ("plugin", "reward", *_REWARD_NAMES) for each in _targets(node))


def _callers(statements: set[ast.stmt], body: Sequence[ast.stmt]) -> set[ast.stmt]:
    names = {node.name for node in statements if isinstance(node, Definition)}
    return {node for node in body if names & names_in(node)}


def _leading_to(call: ast.AST, body: Sequence[ast.stmt], file: str, neighbours: Neighbours) -> list[ast.stmt]:
    statements = _before_training(body, neighbours, call)
    holder = next(node for node in body if call in ast.walk(node))
    if isinstance(holder, Function):
        outer = Statements([_AtTopLevel().visit(deepcopy(node)) for node in statements], file, neighbours).all
        _rename_locals(holder, {name for each in outer for name in each.binds | each.reads_now | each.reads_later})
        why = f"an argument of `{holder.name}`, which the engine never calls"
        statements += [_unknown(each.arg, why, each) for each in ast.walk(holder.args) if isinstance(each, ast.arg)]
    for block in (getattr(holder, part, None) for part in ("body", "orelse", "finalbody")):
        if isinstance(block, list) and any(call in ast.walk(node) for node in block):
            statements += [_AtTopLevel().visit(node) for node in _leading_to(call, block, file, neighbours)]
    return statements


def _rename_locals(function: Function, taken: set[str]) -> None:
    local = _own_variables(function) & taken

    def rename(node: ast.AST, names: set[str]) -> None:
        if isinstance(node, ast.Name) and node.id in names:
            node.id += _LOCAL
        elif isinstance(node, ast.Nonlocal):
            node.names = [name + _LOCAL if name in names else name for name in node.names]
        for child in ast.iter_child_nodes(node):
            is_body = isinstance(node, Function | ast.Lambda) and node is not function and child is not node.args
            rename(child, names - _own_variables(node) if is_body else names)

    rename(function, local)
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg) and node.arg in local:
            node.arg += _LOCAL


def _own_variables(function: ast.AST) -> set[str]:
    """Its arguments, and what it assigns outside its own functions and comprehensions."""
    names: set[str] = set()
    outer: set[str] = set()
    pending = list(ast.iter_child_nodes(function))
    while pending:
        match node := pending.pop():
            case ast.Name(name, ast.Store()) | ast.arg(name):
                names.add(name)
            case ast.Global(declared) | ast.Nonlocal(declared):
                outer.update(declared)
        if not isinstance(node, Definition | ast.Lambda | ast.comprehension):
            pending += ast.iter_child_nodes(node)
    return names - outer


class _AtTopLevel(ast.NodeTransformer):
    """Makes a statement from inside a function or a loop fit to compile outside it."""

    loops = 0

    def visit_Return(self, node: ast.stmt) -> ast.stmt:
        return parsed("raise ValueError('the script would not come to its trainer from here')", node)

    def visit_Break(self, node: ast.stmt) -> ast.stmt:
        return node if self.loops else self.visit_Return(node)

    def visit_For(self, node: ast.stmt) -> ast.AST:
        self.loops += 1
        self.generic_visit(node)
        self.loops -= 1
        return node

    def visit_FunctionDef(self, node: Function) -> ast.stmt:
        for index, statement in enumerate(node.body):
            if isinstance(statement, ast.Nonlocal):
                node.body[index] = ast.copy_location(ast.Global(statement.names), statement)
        return node

    visit_Continue = visit_Break
    visit_While = visit_For
    visit_AsyncFunctionDef = visit_FunctionDef


def _unknown(name: str, why: str, place: ast.AST) -> ast.stmt:
    message = (
        f"the rewards depend on `{name.removesuffix(_LOCAL)}`, {why}. "
        "Define them at the top level, and list them there as `reward_funcs = [...]`"
    )
    # The test is no constant, or the compiler would drop the branch that binds.
    statement = parsed(f"if __name__:\n raise ValueError({message!r})\nelse:\n {name} = None", place)
    assert isinstance(statement, ast.If)
    return ast.copy_location(_Unknown(statement.test, statement.body, statement.orelse), statement)
