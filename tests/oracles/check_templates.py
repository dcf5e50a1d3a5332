"""Check real chat templates against transformers: those that TRL ships, and those of three published models.

Each chat must have transformers' ids as a prompt, or be refused by both. Played as an episode, each reply's calls must
be read back, and the ids between two replies must be those that transformers puts there.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from importlib.util import find_spec
from os.path import commonprefix
from pathlib import Path
from typing import Any
from unittest.mock import patch

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

Json = dict[str, Any]

# The start of a template's name in TRL, and the token that ends a turn.
TRL_FAMILIES = {
    "llama3": "<|eot_id|>",
    "qwen": "<|im_end|>",
    "gemma3": "<end_of_turn>",
    "deepseek_r1_distill": "<｜end▁of▁sentence｜>",
}
PUBLISHED = ["ibm-granite/granite-4.0-350m", "allenai/OLMo-2-0425-1B-Instruct", "HuggingFaceTB/SmolLM3-3B"]
ENGINE_DATE = datetime(2024, 7, 26)

PROPERTIES = {
    "city": {"type": "string", "description": 'It\'s a <name> & "naïve"'},
    "code": {"type": "string"},
    "days": {"type": "integer", "default": None},
    "error": {"type": "number", "minimum": 1e-7, "maximum": 1e16},
    "metric": {"type": "boolean", "default": True},
    "hours": {"type": "array", "items": {}},
    "near": {"type": "object"},
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "Asks.", "parameters": parameters}}
    for name, parameters in [
        ("weather", {"type": "object", "properties": PROPERTIES, "required": ["city"]}),
        ("clock", {"type": "object", "properties": {}}),
    ]
]
ARGUMENTS = {
    "city": "São Paulo\n  'old' town",
    "code": "01310",
    "days": 3,
    "error": 1e-7,
    "metric": True,
    "hours": [6, 18.5],
    "near": {"sea": None},
}
WEATHER = {"type": "function", "function": {"name": "weather", "arguments": ARGUMENTS}}
CLOCK = {"type": "function", "function": {"name": "clock", "arguments": {}}}
# Each is tried on the templates that mention its variables.
VARIABLES: list[Json] = [
    {},
    {"enable_thinking": False},
    {"enable_thinking": True},
    {"preserve_thinking": False},
    {"tools_in_user_message": False},
    {"xml_tools": TOOLS},
    {"python_tools": TOOLS},
]


@dataclass
class Chat:
    name: str
    messages: list[Json]
    tools: list[Json] = field(default_factory=list)
    calls: list[list[Json]] | None = None
    """Those of each reply. Without them, the chat is only a prompt."""


def says(role: str, content: str, **others: object) -> Json:
    return {"role": role, "content": content, **others}


def call_as_text(template: str, call: Json) -> str:
    """How a family calls if its template does not write a message's `tool_calls`, or not in every case."""
    name, arguments = call["function"]["name"], call["function"]["arguments"]
    if "<｜tool▁sep｜>" in template:
        fenced = f"function<｜tool▁sep｜>{name}\n```json\n{json.dumps(arguments)}\n```"
        return f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>{fenced}<｜tool▁call▁end｜><｜tool▁calls▁end｜>"
    if "<tool_call>" in template:
        return f"<tool_call>\n{json.dumps(call['function'])}\n</tool_call>"
    return f"[{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})]"


def chats(template: str) -> Iterator[Chat]:
    system = says("system", "You can call weather(city) and clock(). /no_think")
    question = says("user", " Is it 25°C in 12345 <b>Ville</b>?\n\n(I'M asking.) 🌧 नमस्ते ")
    answer = says("assistant", "No.")
    again = says("user", "And now?")
    result = says("tool", '{"celsius": 21}')
    one_call = [says("assistant", "", tool_calls=[WEATHER]), result]
    two_calls = [says("assistant", "I will ask.", tool_calls=[WEATHER, CLOCK]), result, says("tool", "noon")]
    writes_calls = "tool_calls" in template and "<｜tool▁sep｜>" not in template
    for start in ([], [system]):
        for tools in ([], TOOLS):
            yield Chat("one question", [*start, question], tools)
            yield Chat("thoughts", [*start, question, says("assistant", "<think>\nHm.\n</think>\n\nNo."), again], tools)
            yield Chat("reasoning", [*start, question, {**answer, "reasoning_content": "Hm."}, again], tools)
            yield Chat("calls", [*start, question, *one_call, *two_calls, answer, again], tools)
            yield Chat("one call", [*start, question, *one_call], tools)
        yield Chat("three turns", [*start, question, answer, again, answer, again], calls=[[], []])
        if writes_calls:
            messages = [*start, question, *one_call, answer, again, *one_call]
            yield Chat("an episode", messages, TOOLS, [[WEATHER], [], [WEATHER]])
    if writes_calls and "single tool-calls" not in template:
        yield Chat("two calls at once", [question, *two_calls], TOOLS, [[WEATHER, CLOCK]])
    if not writes_calls:
        shown = result if re.search("""['"]tool['"]""", template) else says("user", result["content"])
        messages = [system, question, says("assistant", call_as_text(template, WEATHER)), shown]
        yield Chat("a call as text", messages, TOOLS, [[WEATHER]])


class Reference:
    """transformers, with one set of a template's variables."""

    def __init__(self, tokenizer: Any, variables: Json) -> None:
        self.tokenizer = tokenizer
        self.variables = variables

    def render(self, chat: Chat, end: int, *, is_prompt: bool = True) -> str:
        options = {"tools": chat.tools or None, "add_generation_prompt": is_prompt, **self.variables}
        return str(self.tokenizer.apply_chat_template(chat.messages[:end], tokenize=False, **options))

    def ids(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    def prompt(self, chat: Chat) -> list[int] | None:
        try:
            return self.ids(self.render(chat, len(chat.messages)))
        except Exception:  # A template can raise anything.
            return None

    def episode(self, chat: Chat) -> list[str]:
        """The opening, and then by turns what the model samples and what follows that."""
        eos = self.tokenizer.eos_token
        replies = [index for index, message in enumerate(chat.messages) if message["role"] == "assistant"]
        pieces = [self.render(chat, replies[0])]
        for at, until in zip(replies, [*replies[1:], len(chat.messages)], strict=True):
            prompt = self.render(chat, at)
            answered = self.render(chat, at + 1, is_prompt=False)
            reply = answered[len(commonprefix([prompt, answered])) :]
            if not answered.startswith(prompt):
                # The template opened a think block that it drops from a finished reply.
                reply = "Hm.</think>" + answered[prompt.rindex("<think>") :]
            pieces.append(reply[: reply.index(eos)] + eos)
            pieces.append(self.render(chat, until).split(eos, answered.count(eos))[-1])
        return pieces


def faults_of(chat: Chat, reference: Reference, ours: Json) -> Iterator[str]:
    def difference(found: Json, expected: list[int] | None) -> str:
        if "ids" not in found or expected is None:
            return str(found.get("error", "only transformers refuses it"))
        start = max(len(commonprefix([found["ids"], expected])) - 10, 0)
        return " is not ".join(repr(reference.tokenizer.decode(ids[start:][:60])) for ids in (found["ids"], expected))

    expected = reference.prompt(chat)
    if ours["prompt"].get("ids") != expected:
        yield f"as a prompt, {difference(ours['prompt'], expected)}"
    if chat.calls is None:
        return
    pieces = reference.episode(chat)
    expected = [token for piece in pieces for token in reference.ids(piece)]
    if ours["episode"].get("ids") != expected:
        yield f"as an episode, {difference(ours['episode'], expected)}"
        return
    for turn, calls, before in zip(ours["episode"]["turns"], chat.calls, pieces[:-1:2], strict=True):
        if turn["calls"] != calls or turn["unreadable"]:
            yield f"its calls are read as {turn}"
        if before.endswith("<think>\n") and turn["prefill"] != "<think>\n":
            yield f"the opened think tag is not the prefill of {turn}"


def check(name: str, folder: Path, program: Path) -> bool:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    template = tokenizer.chat_template
    used = [variables for variables in VARIABLES if all(key in template for key in variables)]
    cases = [(chat, Reference(tokenizer, variables)) for variables in used for chat in chats(template)]
    requests = [
        {
            "messages": chat.messages,
            "tools": chat.tools,
            "arguments": reference.variables,
            "replies": [reference.ids(reply) for reply in reference.episode(chat)[1::2]] if chat.calls else [],
        }
        for chat, reference in cases
    ]
    output = subprocess.run([program, folder], input=json.dumps(requests).encode(), stdout=subprocess.PIPE, check=True)
    results = json.loads(output.stdout)
    faults = [
        f"  FAILED: {chat.name}, {len(chat.tools)} tools, {list(reference.variables)}: {fault}"
        for (chat, reference), ours in zip(cases, results, strict=True)
        for fault in faults_of(chat, reference, ours)
    ]
    refused = sum("error" in ours["prompt"] for ours in results)
    episodes = sum(chat.calls is not None for chat, _ in cases)
    print(
        f"{name}: {len(cases)} chats, {refused} refused, {episodes} episodes, {len(faults)} faults",
        *faults[:3],
        sep="\n",
    )
    return not faults


def save_with_bytes(template: str, eos: str, folder: Path) -> None:
    """A tokenizer with a token for each byte and each of the template's marks: equal ids mean equal text."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    inner = Tokenizer(models.BPE({letter: index for index, letter in enumerate(alphabet)}, []))
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    inner.decoder = decoders.ByteLevel()
    inner.add_special_tokens(sorted(set(re.findall(r"<[|｜][\w▁]+[|｜]>|<\w+_of_turn>", template))))
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=inner, bos_token="<bos>", eos_token=eos, chat_template=template
    )
    tokenizer.save_pretrained(folder)
    (folder / "config.json").write_text('{"model_type": "llama"}')


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the example `chats` of rollout-policy")
    program = parser.parse_args().program
    trl = find_spec("trl")
    assert trl and trl.origin, "TRL is not installed"
    passed = []
    with patch("transformers.utils.chat_template_utils.datetime") as clock:
        clock.now.return_value = ENGINE_DATE
        for family, eos in TRL_FAMILIES.items():
            files = sorted(Path(trl.origin).with_name("chat_templates").glob(f"{family}*.jinja"))
            assert files, f"TRL has no template for {family}"
            for file in files:
                with tempfile.TemporaryDirectory() as folder:
                    save_with_bytes(file.read_text(), eos, Path(folder))
                    passed.append(check(file.name, Path(folder), program))
        for model in PUBLISHED:
            passed.append(check(model, Path(snapshot_download(model, allow_patterns=["*.json", "*.jinja"])), program))
    print(f"{sum(passed)} of {len(passed)} templates agree")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
