"""Write tests/fixtures/expected/tokenizers.json: the ids that AutoTokenizer gives for each class and model type.

Two small tokenizers are trained here. Each file has rules of its own for splitting text, which a class may replace.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoTokenizer

OUT = Path(__file__).parent.parent / "fixtures/expected/tokenizers.json"
SPECIAL = ["<unk>", "<s>", "</s>", "<turn>", "</turn>"]
TEXTS = ["the cat sat", " the  cat", "<s>the cat</s>then<turn> a\n\ncat", "in 123456 (the) nai\u0308ve x\u0301 🦀"]
CORPUS = [*TEXTS, "the cat sat, then 123456 (the) x\u0301 sat"]
# The tokenizer, the model's type, the class that it names, and its other settings.
CASES: list[tuple[str, str, str | None, dict[str, bool]]] = [
    ("sentencepiece", "llama", "LlamaTokenizer", {}),
    ("sentencepiece", "llama", "LlamaTokenizerFast", {"legacy": True}),
    ("sentencepiece", "llama", "LlamaTokenizer", {"add_prefix_space": False}),
    ("sentencepiece", "llama", "PreTrainedTokenizerFast", {}),
    ("sentencepiece", "mistral", "LlamaTokenizer", {}),
    ("sentencepiece", "gemma3_text", "GemmaTokenizer", {}),
    ("sentencepiece", "gemma3", None, {}),
    ("bytes", "llama", "LlamaTokenizerFast", {}),
    ("bytes", "llama", "GPT2Tokenizer", {}),
    ("bytes", "granitemoehybrid", "GPT2Tokenizer", {}),
    ("bytes", "granite", "GPT2Tokenizer", {}),
    ("bytes", "olmo2", "GPT2Tokenizer", {}),
    ("bytes", "smollm3", "PreTrainedTokenizerFast", {}),
    ("bytes", "qwen2", "LlamaTokenizerFast", {}),
    ("bytes", "qwen3", "Qwen2Tokenizer", {}),
    ("bytes", "qwen3_5", "Qwen2Tokenizer", {}),
    ("bytes", "qwen3_5_text", "Qwen2Tokenizer", {}),
    ("bytes", "qwen3_5_text", None, {}),
]


def sentencepiece() -> Any:
    """As transformers 4 converted Llama 2's."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    trainer = trainers.BpeTrainer(vocab_size=30, special_tokens=SPECIAL, show_progress=False)
    tokenizer.train_from_iterator(["the", "cat", "sat", "then", "a cat"], trainer)
    saved = json.loads(tokenizer.to_str())
    vocabulary = saved["model"]["vocab"]
    vocabulary |= {f"<0x{byte:02X}>": len(vocabulary) + byte for byte in range(256)}
    return saved


def byte_level() -> Any:
    """Its merges cross every kind of boundary, so that each way of splitting gives other ids."""
    tokenizer = Tokenizer(models.BPE())
    bytes_only = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(r"\d{1,3}"), "isolated"), bytes_only])
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=330, special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([*CORPUS, *["x\u0301"] * 9], trainer)
    return json.loads(tokenizer.to_str())


def main() -> None:
    tokenizers = {"sentencepiece": sentencepiece(), "bytes": byte_level()}
    cases = []
    for name, model_type, named_class, flags in CASES:
        settings = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<unk>", **flags}
        settings |= {"tokenizer_class": named_class} if named_class else {}
        files = {"tokenizer": tokenizers[name], "config": {"model_type": model_type}, "tokenizer_config": settings}
        with tempfile.TemporaryDirectory() as folder:
            for stem, content in files.items():
                Path(folder, f"{stem}.json").write_text(json.dumps(content))
            tokenizer = AutoTokenizer.from_pretrained(folder)
        ids = [tokenizer.encode(text) for text in TEXTS]
        decoded = [tokenizer.decode(one) for one in ids]
        cases.append(
            {"tokenizer": name, "model_type": model_type, "settings": settings, "ids": ids, "decoded": decoded}
        )
        print(model_type, named_class, flags, "->", type(tokenizer).__name__, [len(one) for one in ids])
    OUT.write_text(json.dumps({"tokenizers": tokenizers, "texts": TEXTS, "cases": cases}, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main()
