"""Reads a Llama-family checkpoint, from a folder or from the Hugging Face hub."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (it gives NumPy the bf16 that most checkpoints hold)
import numpy as np
from safetensors import safe_open

FAMILIES = ("llama", "mistral", "qwen2")


class Unsupported(Exception):
    """The checkpoint is not one that this example runs."""


def folder_of(name: str) -> Path:
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import snapshot_download

    try:
        wanted = ["config.json", "generation_config.json", "tokenizer.json", "model*.safetensors"]
        return Path(snapshot_download(name, allow_patterns=wanted))
    except Exception as error:  # the hub's client has many of its own
        raise Unsupported(f"{name} is no folder, and the hub did not give it: {error}") from None


@dataclass(frozen=True)
class Config:
    layers: int
    width: int
    inner: int
    heads: int
    shared: int
    """The heads of keys and values."""
    dim: int
    vocab: int
    eps: float
    rope: dict[str, Any]
    most_tokens: int
    stops: tuple[int, ...]

    def turns(self, capacity: int) -> np.ndarray:
        """The cosine and the sine of each position's angles."""
        rope, kind = self.rope, self.rope.get("rope_type") or self.rope.get("type") or "default"
        speeds = 1 / np.float32(rope["rope_theta"]) ** (np.arange(0, self.dim, 2, np.float32) / self.dim)
        if kind == "llama3":  # slow rotations are stretched, fast ones are kept, and those between are mixed
            low, high = rope["low_freq_factor"], rope["high_freq_factor"]
            kept = (rope["original_max_position_embeddings"] * speeds / math.tau - low) / (high - low)
            speeds *= kept.clip(0, 1) + (1 - kept.clip(0, 1)) / rope["factor"]
        elif kind == "linear":
            speeds /= rope["factor"]
        elif kind != "default":
            raise Unsupported(f"its rope_type is {kind}; this runs default, linear and llama3")
        angles = np.arange(capacity, dtype=np.float32)[:, None] * speeds
        return np.stack([np.cos(angles), np.sin(angles)], 1)


def read_config(folder: Path) -> Config:
    own = json.loads((folder / "config.json").read_bytes())
    if own.get("model_type") not in FAMILIES:
        raise Unsupported(f"its model_type is {own.get('model_type')}; this runs {', '.join(FAMILIES)}")
    if own.get("hidden_act", "silu") != "silu" or own.get("mlp_bias") or own.get("quantization_config"):
        raise Unsupported("this runs unquantised models whose MLP has silu and no bias")
    heads, path = own["num_attention_heads"], folder / "generation_config.json"
    stops = (json.loads(path.read_bytes()) if path.exists() else {}).get(
        "eos_token_id", own.get("eos_token_id")
    )
    window = own.get("sliding_window") if own.get("use_sliding_window", True) else None
    return Config(
        layers=own["num_hidden_layers"],
        width=own["hidden_size"],
        inner=own["intermediate_size"],
        heads=heads,
        shared=own.get("num_key_value_heads") or heads,
        dim=own.get("head_dim") or own["hidden_size"] // heads,
        vocab=own["vocab_size"],
        eps=own["rms_norm_eps"],
        rope={"rope_theta": own.get("rope_theta", 1e4)}
        | (own.get("rope_parameters") or own.get("rope_scaling") or {}),
        most_tokens=window or own["max_position_embeddings"],
        stops=tuple(stops if isinstance(stops, list) else [stops]),
    )


class Weights:
    """Each tensor is read when it is asked for, so the host never holds the whole model."""

    def __init__(self, folder: Path) -> None:
        files = [safe_open(path, "np") for path in sorted(folder.glob("*.safetensors"))]
        self._files = {name: file for file in files for name in file.keys()}  # noqa: SIM118 (it is no dict)
        if "model.embed_tokens.weight" not in self._files:
            raise Unsupported(f"{folder} has no .safetensors file with model.embed_tokens.weight")

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._files:
            raise Unsupported(f"the checkpoint has no {name}")
        return self._files[name].get_tensor(name)
