"""The folders of the random models."""

import json
import time
from pathlib import Path

from gpu import vocabulary
from gpu.report import Figures
from gpu.session import Session
from gpu.shapes import SHAPES

CHAT_TEMPLATE = (
    "{% for message in messages %}{{ message.content }} " + vocabulary.EOS + " {% endfor %}"
    "{% if add_generation_prompt %}so {% endif %}"
)


def model_folder(session: Session, name: str) -> Path:
    """Makes the model, unless an earlier call left it there."""
    shape, folder = SHAPES[name], session.models / name
    config = json.dumps(shape.config(), indent=2)
    if (folder / "config.json").is_file() and (folder / "config.json").read_text() == config:
        return folder
    session.check_time()
    # Imported only now, because PyTorch takes seconds.
    from gpu.weights import write_model

    started = time.perf_counter()
    # The CPU's generator gives every machine the same weights, but is too slow for a large model.
    write_model(shape, folder, session.device if shape.body_weights > 10**8 else "cpu")
    print(f"made the {name} model in {time.perf_counter() - started:.1f} s")
    return folder


def with_files(session: Session, name: str, files: dict[str, object]) -> Path:
    """The model's weights, with other JSON files beside them."""
    folder = session.new_folder()
    for file in model_folder(session, name).iterdir():
        if file.name not in files:
            (folder / file.name).symlink_to(file)
    for file_name, content in files.items():
        (folder / file_name).write_text(json.dumps(content))
    return folder


def endless_model(session: Session, name: str) -> Path:
    """It has no EOS, so every completion reaches its limit."""
    config: Figures = SHAPES[name].config() | {"eos_token_id": []}
    return with_files(session, name, {"config.json": config, "tokenizer_config.json": {}})


def ragged_model(session: Session, name: str, mean_length: int) -> Path:
    """So many ids are an EOS that its completions end at all lengths."""
    shape = SHAPES[name]
    config = shape.config() | {"eos_token_id": list(range(max(1, shape.vocab // mean_length)))}
    return with_files(session, name, {"config.json": config})


def chat_model(session: Session, name: str) -> Path:
    """It has a chat template, and reads any unknown word of an environment as "the"."""
    folder = model_folder(session, name)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokenizer["model"]["unk_token"] = "the"
    settings = json.loads((folder / "tokenizer_config.json").read_text()) | {"chat_template": CHAT_TEMPLATE}
    return with_files(session, name, {"tokenizer.json": tokenizer, "tokenizer_config.json": settings})
