"""Finds the files of pretrained models, and fetches those that are missing."""

from pathlib import Path

import huggingface_hub
from huggingface_hub.utils import disable_progress_bars

from fairset.data import storage
from fairset.errors import InputError

DINO = "facebook/dinov2-small"
RESNET = "timm/resnet18.a1_in1k"
MODEL_FILES = ("config.json", "model.safetensors")


def model_file(model: str, file: str) -> Path:
    """A file of a model in a local folder or on Hugging Face. The hub is asked only if its cache lacks the file."""
    if Path(model).is_dir():
        if not Path(model, file).is_file():
            raise InputError(f"{model} has no {file}. Give a model's folder, with safetensors weights.")
        return Path(model, file)
    try:
        disable_progress_bars()
        cached = huggingface_hub.try_to_load_from_cache(model, file)
        return Path(cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(model, file))
    except Exception as error:  # The hub's client raises errors of many unrelated kinds.
        raise InputError(
            f"The weights of {model} could not be fetched ({type(error).__name__}). Check the name and the connection "
            f"to huggingface.co, or run `hf download {model}` elsewhere and point HF_HOME at a copy of that cache."
        ) from None


def weights_file(name: str) -> Path:
    """A file by its path or URI, or as `owner/model/file` on Hugging Face."""
    if (path := storage.location(name)).is_file():
        return storage.local(path)
    if path.is_absolute() or name.count("/") < 2:
        raise InputError(f"{name} is neither a file nor owner/model/file on Hugging Face.")
    *model, file = name.split("/", 2)
    return model_file("/".join(model), file)


def weights_folder(model: str, *more_files: str) -> Path:
    return [model_file(model, file) for file in (*more_files, *MODEL_FILES)][-1].parent
