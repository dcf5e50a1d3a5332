"""An environment with one tool, a calculator, and word problems whose numbers are too large to work out unaided.

The model has to turn the problem into an expression, call the tool, and reply with the result.
"""

import ast
import operator
import random
import re
from collections.abc import Callable, Mapping
from typing import Any

from rollout_plugin import Environment, Message, Opening, Outcome, Task, Turn

# Each with its answer. The numbers a, b and c have four, three and two digits.
PROBLEMS = [
    ("A depot has {a} crates and ships {b}. Each crate left holds {c} jars. How many jars are left?", "({a}-{b})*{c}"),
    ("A mill makes {a} bolts each day and {b} each night. How many does it make in {c} full days?", "({a}+{b})*{c}"),
    ("A van costs ${a} to buy and ${b} a month to run. What does it cost over {c} months?", "{a}+{b}*{c}"),
    ("A club sells {c} passes at ${a} each, and pays ${b} in rent. What is its profit?", "{a}*{c}-{b}"),
    ("A shop buys {c} bikes at ${b} each, and sells them at ${a} each. What is its profit?", "({a}-{b})*{c}"),
    ("A field is {b} m long and {c} m wide. How many metres of fence go around it?", "2*({b}+{c})"),
    ("Ada has {b} stamps. Ben has {c} times as many. How many do they have together?", "{b}+{b}*{c}"),
    ("Ada has {a} coins, which is {b} fewer than Ben has. How many do they have together?", "{a}+{a}+{b}"),
    ("After {c} buckets of {b} ml are taken from a tank, {a} ml are left. How much was there?", "{a}+{b}*{c}"),
    ("A hall has {b} rows of {c} seats, and {c} seats are empty. How many are taken?", "{b}*{c}-{c}"),
]
CALCULATE = {
    "type": "function",
    "function": {
        "name": "calculate",
        "description": "Works out an arithmetic expression.",
        "parameters": {"type": "object", "properties": {"expression": {"type": "string"}}, "required": ["expression"]},
    },
}
OPERATORS: dict[type[ast.operator], Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


class Calculator(Environment):
    def reset(self, task: Task, seed: int) -> Opening:
        draw = random.Random(seed)
        problem, solution = draw.choice(PROBLEMS)
        numbers = {"a": draw.randrange(1000, 10_000), "b": draw.randrange(100, 1000), "c": draw.randrange(12, 100)}
        self.answer = calculate(solution.format(**numbers))
        self.given = set(numbers.values())
        self.calls = 0
        return Opening([Message("user", problem.format(**numbers))], tools=[CALCULATE])

    def step(self, reply: Message, stop_reason: str) -> Turn:
        calls = reply.extra.get("tool_calls") or ()
        self.calls += len(calls)
        if calls:
            return Turn([Message("tool", result_of(call["function"])) for call in calls])
        # Of the numbers that the problem did not give, only the last counts, so a list of guesses earns no more.
        stated = [number for number in numbers_in(reply.content) if number not in self.given]
        return Turn(reward=float(stop_reason == "stop" and stated[-1:] == [self.answer]), done=True)

    def finish(self, stop_reason: str) -> Outcome:
        return Outcome(metrics={"tool_calls": self.calls})


def numbers_in(text: str) -> list[float]:
    return [float(number) for number in re.findall(r"-?[0-9]+(?:\.[0-9]+)?", text.replace(",", ""))]


def result_of(function: Mapping[str, Any]) -> str:
    """A wrong call is the model's mistake, so it is told, and the episode goes on."""
    if function["name"] != "calculate":
        return "error: there is no such tool"
    try:
        return str(calculate(str(function["arguments"].get("expression", ""))))
    except (SyntaxError, ValueError, ArithmeticError):
        return "error: use only numbers, brackets and + - * /, and do not divide by 0"


def calculate(expression: str) -> float:
    def value(node: ast.expr) -> float:
        match node:
            case ast.Constant(int(number) | float(number)):
                return number
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.BinOp(left, sign, right) if type(sign) in OPERATORS:
                return OPERATORS[type(sign)](value(left), value(right))
        raise ValueError(expression)

    return value(ast.parse(expression.strip(), mode="eval").body)
