"""Check that a server gives the greedy replies of a run's adapter, and not its base model's, to the run's prompts.

The adapter's replies are PEFT's, in f32. Where two tokens are nearly tied, a server's arithmetic may choose the other,
so a reply must agree up to its first such place.
"""

import argparse
import json
import sys
import urllib.request
from pathlib import Path
from typing import Any, NamedTuple

import torch
from peft import AutoPeftModelForCausalLM
from run_samples import Prompt, latest_groups, prompt_ids
from transformers import AutoTokenizer

PROMPTS = 24
TOKENS = 32
# A smaller gap between the two likeliest tokens' log-probs is a near tie.
NEAR_TIE = 0.2
# So many replies must tell the adapter from the base before any near tie.
LEAST_TELLING = 3


class Reply(NamedTuple):
    text: str
    before_near_tie: str


def greedy_replies(model: Any, tokenizer: Any, prompts: list[Prompt]) -> list[Reply]:
    ids = {"input_ids": [prompt_ids(tokenizer, prompt) for prompt in prompts]}
    batch = tokenizer.pad(ids, padding_side="left", return_tensors="pt")
    plain = {"do_sample": False, "repetition_penalty": 1.0, "max_new_tokens": TOKENS}
    output = model.generate(**batch, **plain, output_logits=True, return_dict_in_generate=True)
    likeliest = torch.stack(output.logits, dim=1).topk(2).values
    is_clear = (likeliest[..., 0] - likeliest[..., 1] > NEAR_TIE).cumprod(dim=1).bool()
    replies = []
    for tokens, clear in zip(output.sequences[:, batch["input_ids"].shape[1] :], is_clear, strict=True):
        texts = [tokenizer.decode(part, skip_special_tokens=True).strip() for part in (tokens, tokens[clear])]
        replies.append(Reply(*texts))
    return replies


def served_reply(address: str, chat: Prompt) -> str:
    body = json.dumps({"messages": chat, "temperature": 0, "max_tokens": TOKENS}).encode()
    request = urllib.request.Request(f"{address}/v1/chat/completions", body, {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=600) as response:
        return str(json.load(response)["choices"][0]["message"]["content"]).strip()


def agrees(text: str, reply: Reply) -> bool:
    is_clear_to_the_end = reply.before_near_tie == reply.text
    return text == reply.text if is_clear_to_the_end else text.startswith(reply.before_near_tie)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run whose prompts are chats")
    parser.add_argument("address", help="of a server with OpenAI's API, such as http://127.0.0.1:8080")
    options = parser.parse_args()

    prompts = [group.prompt for group in latest_groups(options.run)[:PROMPTS]]
    tokenizer = AutoTokenizer.from_pretrained(options.run / "adapter")
    model: Any = AutoPeftModelForCausalLM.from_pretrained(options.run / "adapter", dtype=torch.float32)
    wanted = greedy_replies(model, tokenizer, prompts)
    with model.disable_adapter():
        of_base = greedy_replies(model, tokenizer, prompts)
    served = [served_reply(options.address, prompt) for prompt in prompts]

    equal = sum(text == reply.text for text, reply in zip(served, wanted, strict=True))
    wrong = [(text, reply) for text, reply in zip(served, wanted, strict=True) if not agrees(text, reply)]
    telling = sum(not agrees(base.text, reply) for base, reply in zip(of_base, wanted, strict=True))
    print(f"of {len(prompts)} replies, {equal} are the adapter's whole, and {len(wrong)} leave it before a near tie")
    print(f"of the base model's, {telling} leave it before a near tie")
    for text, reply in wrong:
        print(f"the adapter: {reply.text!r}\nthe server:  {text!r}")
    if wrong:
        sys.exit("the server does not give the adapter's replies")
    if telling < LEAST_TELLING:
        sys.exit("the adapter changes too few replies, so the agreement proves nothing")


if __name__ == "__main__":
    main()
