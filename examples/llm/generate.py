"""Continues a prompt with a Llama-family model, greedily. The kernels are built at the first use."""

import argparse
import os
import sys
import time
from pathlib import Path

import checkpoint
from llama import Llama
from safetensors import SafetensorError
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import kbuild

HERE = Path(__file__).resolve().parent
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def bundle_for(backend: str, folder: Path = HERE / "build") -> Path:
    """Only making it needs a compiler."""
    bundle, specs = folder / f"{backend}.kbundle", HERE / "specs"
    if not bundle.exists() or any(one.stat().st_mtime > bundle.stat().st_mtime for one in specs.iterdir()):
        print(f"Building, checking and timing the kernels for {backend}, once.", file=sys.stderr)
        for failure in kbuild.build(specs, build_dir=folder / backend, targets=[backend]).failures:
            print(f"warning: {failure.entrypoint_name} is left out: {failure.reason}", file=sys.stderr)
        kbuild.bundle(folder / backend, bundle)
        bundle.touch()
    return bundle


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--backend", choices=["cpu", "cuda", "wgpu"], default="cpu")
    parser.add_argument("--tokens", type=int, default=64, help="the most to generate (default: 64)")
    parser.add_argument(
        "--model", default=DEFAULT_MODEL, help=f"a folder, or a name on the hub ({DEFAULT_MODEL})"
    )
    parser.add_argument("--dtype", choices=["f32", "bf16"], help="default: bf16 on cuda, and f32 elsewhere")
    parser.add_argument("--bundle", type=Path, help="run these kernels, and build nothing")
    options = parser.parse_args()
    if options.tokens < 1:
        parser.error("--tokens takes 1 or more")
    if options.dtype == "bf16" and options.backend != "cuda":
        parser.error("specs/ builds bf16 only for cuda")
    return options


def main(options: argparse.Namespace) -> None:
    folder = checkpoint.folder_of(options.model)
    config = checkpoint.read_config(folder)
    tokenizer = Tokenizer.from_str((folder / "tokenizer.json").read_text("utf-8"))
    prompt = tokenizer.encode(os.fsencode(options.prompt).decode()).ids
    if not prompt:
        sys.exit("error: the prompt is empty")
    if (capacity := len(prompt) + options.tokens) > config.most_tokens:
        sys.exit(f"error: the prompt and --tokens make {capacity}, and this model takes {config.most_tokens}")
    library = kbuild.load(options.bundle or bundle_for(options.backend), options.backend)
    library.zeros(1)  # which starts the device
    dtype, before = options.dtype or ("bf16" if options.backend == "cuda" else "f32"), time.perf_counter()
    model = Llama(library, config, checkpoint.Weights(folder), dtype, capacity)
    times, text = [time.perf_counter()], DecodeStream(prompt, skip_special_tokens=True)
    for token in model.generate(prompt, options.tokens):
        times.append(time.perf_counter())
        if token in config.stops:
            break
        print(text.step(tokenizer, token) or "", end="", flush=True)
    print(flush=True)
    rate = f", then {(len(times) - 2) / (times[-1] - times[1]):.1f} tokens/s" if len(times) > 2 else ""
    print(f"weights {times[0] - before:.3f} s, prompt {times[1] - times[0]:.3f} s{rate}", file=sys.stderr)


if __name__ == "__main__":
    try:
        main(read_options())
    except (checkpoint.Unsupported, kbuild.Error, OSError, SafetensorError, UnicodeError) as error:
        sys.exit(f"error: {error}")
