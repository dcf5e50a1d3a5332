"""Writes a model's tokenizer and random bf16 weights, as transformers would, without ever holding it whole."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from gpu import vocabulary
from gpu.shapes import Shape

Sizes = dict[str, tuple[int, ...]]


def write_model(shape: Shape, folder: Path, device: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_tokenizer(shape, folder)
    write_weights(shape, folder, device)
    # Last, because it marks the folder as whole.
    (folder / "config.json").write_text(json.dumps(shape.config(), indent=2))


def write_tokenizer(shape: Shape, folder: Path) -> None:
    tokenizer = Tokenizer(models.WordLevel({word: id for id, word in enumerate(vocabulary.words(shape.vocab))}))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.decoder = decoders.Fuse()
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": vocabulary.EOS, "pad_token": vocabulary.EOS}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def shards(shape: Shape) -> list[Sizes]:
    table = (shape.vocab, shape.hidden)
    files: list[Sizes] = [{"model.embed_tokens.weight": table, "model.norm.weight": (shape.hidden,)}]
    if not shape.tied_head:
        files.append({"lm_head.weight": table})
    for index in range(shape.layers):
        layer: Sizes = {f"{name}.weight": size for name, size in shape.layer_matrices(index).items()}
        files.append(
            {f"model.layers.{index}.{name}": size for name, size in (layer | shape.layer_vectors(index)).items()}
        )
    return files


def write_weights(shape: Shape, folder: Path, device: str) -> None:
    files = {f"model-{index:05}.safetensors": sizes for index, sizes in enumerate(shards(shape))}

    def write(seed: int, file: str) -> None:
        generator = torch.Generator(device).manual_seed(seed)
        tensors = {name: random_weight(shape, name, size, generator) for name, size in files[file].items()}
        save_file(tensors, folder / file, {"format": "pt"})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(len(files)), files))
    torch.cuda.empty_cache()
    index = {"metadata": {}, "weight_map": {name: file for file, sizes in files.items() for name in sizes}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def random_weight(shape: Shape, name: str, size: tuple[int, ...], generator: torch.Generator) -> torch.Tensor:
    """The stock initialisation leaves attention and logits nearly uniform, which would hide mistakes."""
    weight = torch.empty(size, device=generator.device)
    if name.endswith("A_log"):
        # From heads that remember a hundred tokens to ones that remember a few.
        weight.uniform_(-5.0, -1.0, generator=generator)
    elif len(size) == 1:
        is_added_to_one = shape.linear_layers > 0 and "linear_attn" not in name
        weight.uniform_(0.5, 1.5, generator=generator).sub_(float(is_added_to_one))
    else:
        weight.normal_(0.0, size[-1] ** -0.5, generator=generator)
    return weight.to(torch.bfloat16).cpu()
