"""Write the three random-weight models in tests/fixtures.

tiny-llama is the plain case. ragged-llama has sizes that fit no vector width, an untied head, bf16 shards,
and a template, kept in tokenizer_config.json, that opens a think tag. tiny-qwen3 has norms on its heads, which
together are wider than the model, and Qwen's tokenizer class.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import GenerationConfig, LlamaForCausalLM, PreTrainedTokenizerFast, Qwen2Tokenizer, Qwen3ForCausalLM

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
BOS, END_OF_TURN, END_OF_TEXT = "<|begin|>", "<|end|>", "<|stop|>"
SPECIAL = [BOS, END_OF_TURN, END_OF_TEXT, "<|turn|>", "<think>", "</think>"]
CORPUS = [
    "system user assistant",
    "You are a helpful assistant. Think, and then answer the question.",
    "hello there, he said to the other one in the morning",
    "Repair the query: SELECT name FROM users WHERE age > 30 ORDER BY name;",
    "SELECT count(*) FROM orders WHERE total < 12",
]

PLAIN_TEMPLATE = """\
{{- bos_token }}
{%- for message in messages %}
    {%- if message.role not in ['system', 'user', 'assistant'] %}
        {{- raise_exception('unknown role: ' + message.role) }}
    {%- endif %}
    {{- '<|turn|>' + message.role + '\\n' + message.content.strip() + eos_token + '\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|turn|>assistant\\n' }}
{%- endif %}
"""

# Its white space comes out right only with trim_blocks and lstrip_blocks, which transformers sets.
THINKING_TEMPLATE = """\
{{ bos_token }}
{% for message in messages %}
  {% if message.notes is defined %}
{{ message.notes | tojson }}
  {% endif %}
<|turn|>{{ message['role'] }}
  {% if message.role == 'assistant' %}
    {% generation %}
{{ message.content.split('</think>')[-1].lstrip() }}{{ eos_token }}
    {% endgeneration %}
  {% else %}
{{ message.content | trim }}{{ eos_token }}
  {% endif %}
{% endfor %}
{% if add_generation_prompt %}
<|turn|>assistant
<think>
{% endif %}
"""


def make_tokenizer(vocab: int, template: str) -> PreTrainedTokenizerFast:
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    bpe.train_from_iterator(
        CORPUS, trainers.BpeTrainer(vocab_size=vocab, special_tokens=SPECIAL, initial_alphabet=alphabet)
    )
    bpe.post_processor = processors.TemplateProcessing(single=f"{BOS} $A", special_tokens=[(BOS, 0)])
    assert bpe.get_vocab_size() == vocab
    return PreTrainedTokenizerFast(
        tokenizer_object=bpe, bos_token=BOS, eos_token=END_OF_TURN, pad_token=END_OF_TURN, chat_template=template
    )


def make_qwen_tokenizer(vocab: int) -> Any:
    """The same tokens, with Qwen's way to split text, and no BOS before a plain prompt."""
    bpe = json.loads(make_tokenizer(vocab, PLAIN_TEMPLATE).backend_tokenizer.to_str())["model"]
    return Qwen2Tokenizer(
        vocab=bpe["vocab"],
        merges=[(left, right) for left, right in bpe["merges"]],
        bos_token=BOS,
        eos_token=END_OF_TURN,
        pad_token=END_OF_TURN,
        unk_token=END_OF_TEXT,
        extra_special_tokens=SPECIAL[3:],
        chat_template=PLAIN_TEMPLATE,
    )


def make_model(kind: Any = LlamaForCausalLM, **sizes: Any) -> Any:
    config = kind.config_class(max_position_embeddings=4096, bos_token_id=0, eos_token_id=1, pad_token_id=1, **sizes)
    model = kind(config)
    # The stock initialisation leaves attention and logits nearly uniform, which would hide mistakes.
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "norm" in name:
                weight.uniform_(0.5, 1.5)
            else:
                gain = 1.4 if any(part in name for part in ("q_proj", "k_proj", "embed", "lm_head")) else 1.0
                weight.normal_(0.0, gain / weight.shape[1] ** 0.5)
    model.generation_config = GenerationConfig(bos_token_id=0, eos_token_id=[1, 2], pad_token_id=1)
    return model


def emptied(name: str) -> Path:
    shutil.rmtree(FIXTURES / name, ignore_errors=True)
    return FIXTURES / name


def main() -> None:
    torch.manual_seed(0)
    folder = emptied("tiny-llama")
    make_model(
        vocab_size=320,
        hidden_size=64,
        intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        tie_word_embeddings=True,
    ).save_pretrained(folder)
    make_tokenizer(320, PLAIN_TEMPLATE).save_pretrained(folder)

    folder = emptied("ragged-llama")
    make_model(
        vocab_size=301,
        hidden_size=42,
        head_dim=10,
        intermediate_size=37,
        num_hidden_layers=3,
        num_attention_heads=3,
        num_key_value_heads=1,
        rms_norm_eps=1e-3,
        rope_parameters={"rope_type": "default", "rope_theta": 500.0},
        tie_word_embeddings=False,
    ).to(torch.bfloat16).save_pretrained(folder, max_shard_size="60KB")
    # As in many real models, the head has more rows than the tokenizer has tokens.
    make_tokenizer(297, THINKING_TEMPLATE).save_pretrained(folder, save_jinja_files=False)

    folder = emptied("tiny-qwen3")
    make_model(
        Qwen3ForCausalLM,
        vocab_size=304,
        hidden_size=48,
        head_dim=32,
        intermediate_size=56,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        rope_parameters={"rope_type": "default", "rope_theta": 1e6},
        tie_word_embeddings=True,
    ).to(torch.bfloat16).save_pretrained(folder)
    make_qwen_tokenizer(297).save_pretrained(folder)


if __name__ == "__main__":
    main()
