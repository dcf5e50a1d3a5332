"""Write tests/fixtures/expected/prompts.json: the ids that transformers gives to plain and chat prompts."""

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


def main() -> None:
    cases = []
    for model in MODELS:
        tokenizer = AutoTokenizer.from_pretrained(model if "/" in model else FIXTURES / model)
        cases += [{"model": model, "prompt": text, "ids": tokenizer(text).input_ids} for text in TEXTS]
        for chat in CHATS:
            ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
            cases.append({"model": model, "prompt": chat, "ids": ids})
    (FIXTURES / "expected").mkdir(exist_ok=True)
    (FIXTURES / "expected/prompts.json").write_text("[\n" + ",\n".join(map(json.dumps, cases)) + "\n]\n")


if __name__ == "__main__":
    main()
