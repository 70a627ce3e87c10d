"""A Llama as calls of the kernels in specs/. Its weights, its cache and its tokens stay on the device."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from checkpoint import Config, Weights

import kbuild
from kbuild import Array

# A long prompt goes in pieces of this many tokens, which bounds the memory of the activations.
PIECE = 2048
KEPT_RECORDINGS = 8


@dataclass(frozen=True)
class Layer:
    first_gain: Array
    qkv: Array
    qkv_bias: Array | None
    out: Array
    out_bias: Array | None
    second_gain: Array
    gate: Array
    up: Array
    down: Array
    cache: Array


class Llama:
    def __init__(
        self, library: kbuild.Library, config: Config, weights: Weights, dtype: str, capacity: int
    ) -> None:
        """`capacity` is the most tokens that it will hold."""
        self.library, self.config, self.dtype = library, config, dtype

        def stacked(*names: str) -> Array:
            parts = [weights[name] for name in names]
            return library.array(np.concatenate(parts) if len(parts) > 1 else parts[0], dtype)

        def layer(at: str) -> Layer:
            def projections(letters: str, part: str) -> list[str]:
                return [f"{at}.self_attn.{letter}_proj.{part}" for letter in letters]

            def bias(letters: str) -> Array | None:
                names = projections(letters, "bias")
                return stacked(*names) if names[0] in weights else None

            return Layer(
                stacked(f"{at}.input_layernorm.weight"),
                stacked(*projections("qkv", "weight")),
                bias("qkv"),
                stacked(*projections("o", "weight")),
                bias("o"),
                stacked(f"{at}.post_attention_layernorm.weight"),
                *(stacked(f"{at}.mlp.{name}_proj.weight") for name in ("gate", "up", "down")),
                library.zeros((capacity, 2 * config.shared, config.dim), dtype),
            )

        self.turns = library.array(config.turns(capacity))
        self.table, self.gain = stacked("model.embed_tokens.weight"), stacked("model.norm.weight")
        self.head = stacked("lm_head.weight") if "lm_head.weight" in weights else self.table
        self.layers = [layer(f"model.layers.{number}") for number in range(config.layers)]
        self.start, self.logits = library.zeros(1, "i32"), library.zeros(config.vocab)
        self.tokens, self.chosen = library.zeros(capacity, "i32"), library.zeros(1, "i32")
        self._recordings: dict[tuple[int, bool], kbuild.Recording | None] = {}

    def step(self, m: int, *, chooses: bool = True) -> None:
        """Runs the next `m` tokens. A step that comes again is recorded, and then is one submission."""
        if (key := (m, chooses)) not in self._recordings:
            recording = None
            self._call_kernels(*key)
        else:
            if (recording := self._recordings.pop(key)) is None:
                with self.library.record() as recording:
                    self._call_kernels(*key)
            recording()
        self._recordings = dict([*self._recordings.items(), (key, recording)][-KEPT_RECORDINGS:])

    def _call_kernels(self, m: int, chooses: bool) -> None:
        kernels, own, start = self.library, self.config, self.start
        norm, linear, rotate, attend, gated = map(
            kernels.get, ("norm", "linear", "rotate", "attend", "gated")
        )

        def room(*shape: int) -> Array:
            return kernels.zeros((m, *shape), self.dtype)

        x, other, normed, inner = room(own.width), room(own.width), room(own.width), room(own.inner)
        z, q = (room(own.heads + 2 * own.shared, own.dim) for _ in range(2))
        o = room(own.heads, own.dim)
        flat_z, flat_o = z.reshape(m, -1), o.reshape(m, -1)
        kernels["embed"](self.table, self.tokens, start, x)
        for layer in self.layers:
            norm(x, layer.first_gain, normed, own.eps)
            linear(normed, layer.qkv, bias=layer.qkv_bias, y=flat_z)
            rotate(z, self.turns, start, layer.cache, q)
            attend(q, layer.cache, start, o)
            linear(flat_o, layer.out, bias=layer.out_bias, residual=x, y=other)
            norm(other, layer.second_gain, normed, own.eps)
            gated(normed, layer.gate, layer.up, inner)
            linear(inner, layer.down, residual=other, y=x)
        if chooses:
            kernels["head"](norm(x, self.gain, normed, own.eps), self.head, self.logits)
            kernels["choose"](self.logits, self.tokens, start, self.chosen, m)

    def generate(self, prompt: Sequence[int], count: int) -> Iterator[int]:
        """The `count` likeliest tokens after the prompt, one by one. `logits` are those of the latest."""
        self.tokens.write(np.pad(np.int32(prompt), (0, len(self.tokens) - len(prompt))))
        for first in range(0, len(prompt), PIECE):
            self.start.write(first)
            self.step(min(PIECE, len(prompt) - first), chooses=first + PIECE >= len(prompt))
        for number in range(count):
            if number:
                self.step(1)
            yield int(self.chosen.numpy()[0])
