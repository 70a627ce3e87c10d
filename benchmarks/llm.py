"""examples/llm beside transformers and llama.cpp, at batch 1.

python benchmarks/llm.py MODEL [--random] [--backends cuda wgpu] [--peers eager compiled] [--llama-bench PATH]

MODEL is a folder or a name on the hub. --random takes its tokenizer for a model of Qwen2.5-0.5B's shape.
Each rate is the median of 5 runs, with every token read by the host before the next.
"""

import argparse
import json
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLE = Path(__file__).parents[1] / "examples" / "llm"
sys.path[0] = str(EXAMPLE)  # this folder has a `kernels`, which transformers would take for its own

import checkpoint  # noqa: E402
import generate  # noqa: E402
from llama import Llama  # noqa: E402

import kbuild  # noqa: E402

RUNS, SHORT_PROMPT = 5, 32
SHAPE = {
    "num_hidden_layers": 24,
    "hidden_size": 896,
    "intermediate_size": 4864,
    "num_attention_heads": 14,
    "num_key_value_heads": 2,
    "vocab_size": 151936,
    "tie_word_embeddings": True,
}


def with_random_weights(folder, into):
    import torch
    from transformers import AutoModelForCausalLM, Qwen2Config

    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = AutoModelForCausalLM.from_config(Qwen2Config(**SHAPE), dtype=torch.bfloat16)
    model.save_pretrained(into)
    shutil.copy(folder / "tokenizer.json", into)
    return into


def report(name, tokens, options):
    """`tokens(prompt, count)` yields them."""

    def times(length, count):
        start = time.perf_counter()
        return [time.perf_counter() - start for _ in tokens(list(range(100, 100 + length)), count)]

    def median(measure):
        return statistics.median([measure() for _ in range(2 + RUNS)][2:])

    def rate():
        own = times(SHORT_PROMPT, options.tokens)
        return (len(own) - 1) / (own[-1] - own[0])

    prefills = (
        f"{length}: {1e3 * median(lambda n=length: times(n, 1)[0]):.2f}" for length in options.prefill
    )
    print(f"{name}: {median(rate):.1f} tokens/s; prefill in ms, {', '.join(prefills)}", flush=True)


def ours(folder, backend, options):
    library, dtype = (
        kbuild.load(generate.bundle_for(backend), backend),
        "bf16" if backend == "cuda" else "f32",
    )
    model = Llama(
        library, checkpoint.read_config(folder), checkpoint.Weights(folder), dtype, options.capacity
    )
    report(f"kbuild on {backend}, {dtype}", model.generate, options)
    seconds = []
    for length in range(options.prefill[0] - RUNS, options.prefill[0]):
        start = time.perf_counter()
        next(model.generate(range(length), 1))
        seconds.append(time.perf_counter() - start)
    print(f"  prefill at a new length near {options.prefill[0]}: {1e3 * statistics.median(seconds):.2f} ms")


def first_token(folder, backend):
    """From the start of a process to its first text, less the time that it says it read weights."""
    command = [sys.executable, EXAMPLE / "generate.py", "--model", folder, "--backend", backend]
    start = time.perf_counter()
    with subprocess.Popen([*command, "--tokens", "1", "Once upon a time"], stdout=-1, stderr=-1) as child:
        child.stdout.read(1)
        seconds, said = time.perf_counter() - start, child.stderr.read().decode()
    return seconds - float(re.search(r"weights ([\d.]+) s", said)[1])


def transformers(folder, device, is_compiled, options):
    """Its model in a plain loop, which is quicker than `generate`. Prefill is compiled for each length."""
    import torch
    from transformers import AutoModelForCausalLM, DynamicCache, StaticCache

    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).to(device)
    static = StaticCache(config=model.config, max_cache_len=SHORT_PROMPT + options.tokens)

    def choose(ids, cache):
        return model(ids, past_key_values=cache, logits_to_keep=1).logits.argmax(-1)

    fast = torch.compile(choose, mode="reduce-overhead", dynamic=False) if is_compiled else choose

    @torch.no_grad()
    def tokens(prompt, count):
        ids = torch.tensor([prompt], device=device)
        if count == 1:
            yield fast(ids, None).item()
            return
        cache = static if is_compiled else DynamicCache(config=model.config)
        cache.reset()
        for number in range(count):
            ids = (fast if number else choose)(ids, cache).clone()
            yield ids.item()

    report(f"transformers, {'compiled with a static cache' if is_compiled else 'eager'}", tokens, options)


def llama_cpp(options):
    lengths = ",".join(map(str, options.prefill))
    command = [*options.llama_bench, "-p", lengths, "-n", str(options.tokens), "-r", str(RUNS), "-o", "json"]
    for one in json.loads(subprocess.run(command, capture_output=True, check=True).stdout):
        seconds = statistics.median(one["samples_ns"]) / 1e9
        figure = f"{one['n_gen'] / seconds:.1f} tokens/s" if one["n_gen"] else f"{1e3 * seconds:.2f} ms"
        print(f"llama.cpp, {one['model_type']}, a prompt of {one['n_prompt']}: {figure}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--random", action="store_true")
    parser.add_argument("--backends", nargs="*", default=["cuda", "wgpu"])
    parser.add_argument("--peers", nargs="*", default=["eager", "compiled"], choices=["eager", "compiled"])
    parser.add_argument("--llama-bench", type=str.split, metavar="'llama-bench -m FILE.gguf'")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--prefill", nargs="+", type=int, default=[512])
    options = parser.parse_args()
    options.capacity = max(SHORT_PROMPT, *options.prefill) + options.tokens
    with tempfile.TemporaryDirectory() as room:
        folder = checkpoint.folder_of(options.model)
        folder = with_random_weights(folder, Path(room)) if options.random else folder
        for backend in options.backends:
            ours(folder, backend, options)
            seconds = statistics.median(first_token(folder, backend) for _ in range(3))
            print(f"  the first token, from the process's start and less the weights: {seconds:.2f} s")
        for peer in options.peers:
            transformers(
                folder, "cpu" if options.backends == ["cpu"] else "cuda", peer == "compiled", options
            )
    if options.llama_bench:
        llama_cpp(options)


if __name__ == "__main__":
    main()
