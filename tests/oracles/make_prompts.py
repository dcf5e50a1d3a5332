"""Write prompts.json and rows.json in tests/fixtures/expected: transformers' ids for prompts, and for rows of data."""

import json
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
MODELS = ["tiny-llama", "ragged-llama", "tiny-qwen3", "HuggingFaceTB/SmolLM2-135M-Instruct"]
TEXTS = [
    "hello there",
    "SELECT name FROM users WHERE age > 30 AND id IN (1024, 7);",
    "  leading space,\ttab, CRLF\r\nand a trailing line feed\n",
    "naïve 数据库 🦀 <b>&amp;</b> {{ not_a_variable }}",
    "CREATE TABLE t (\n    id INTEGER\n);\n\nSELECT 3.14, 'x'",
]
CHATS: list[list[dict[str, Any]]] = [
    *([{"role": "user", "content": text}] for text in TEXTS),
    [{"role": "system", "content": "Answer in SQL."}, {"role": "user", "content": "Count the orders."}],
    [
        {"role": "user", "content": "Think, and then answer."},
        {"role": "assistant", "content": "<think>\nhm\n</think>\n\n42"},
        {"role": "user", "content": "Again.", "notes": {"z": [1, 2.5, None, True], "a": "<é & 'b'>\n", "m": {}}},
    ],
]

# It tells a key that is missing from one that is null or empty.
TOOL_TEMPLATE = """{{ bos_token }}
{%- if tools %}<|turn|>tools {{ tools | tojson }}<|end|>{% endif %}
{%- for message in messages %}<|turn|>{{ message.role }}:
    {%- if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}
    {%- if message.content is undefined %} (silent){% else %} {{ message.content }}{% endif %}
    {%- if 'tool_calls' in message %}{{ message.tool_calls[0].function | tojson }}{% endif %}<|end|>
{%- endfor %}
{%- if add_generation_prompt %}<|turn|>assistant:{% endif %}"""
TOOLS = [{"type": "function", "function": {"name": "tide", "parameters": {"type": "object", "required": ["port"]}}}]
CALL = {"name": "tide", "arguments": {"port": "Wick"}}


def says(role: str, content: str | None, **others: object) -> dict[str, Any]:
    return {"role": role, "content": content, **others}


def calls(content: str | None) -> dict[str, Any]:
    return says("assistant", content, tool_calls=[{"type": "function", "function": CALL}])


ASKED = says("user", "How high is the tide?")
RESULT = says("tool", "3")
SHAREGPT = [
    {"from": "system", "value": "Be brief."},
    {"from": "human", "value": ASKED["content"]},
    {"from": "function_call", "value": json.dumps(CALL)},
    {"from": "observation", "value": "3"},
    {"from": "gpt", "value": "It is 3."},
]
# Each has a row, and the `chat` that it stands for unless that is its prompt. A `template` replaces the model's.
ROWS: list[dict[str, Any]] = [
    {"row": {"question": ASKED["content"]}, "column": "question", "chat": [ASKED]},
    {"row": {"messages": [ASKED, says("assistant", "It is 3.")]}, "column": "messages", "chat": [ASKED]},
    {"row": {"prompt": [ASKED, says("assistant", "<think>I look it up: ")]}},
    {"row": {"prompt": [ASKED, says("assistant", "")]}},
    {"row": {"prompt": [ASKED, says("assistant", "It is\n")]}, "model": "ragged-llama"},
    {"row": {"prompt": [ASKED, says("assistant", "It is ")], "tools": TOOLS}, "template": TOOL_TEMPLATE},
    {"row": {"prompt": [ASKED], "tools": TOOLS}, "template": TOOL_TEMPLATE},
    {"row": {"prompt": [ASKED, calls(None), RESULT]}, "template": TOOL_TEMPLATE},
    {"row": {"prompt": [ASKED, calls(""), RESULT]}, "template": TOOL_TEMPLATE},
    {"row": {"prompt": [ASKED, says("assistant", "3", reasoning="Hm."), ASKED]}, "template": TOOL_TEMPLATE},
    {"row": {"prompt": [{**ASKED, "tool_calls": None}], "tools": None}, "template": TOOL_TEMPLATE, "chat": [ASKED]},
    {
        "row": {"conversations": SHAREGPT, "tools": json.dumps(TOOLS)},
        "column": "conversations",
        "template": TOOL_TEMPLATE,
        "chat": [says("system", "Be brief."), ASKED, calls(None), RESULT],
    },
]


def encoded(case: dict[str, Any]) -> dict[str, Any]:
    case = {"model": "tiny-llama", "column": "prompt", "chat": case["row"].get("prompt"), **case}
    tokenizer = AutoTokenizer.from_pretrained(FIXTURES / case["model"])
    continued = case["chat"][-1]["role"] == "assistant"
    tools = TOOLS if case["row"].get("tools") else None
    ids = tokenizer.apply_chat_template(
        case["chat"],
        tools=tools,
        chat_template=case.get("template"),
        add_generation_prompt=not continued,
        continue_final_message=continued,
        return_dict=False,
    )
    return {**case, "tools": tools or [], "ids": ids, "text": tokenizer.decode(ids)}


def write(name: str, cases: list[dict[str, Any]]) -> None:
    (FIXTURES / "expected").mkdir(exist_ok=True)
    (FIXTURES / "expected" / name).write_text("[\n" + ",\n".join(map(json.dumps, cases)) + "\n]\n")


def main() -> None:
    cases = []
    for model in MODELS:
        tokenizer = AutoTokenizer.from_pretrained(model if "/" in model else FIXTURES / model)
        cases += [{"model": model, "prompt": text, "ids": tokenizer(text).input_ids} for text in TEXTS]
        for chat in CHATS:
            ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
            cases.append({"model": model, "prompt": chat, "ids": ids})
    write("prompts.json", cases)
    write("rows.json", [encoded(case) for case in ROWS])


if __name__ == "__main__":
    main()
