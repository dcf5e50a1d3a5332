"""Imports the author's module, and finds what stands in its plugin's way."""

import ast
import importlib
import importlib.machinery
import importlib.util
import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Self

from . import BuildError, lacks, native, preload, randomness, tracebacks
from .configuring import configuring
from .discovery import Definition, discover, is_plugin_class
from .own_modules import Blocked, OwnModule, OwnModules
from .statements import Statement
from .syntax import Function, Import, last_name
from .trl import TRL_PARAMETERS, is_trl_style
from .weights import CHOOSE_WEIGHTS


@dataclass
class Source:
    module: str
    file: str
    own_folders: Sequence[str]
    install: str
    """The command that installs the package NAME."""
    files: Mapping[str, str] = field(default_factory=dict)
    """The author's modules by their paths, if they are not to be read from disk."""
    sandboxed: bool = True
    variables: Sequence[str] = ()
    """The environment variables that the files name, and that are set outside the sandbox."""

    @classmethod
    def from_json(cls, text: str, folder: str) -> Self:
        """What the engine read from a Python file and its neighbours, as if they were in `folder`."""
        given = json.loads(text)
        files = {os.path.join(folder, path): source for path, source in given["files"].items()}
        file = os.path.join(folder, given["file"])
        module = given["file"].removesuffix(".py").replace(".", "_")
        return cls(module, file, [folder], given["install"], files, variables=given["variables"])


def load(source: Source) -> Definition:
    """Raises one `BuildError` for all that the author's code does wrong."""
    modules = OwnModules(source.own_folders, source.files)
    position = sys.meta_path.index(importlib.machinery.FrozenImporter) + 1
    sys.meta_path[position:position] = [modules, *[native.KnownNative()] * source.sandboxed]
    needs = _Needs(modules)
    lacks.expect(source.variables)
    # As for `python FILE`.
    sys.argv = [source.file]
    try:
        with randomness.tracking_generators():
            main = modules.loaded[_import(source.module, source.file, modules).__name__]
            given_to_trainer = main.script.names if main.script else []
            names = given_to_trainer or _plugin_names(main)
            needs.visit(main, names)
            needs.visit_side_effects()
            preload.lazy_imports()
            if source.sandboxed:
                preload.warm_up_libraries()
        # Python itself would have stopped at these.
        faults = [each for own in modules.loaded.values() if not own.script for each in own.faults.values()]
        needs.faults += [each for each in faults if not isinstance(each, ImportError)]
        needs.faults += [_Swallowed(each) for each in needs.swallowed]
        if not needs.faults:
            definition = discover(_only(main.module, names) if given_to_trainer else main.module)
            definition.lacks = list(dict.fromkeys(needs.lacks))
            definition.warnings = _warnings(main, modules)
            return definition
    except BaseException as error:
        # With no plugin to start from, any fault may be the cause.
        needs.faults += [*(each for own in modules.loaded.values() for each in own.faults.values()), error]
    through = f"\nThe rewards need that for {', '.join(needs.blocked)}" if needs.blocked else ""
    raise BuildError(_report(needs.faults, source) + through)


def _warnings(main: OwnModule, modules: OwnModules) -> list[str]:
    """What a script leaves to its command line."""
    warnings = []
    if main.script and main.script.lacks_weights:
        if others := [path for path, text in modules.files.items() if path != main.file and "reward_weights" in text]:
            raise BuildError(f"the weights are set in {os.path.basename(others[0])}. {CHOOSE_WEIGHTS}")
        if isinstance(functions := vars(main.module)["reward_funcs"], list | tuple) and len(functions) > 1:
            warnings.append(
                "the script does not make its trainer's settings, so each reward has the weight 1. "
                "Set `reward_weights = [...]` at its top level to say what they are"
            )
    if main.script and main.script.reads_arguments:
        warnings.append("its rewards depend on the script's command line, and get the defaults")
    return warnings


def _import(name: str, file: str, modules: OwnModules) -> ModuleType:
    if "." in name:
        return importlib.import_module(name)
    # By its path, so that a file may be called `statistics.py` or `my-reward.py`.
    if name in sys.modules or name in sys.stdlib_module_names:
        name = f"plugin_{name}"
    spec = modules.spec(name, file)
    assert spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _plugin_names(main: OwnModule) -> list[str]:
    """The names that `discover` may choose from, whether or not their statements have run."""
    nodes = [each.node for each in main.statements.all]
    values = vars(main.module)
    names = sorted({"plugin", "reward", "reward_funcs"} & {*main.statements.bound, *values})
    names += [name for name, value in values.items() if is_plugin_class(value)]
    for node in nodes:
        if isinstance(node, ast.ClassDef) and {"Reward", "Environment", *names} & set(map(last_name, node.bases)):
            names.append(node.name)
    if not names:
        names += [name for name, value in values.items() if callable(value) and is_trl_style(value)]
        for node in nodes:
            if isinstance(node, Function) and any(each.arg in TRL_PARAMETERS for each in node.args.args):
                names.append(node.name)
    return [*names, "reward_weights", "demonstrate"]


def _only(module: ModuleType, names: Iterable[str]) -> ModuleType:
    chosen = ModuleType(module.__name__)
    vars(chosen).update({name: value for name, value in vars(module).items() if name in names})
    return chosen


class _Swallowed(BuildError):
    """A reach for what the sandbox lacks, by a statement that went on without it."""


class _Needs:
    """Follows names through the author's modules. It runs what they need, and keeps the faults in that."""

    def __init__(self, modules: OwnModules) -> None:
        self.modules = modules
        self.faults: list[BaseException] = []
        self.swallowed: list[str] = []
        """What the statements reached for that the sandbox lacks."""
        self.lacks: list[str] = []
        """And what their functions would."""
        self.blocked: list[str] = []
        """The names that have no value because of the faults."""
        self._seen: set[Statement] = set()
        self._asked: set[tuple[str, str]] = set()

    def visit(self, own: OwnModule, names: Iterable[str]) -> None:
        names = list(names)
        self._asked |= {(own.module.__name__, name) for name in names}
        needed = own.statements.needed_for(names)
        for each in list(configuring(own, needed, self.modules)) if own.may_differ else ():
            needed += own.statements.with_needs(each)
        needed = sorted(set(needed) - self._seen, key=lambda each: each.position)
        self._seen.update(needed)
        own.run(needed)
        for each in needed:
            self.faults += [own.faults[each]] if each in own.faults else []
            if isinstance(own.faults.get(each), Blocked):
                self.blocked += [f"`{name}` (line {each.node.lineno})" for name in sorted(each.binds - set(names))]
                self.blocked += [f"what line {each.node.lineno} may change"] * (not each.binds)
            with lacks.collected() as late:
                self.faults += preload.import_ahead(each.node, own.module, own.file)
            self.lacks += late
            self.swallowed += own.lacks.get(each, []) if each not in own.faults else []
            preload.compile_patterns(each.node, own.module)
            for module, used in self._uses_of_other_modules(each, own):
                if module in self.modules.loaded:
                    self.visit(self.modules.loaded[module], used)

    def visit_side_effects(self) -> None:
        """Of the modules that did not run as in CPython, follows what no name of the rewards' leads to."""
        for own in [each for each in self.modules.loaded.values() if each.faults or any(each.lacks.values())]:
            for each in own.statements.all:
                # As `from tables import WORDS` does, in a module that is imported to fill it.
                if isinstance(each.node, Import) and not own.script and self._gives_what_is_used(each, own):
                    changing = [it for name in each.binds for it in own.statements.changing(name)]
                    self.visit(own, each.binds if changing else ())
                # A cache keeps what the function did without.
                if own.lacks.get(each) and each not in self._seen:
                    called = [it.node for it in own.statements.with_needs(each) if it in self._seen]
                    decorators = [it for node in called if isinstance(node, Function) for it in node.decorator_list]
                    self.swallowed += own.lacks[each] * any("cache" in ast.unparse(it) for it in decorators)

    def _gives_what_is_used(self, statement: Statement, own: OwnModule) -> bool:
        if isinstance(statement.node, ast.Import):
            return any(module == statement.node.names[0].name for module, _ in self._asked)
        uses = self._uses_of_other_modules(statement, own)
        return any((module, name) in self._asked for module, names in uses for name in names)

    def _uses_of_other_modules(self, statement: Statement, own: OwnModule) -> Iterator[tuple[str, Iterable[str]]]:
        imported: dict[str, str] = {}
        for node in ast.walk(statement.node):
            if isinstance(node, ast.Import):
                imported |= {alias.asname or alias.name: alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and (own.module.__package__ or not node.level):
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), own.module.__package__)
                names = [alias.name for alias in node.names]
                imported |= {alias.asname or alias.name: f"{module}.{alias.name}" for alias in node.names}
                yield module, (statement.binds if names == ["*"] else names)
            elif isinstance(node, ast.Call) and last_name(node.func) == "getattr" and node.args:
                # As for a reward that is chosen by its name.
                value = vars(own.module).get(ast.unparse(node.args[0]))
                if isinstance(value, ModuleType) and (other := self.modules.loaded.get(value.__name__)):
                    nodes = [each.node for each in other.statements.all]
                    yield other.module.__name__, [each.name for each in nodes if isinstance(each, Function)]
            elif isinstance(node, ast.Attribute):
                path = ast.unparse(node.value)
                first, dot, rest = path.partition(".")
                if isinstance(value := vars(own.module).get(first), ModuleType):
                    yield value.__name__ + dot + rest, [node.attr]
                elif path in imported:
                    yield imported[path], [node.attr]


def _report(faults: Sequence[BaseException], source: Source) -> str:
    causes = [each for each in faults if not isinstance(each, Blocked)] or faults
    # Several names from one package fail alike.
    reports = list({text.partition("\n")[0]: text for text in (_describe(each, source) for each in causes)}.values())
    if source.sandboxed and any(native.is_native(each) for each in causes):
        reports[-1] += f"\n{native.ADVICE}"
    elif any(isinstance(each, _Swallowed) for each in causes):
        reports[-1] += f"\n{lacks.WAY_OUT}"
    if len(reports) == 1:
        return reports[0]
    return "\n".join([f"{len(reports)} things stand in the way:", *reports])


def _describe(error: BaseException, source: Source) -> str:
    if isinstance(error, _Swallowed):
        return f"{error}. The file went on without it, so the rewards that depend on that line could score wrongly"
    if isinstance(error, BuildError):
        return str(error)
    report = tracebacks.describe(error)
    if isinstance(error, OSError) and getattr(error, "filename", None) and source.sandboxed:
        return f"{report}\nThe sandbox has no files but those of the `files` grant, which are read-only"
    if explanation := native.explain(error, source.install, source.sandboxed):
        if source.sandboxed and not native.is_native(error):
            explanation += " The sandbox follows no editable install, .pth file or change to `sys.path`."
        return explanation + "\n" + report.partition("\n")[2]
    return report
