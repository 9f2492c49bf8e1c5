"""Whole models: their memory, and how soon another process has them."""

import gc
import json
import os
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
from suite.measure import KIB, MIB, ROUNDS, take_turns, timed
from suite.rows import Row, Target

RIVAL = "transformers"
TENSORS = 12_000
SHARDS = 12
TOKENS = 24
GENERATIONS = 7
SHARERS = 8
LLAMA_8B = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}
MIXTRAL = LLAMA_8B | {"num_hidden_layers": 5, "num_local_experts": 8, "vocab_size": 32000}
SMALL_SIZES = {
    "hidden_size": 512,
    "intermediate_size": 1792,
    "num_hidden_layers": 2,
    "vocab_size": 8192,
}


def llama_shapes(bench: Bench) -> dict[str, tuple[int, ...]]:
    config = LLAMA_8B | (SMALL_SIZES if bench.small else {})
    width, inner = config["hidden_size"], config["intermediate_size"]
    keys = width // config["num_attention_heads"] * config["num_key_value_heads"]
    heights = {"q": width, "k": keys, "v": keys, "o": width, "gate": inner, "up": inner}
    layer: dict[str, tuple[int, ...]] = {name: (height, width) for name, height in heights.items()}
    layer |= {"down": (width, inner), "norm1": (width,), "norm2": (width,)}
    layers = range(config["num_hidden_layers"])
    shapes = {f"layers.{number}.{name}": shape for number in layers for name, shape in layer.items()}
    return shapes | dict.fromkeys(("embed", "head"), (config["vocab_size"], width)) | {"norm": (width,)}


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
            for piece in tensor.reshape(-1).view(torch.uint8).split(16 * MIB):
                file.write(piece.cpu().numpy())


def make_model(bench: Bench, folder: Path, architecture: str, sizes: dict[str, int]) -> int:
    """Saves random weights, and gives their size. save_pretrained would take longer than all the rest."""
    import transformers
    from transformers.core_model_loading import revert_weight_conversion

    bench.tmpfs.with_name("random").unlink(missing_ok=True)
    kind = getattr(transformers, architecture).config_class
    config = kind(architectures=[architecture], **sizes | (SMALL_SIZES if bench.small else {}))
    with torch.device(bench.torch_device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.config.save_pretrained(folder)
    weights = revert_weight_conversion(model, model.state_dict())
    names = sorted(weights, key=lambda name: weights[name].numel())
    shards = {f"model-{i + 1:05}-of-{SHARDS:05}.safetensors": names[i::SHARDS] for i in range(SHARDS)}
    homes = {name: shard for shard, held in shards.items() for name in held}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": homes}))
    contents = ({name: weights[name] for name in held} for held in shards.values())
    with ThreadPoolExecutor(SHARDS) as pool:
        list(pool.map(write_shard, (folder / shard for shard in shards), contents))
    return sum(tensor.nbytes for tensor in weights.values())


def make_llama(bench: Bench, folder: Path) -> int:
    return make_model(bench, folder, "LlamaForCausalLM", LLAMA_8B)


class Newcomer:
    """A process that does its imports and starts CUDA, and then loads a model once, when it is told to."""

    def __init__(self, bench: Bench, way: str, folder: Path, dtype: str = "bfloat16") -> None:
        command = [sys.executable, "-m", "suite.newcomer", way, str(folder), dtype, bench.torch_device]
        places = os.pathsep.join([str(Path(__file__).parents[1]), os.environ["PYTHONPATH"]])
        self._started = time.perf_counter()
        self._process = subprocess.Popen(
            command,
            env=os.environ | {"PYTHONPATH": places},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.call_ms = self.host_mib = self.whole_seconds = 0.0

    def hear(self) -> list[str]:
        words = self._process.stdout.readline().split() if self._process.stdout else []
        verify(words, "a process could not load the model")
        return words

    def load(self) -> "Newcomer":
        print(file=self._process.stdin, flush=True)
        seconds, self.host_mib = map(float, self.hear())
        self.call_ms, self.whole_seconds = seconds * 1e3, time.perf_counter() - self._started
        return self

    def start_and_load(self) -> "Newcomer":
        self.hear()
        return self.load()

    def digest(self) -> str:
        """Of the model's logits. The process then ends."""
        said = self._process.communicate("\n")[0]
        verify(self._process.returncode == 0, "a process could not run the model")
        return said


def await_all(*newcomers: Newcomer) -> None:
    for newcomer in newcomers:
        newcomer.hear()
    gc.collect()
    torch.cuda.empty_cache()


def verify_logits(*newcomers: Newcomer) -> None:
    with ThreadPoolExecutor(len(newcomers)) as pool:
        verify(len(set(pool.map(Newcomer.digest, newcomers))) == 1, "the logits differ")


def taken_on_device(bench: Bench) -> int:
    """By all processes."""
    if not bench.on_gpu:
        return used()
    free, whole = torch.cuda.mem_get_info(bench.torch_device)
    return int(whole - free)


def start_three(bench: Bench, folder: Path, dtype: str) -> list[Newcomer]:
    return [Newcomer(bench, way, folder, dtype) for way in ("gpufs", "gpufs", RIVAL)]


def converted_rows(work: str, size: int, newcomers: list[Newcomer]) -> Rows:
    first, second, rival = (newcomer.load() for newcomer in newcomers)
    verify_logits(*newcomers)
    beside = {RIVAL: rival.call_ms}
    yield Row(f"first from_pretrained, {work}", first.call_ms, "ms", beside)
    yield Row("the same in a second process", second.call_ms, "ms", beside, [Target(10, RIVAL)])
    yield Row("host memory that this one took", second.host_mib, "MiB", {"the model": size / MIB})


def generation_row(bench: Bench, ours: Any, theirs: Any) -> Row:
    prompt = torch.arange(3, 19, device=bench.torch_device)[None]
    options = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS, "do_sample": False, "pad_token_id": 0}

    def generate(model: Any) -> Any:
        return model.generate(prompt, attention_mask=torch.ones_like(prompt), **options).tolist()

    verify(generate(ours) == generate(theirs), "the generated tokens differ")
    turns = ROUNDS if bench.small else GENERATIONS
    mine, beside = take_turns(lambda model: timed(partial(generate, model)), ours, theirs, turns)
    return Row(
        "generation with it", TOKENS / mine, "tokens/s", {RIVAL: TOKENS / beside}, [Target(0.98, RIVAL)]
    )


def llama(bench: Bench) -> Rows:
    folder = bench.tmpfs / "llama"
    build_package(bench)
    ours = [Newcomer(bench, "gpufs", folder) for _ in range(SHARERS)]
    rivals = [Newcomer(bench, RIVAL, folder) for _ in range(2)]
    casters = start_three(bench, folder, "float16")
    from suite.newcomer import LOADERS

    size = make_llama(bench, folder)
    await_all(*ours, *rivals, *casters)
    # These go first, so that the better of them and gpufs both find files that have been read before.
    beside = {RIVAL: min(rival.load().call_ms for rival in rivals)}
    before = taken_on_device(bench)
    first, *later = (newcomer.load().call_ms for newcomer in ours)
    taken = taken_on_device(bench) - before
    verify_logits(*ours, *rivals)
    yield Row(
        f"first from_pretrained of a {size / 1e9:.3g} GB Llama", first, "ms", beside, [Target(4, RIVAL)]
    )
    yield Row("the same in a second process", statistics.median(later), "ms", beside, [Target(10, RIVAL)])
    yield memory_row(f"its memory, in {SHARERS} processes", size, taken)
    yield from converted_rows("cast to f16", size, casters)

    models = [load(folder, "bfloat16", bench.torch_device) for load in LOADERS.values()]
    # Their imports take longer than the generation, and leave the GPU to it.
    with ThreadPoolExecutor() as pool:
        whole = pool.map(Newcomer.start_and_load, [Newcomer(bench, way, folder) for way in LOADERS])
        yield generation_row(bench, *models)
        mine, theirs = whole
    yield Row("a second process, with its imports", mine.whole_seconds, "s", {RIVAL: theirs.whole_seconds})
    verify_logits(mine, theirs)


def experts(bench: Bench) -> Rows:
    folder = bench.tmpfs / "mixtral"
    build_package(bench)
    newcomers = start_three(bench, folder, "bfloat16")
    size = make_model(bench, folder, "MixtralForCausalLM", MIXTRAL)
    await_all(*newcomers)
    yield from converted_rows(f"fusing a {size / 1e9:.3g} GB Mixtral", size, newcomers)


CASES = [Case("tensors", tensors, 90), Case("llama", llama, 240), Case("experts", experts, 120)]
