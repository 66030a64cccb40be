"""Fingerprints of weights and files, for keying caches and tying results to a model."""

import hashlib
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import nn


def weights_digest(module: "nn.Module") -> str:
    """A SHA-256 of all tensors. It leaves out their names, which transformers changes at times."""
    import torch  # late, since ONNX exports are run without it

    digests = []
    for tensor in module.state_dict().values():
        digest = hashlib.sha256(f"{tensor.dtype}{list(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
        digests.append(digest.digest())
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()


def settings_of(model: Any, processor: Any) -> Any:
    """What decides a model's answers besides its weights. An upgrade of transformers keeps it."""
    return model.config.fingerprint(), json.loads(processor.to_json_string())


def file_digest(path: str | Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest_if_readable(path: str | Path) -> str | None:
    """It shows whether a file is still the same, which its size and time do not."""
    try:
        return file_digest(path)
    except OSError:
        return None


def value_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()
