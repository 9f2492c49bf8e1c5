"""Whole models: their memory, and how soon another process has them."""

import gc
import json
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from suite.bench import Bench, Case, Rows, torch, used, verify
from suite.load import attach_all, build_package, random_weights, safetensors_header
from suite.measure import KIB, MIB, ROUNDS, timed
from suite.rows import Row, Target

RIVAL = "transformers"
TENSORS = 12_000
SHARDS = 12
TOKENS = 24
GENERATIONS = 11
LLAMA_8B = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}
LLAMA_SMALL = LLAMA_8B | {
    "hidden_size": 512,
    "intermediate_size": 1792,
    "num_hidden_layers": 2,
    "vocab_size": 8192,
}


def memory_row(work: str, size: int, taken: int) -> Row:
    limit = round(1.02 * size / MIB + 4, 1)
    return Row(work, taken / MIB, "MiB", {"its bytes": size / MIB}, [Target(limit)])


def tensors(bench: Bench) -> Rows:
    from safetensors.torch import load_file

    count = bench.scaled(TENSORS)
    shapes = {f"experts.{i}.weight": [48] if i % 2 else [768, KIB // 2] for i in range(count)}
    source, size = random_weights(bench, shapes)
    before = used()
    bench.run("gpufs", "load", source, "experts")
    yield memory_row(f"memory of {count:,} loaded tensors", size, used() - before)

    torch.ones(1).to(bench.torch_device)
    gpufs, ours, theirs = build_package(bench), [], []
    for _ in range(ROUNDS):
        loaded = attached = dict[str, Any]()
        gc.collect()
        took, attached = attach_all(gpufs, "experts")
        ours.append(took * 1e3)
        gc.collect()
        took, loaded = bench.time_torch(load_file, source, bench.torch_device)
        theirs.append(took * 1e3)
    for name, tensor in loaded.items():
        verify(torch.equal(attached[name].view(torch.int16), tensor.view(torch.int16)), f"{name} differs")
    yield memory_row("the same, attached", size, used() - before)
    beside = {"load_file": statistics.median(theirs)}
    yield Row(
        "attach them as torch tensors", statistics.median(ours), "ms", beside, [Target(10, "load_file")]
    )


def write_shard(path: Path, weights: dict[str, Any]) -> None:
    with path.open("wb") as file:
        file.write(safetensors_header({name: list(tensor.shape) for name, tensor in weights.items()})[0])
        for tensor in weights.values():
            for piece in tensor.view(-1).view(torch.uint8).split(16 * MIB):
                file.write(piece.cpu().numpy())


def make_llama(bench: Bench, folder: Path) -> int:
    """Saves random weights, and gives their size. save_pretrained would take longer than all the rest."""
    import transformers

    bench.tmpfs.with_name("random").unlink(missing_ok=True)
    config = transformers.LlamaConfig(
        architectures=["LlamaForCausalLM"], **(LLAMA_SMALL if bench.small else LLAMA_8B)
    )
    with torch.device(bench.torch_device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.config.save_pretrained(folder)
    weights = model.state_dict()
    names = sorted(weights, key=lambda name: weights[name].numel())
    shards = {f"model-{i + 1:05}-of-{SHARDS:05}.safetensors": names[i::SHARDS] for i in range(SHARDS)}
    homes = {name: shard for shard, held in shards.items() for name in held}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": homes}))
    contents = ({name: weights[name] for name in held} for held in shards.values())
    with ThreadPoolExecutor(SHARDS) as pool:
        list(pool.map(write_shard, (folder / shard for shard in shards), contents))
    return sum(tensor.nbytes for tensor in weights.values())


def start_newcomer(*words: object) -> subprocess.Popen[str]:
    """A process that does its imports and starts CUDA, and loads the model once when told to."""
    command, top = [sys.executable, "-m", "suite.newcomer", *map(str, words)], Path(__file__).parents[1]
    return subprocess.Popen(command, cwd=top, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def load_in(newcomer: subprocess.Popen[str]) -> tuple[float, str]:
    """Gives the seconds, and a digest of the model's logits."""
    said = newcomer.communicate("go\n")[0].split()
    verify(newcomer.returncode == 0, "a process could not load the model")
    return float(said[-2]), said[-1]


def generation_row(bench: Bench, ours: Any, theirs: Any) -> Row:
    prompt = torch.arange(3, 19, device=bench.torch_device)[None]
    options = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS, "do_sample": False, "pad_token_id": 0}

    def generate(model: Any) -> Any:
        return model.generate(prompt, attention_mask=torch.ones_like(prompt), **options).tolist()

    verify(generate(ours) == generate(theirs), "the generated tokens differ")
    seconds: dict[Any, list[float]] = {ours: [], theirs: []}
    for turn in range(ROUNDS if bench.small else GENERATIONS):
        for model in (ours, theirs) if turn % 2 else (theirs, ours):
            seconds[model].append(timed(partial(generate, model)))
    rate, beside = (TOKENS / statistics.median(seconds[model]) for model in (ours, theirs))
    return Row("generation with it", rate, "tokens/s", {RIVAL: beside}, [Target(0.99, RIVAL)])


def llama(bench: Bench) -> Rows:
    folder, path = bench.tmpfs / "llama", Path("llama").resolve()
    build_package(bench)
    words = folder, path, bench.torch_device
    from suite.newcomer import LOADERS

    newcomers = {way: [start_newcomer(way, *words) for _ in range(ROUNDS)] for way in LOADERS}
    size = make_llama(bench, folder)
    for newcomer in (*newcomers["gpufs"], *newcomers[RIVAL]):
        verify(newcomer.stdout and newcomer.stdout.readline() == "ready\n", "a process did not start")
    name, before, start = f"a {size / 1e9:.3g} GB Llama", used(), time.perf_counter()
    ours = LOADERS["gpufs"](*words)
    yield Row(f"first from_pretrained of {name}", time.perf_counter() - start, "s")
    yield memory_row("its memory, attached", size, used() - before)

    results = {way: list(map(load_in, each)) for way, each in newcomers.items()}
    verify(len({digest for each in results.values() for _, digest in each}) == 1, "the logits differ")
    times = {way: statistics.median(seconds for seconds, _ in each) * 1e3 for way, each in results.items()}
    yield Row("a second process's from_pretrained", times.pop("gpufs"), "ms", times, [Target(25, RIVAL)])
    yield generation_row(bench, ours, LOADERS[RIVAL](*words))


CASES = [Case("tensors", tensors, 90), Case("llama", llama, 240)]
