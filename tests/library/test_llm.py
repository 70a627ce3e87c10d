"""examples/llm against transformers, with real weights in f32."""

import subprocess
import sys
from importlib import import_module

import numpy as np
import pytest
from support.projects import REPOSITORY, need
from support.sampling import RUNS_ALL

import kbuild

EXAMPLE = REPOSITORY / "examples" / "llm"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "The capital of France is"
TOKENS = 64 if RUNS_ALL else 3


@pytest.fixture(scope="module")
def example():
    pytest.importorskip("transformers")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLE)
        yield import_module("checkpoint"), import_module("llama")


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    def made(backend):
        need(backend)
        if not (path := folder / f"{backend}.kbundle").exists():
            kbuild.build(EXAMPLE / "specs", build_dir=folder / backend, targets=[backend], probe=RUNS_ALL)
            kbuild.bundle(folder / backend, path)
        return path

    folder = tmp_path_factory.mktemp("llm")
    return made


def assert_same_tokens(example, library, folder, prompt, count):
    import torch
    from transformers import AutoModelForCausalLM

    checkpoint, llama = example
    config, weights = checkpoint.read_config(folder), checkpoint.Weights(folder)
    model = llama.Llama(library, config, weights, "f32", len(prompt) + count)
    tokens, logits = zip(*((one, model.logits.numpy()) for one in model.generate(prompt, count)), strict=True)
    with torch.no_grad():
        theirs = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        wanted = theirs(torch.tensor([[*prompt, *tokens[:-1]]])).logits[0, -count:].numpy()
    assert list(tokens) == wanted.argmax(1).tolist()
    np.testing.assert_allclose(logits, wanted, atol=2e-5 * np.abs(wanted).max())


@pytest.mark.parametrize("backend", ["cpu", "wgpu"])
def test_logits_and_greedy_tokens_are_those_of_transformers(example, bundle, backend):
    from tokenizers import Tokenizer

    folder = example[0].folder_of(MODEL)
    prompt = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(PROMPT).ids
    assert_same_tokens(example, kbuild.load(bundle(backend)), folder, prompt, TOKENS)


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("family", ["Llama", "Qwen2"])
def test_other_shapes_run_with_a_prompt_in_pieces(example, bundle, tmp_path, monkeypatch, backend, family):
    import torch
    import transformers

    factors = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    rope = {"rope_type": "llama3", "rope_theta": 500.0, "original_max_position_embeddings": 32, **factors}
    sizes = {"hidden_size": 72, "intermediate_size": 100, "num_attention_heads": 6, "num_key_value_heads": 2}
    own = {"rope_parameters": rope, "attention_bias": True, "head_dim": 16} if family == "Llama" else {}
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(num_hidden_layers=2, vocab_size=301, **sizes, **own)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for one in model.parameters():
        one.data += 0.1 * torch.randn_like(one)
    model.save_pretrained(tmp_path, max_shard_size="200KB")
    monkeypatch.setattr(example[1], "PIECE", 32)
    assert_same_tokens(example, kbuild.load(bundle(backend)), tmp_path, list(range(70)), 8)


def test_the_program_streams_text_with_neither_torch_nor_a_compiler(example, bundle):
    options = ["--bundle", bundle("cpu"), "--model", example[0].folder_of(MODEL), "--tokens", "2", PROMPT]
    command = [sys.executable, "-X", "importtime", EXAMPLE / "generate.py", *options]
    done = subprocess.run(command, env={"PATH": "", "PYTHONPATH": REPOSITORY}, capture_output=True, text=True)
    assert done.stdout == " Paris.\n", done.stderr[-2000:]
    assert "torch" not in done.stderr
