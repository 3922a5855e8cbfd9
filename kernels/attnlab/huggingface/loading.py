"""Finds a model in a folder, in Hugging Face's cache or on its hub, and loads it."""

import os
import sys
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import HfApi, constants, errors, hf_hub_download
from tqdm import tqdm
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging

from attnlab.errors import ModelError
from attnlab.huggingface.hook import register

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# What loading reads. A repository may also hold its training logs, which a mirror may leave out.
_WANTED = (
    *("config.json", ".safetensors", ".index.json", ".jinja", "chat_template.json"),
    *("tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt", "merges.txt"),
    *("special_tokens_map.json", "added_tokens.json"),
)
_SECONDS_TO_ANSWER = 20
_USE_A_FOLDER = (
    "To use a copy, put its config.json, tokenizer files and .safetensors in a folder, and give "
    "load() that folder, or set ATTNLAB_MODEL to it. Only lesson 14 needs a model."
)


class _Progress(tqdm):  # type: ignore[misc]
    """As text on stdout, which a notebook shows without widgets, and not as an error."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        options.pop("name", None)
        options.update(file=sys.stdout, ncols=90, disable=(options.get("total") or 0) < 2**20)
        super().__init__(*arguments, **options)


def _lacking(folder: Path) -> list[str]:
    needs = {"config.json": ["config.json"], "a .safetensors file": ["*.safetensors"]}
    needs["a tokenizer"] = ["tokenizer.json", "tokenizer.model", "vocab.json"]
    return [n for n, names in needs.items() if not any(any(folder.glob(x)) for x in names)]


def _cached(name: str) -> Path | None:
    try:
        folder = Path(hf_hub_download(name, "config.json", local_files_only=True)).parent
    except errors.LocalEntryNotFoundError:
        return None
    return None if _lacking(folder) else folder


def _download(name: str) -> Path:
    try:
        listed = HfApi().model_info(name, timeout=_SECONDS_TO_ANSWER).siblings or []
        files = [f.rfilename for f in listed if f.rfilename.endswith(_WANTED)]
        files = [file for file in files if "/" not in file]
        if not any(file.endswith(".safetensors") for file in files):
            raise ModelError(f"{name} has no .safetensors weights. Choose another model.")
        print(f"Downloading {name} to {constants.HF_HUB_CACHE}", flush=True)
        # config.json comes last, so that a download that was cut short is never taken for whole.
        for file in sorted(files, key=lambda file: file == "config.json"):
            path = hf_hub_download(name, file, tqdm_class=_Progress)
        return Path(path).parent
    except (errors.RepositoryNotFoundError, errors.GatedRepoError):
        raise ModelError(
            f"{name!r} is neither a folder nor a model that Hugging Face lets you download. Check "
            f"the spelling. {_USE_A_FOLDER}"
        ) from None
    except ModelError:
        raise
    except Exception as error:  # the hub's client raises its HTTP library's own errors
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ModelError(
            f"{name} is not on this machine, and could not be downloaded: {reason}\nIf you are "
            f"offline, connect and try again. {_USE_A_FOLDER}"
        ) from None


def _folder_of(model: str) -> Path:
    if (folder := Path(model).expanduser()).is_dir():
        if lacking := _lacking(folder):
            raise ModelError(f"The folder {folder} lacks {' and '.join(lacking)}. {_USE_A_FOLDER}")
        return folder
    try:
        return _cached(model) or _download(model)
    except errors.HFValidationError:
        raise ModelError(f"There is no folder {model}. {_USE_A_FOLDER}") from None


def load(
    model: str | os.PathLike[str] | None = None,
    *,
    attention: str = "attnlab",
    dtype: torch.dtype = torch.float32,
) -> tuple[Any, Any]:
    """A language model, ready for inference, and its tokenizer, which pads on the left.

    `model` is a name on Hugging Face or a folder: by default ATTNLAB_MODEL, or else SmolLM2-135M.
    What has been downloaded once is used without the network.
    """
    folder = _folder_of(os.fspath(model or os.environ.get("ATTNLAB_MODEL") or DEFAULT_MODEL))
    if "attnlab" not in AttentionInterface():
        register()
    had_bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()  # reading the weights takes a moment, and its bar goes to stderr
    try:
        tokenizer: Any = AutoTokenizer.from_pretrained(folder, padding_side="left")
        loaded: Any = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    except Exception as error:  # a damaged file raises the error of whichever library reads it
        raise ModelError(
            f"The model in {folder} cannot be loaded: {error}\nIf a file is damaged, replace it."
        ) from error
    finally:
        if had_bars:
            logging.enable_progress_bar()
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    loaded.set_attn_implementation(attention)
    if loaded.config._attn_implementation != attention:
        kind = loaded.config.model_type
        raise ModelError(f"A {kind} model cannot change its attention. Choose another model.")
    return loaded.eval().requires_grad_(False), tokenizer
