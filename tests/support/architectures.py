"""Compares gpufs.from_pretrained with transformers' own, over the architectures that can be made small.

MODELS is how many to try, in an order that SEED gives, or "all", or some class names. PART=K/N takes every Nth.
"""

import contextlib
import gc
import inspect
import os
import random
import shutil
import signal
import sys
import traceback
import warnings
from collections import Counter

import gpufs
import huggingface_hub
import torch
import transformers
from attaching import TMP, TORCH_DEVICE
from pretrained import all_shared, on_device
from safetensors import safe_open
from transformers.models.auto import modeling_auto

TASKS = """CAUSAL_LM MASKED_LM SEQ_TO_SEQ_CAUSAL_LM IMAGE_CLASSIFICATION IMAGE_TEXT_TO_TEXT SPEECH_SEQ_2_SEQ CTC
    OBJECT_DETECTION""".split()
SMALL = {
    64: """hidden_size d_model n_embd dim embed_dim embedding_size emb_dim projection_dim hidden_dim intermediate_size
        d_ff ffn_dim n_inner encoder_ffn_dim decoder_ffn_dim d_inner ffn_hidden_size shared_expert_intermediate_size
        out_hidden_size attention_hidden_size lru_width intermediate_size_mlp""",
    32: "moe_intermediate_size expert_intermediate_size q_lora_rank kv_lora_rank",
    16: "head_dim d_kv d_head v_head_dim qk_rope_head_dim qk_nope_head_dim rotary_dim",
    4: """num_attention_heads n_head n_heads num_heads encoder_attention_heads decoder_attention_heads
        num_key_value_heads num_experts num_local_experts n_routed_experts""",
    2: """num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers num_decoder_layers
        num_encoder_layers depth num_experts_per_tok""",
    1: "n_group topk_group first_k_dense_replace",
    500: "vocab_size vocab_size_per_layer_input",
}
SIZES = {key: size for size, keys in SMALL.items() for key in keys.split()}
PARAMETERS_MAX = 40_000_000
SECONDS_MAX = 15  # for transformers to make, load and run one


class NotSmallError(Exception):
    pass


def shrink(settings, sizes):
    layers = settings.get("num_hidden_layers")
    for key, value in settings.items():
        if isinstance(value, dict):
            shrink(value, sizes)
        elif key in ("out_features", "out_indices") and layers:
            settings[key] = None
        elif key == "use_cache":
            settings[key] = False
        elif type(value) is int and key in sizes:
            settings[key] = min(value, sizes[key])
        elif type(value) is int and key.endswith(("token_id", "token_index")):
            settings[key] = value % 400
        elif isinstance(value, list) and len(value) == layers:
            settings[key] = value[-2:]
    return settings


def make_small(cls):
    """Some need the widths that they have, and are small enough with fewer layers."""
    depths = {key: size for key, size in SIZES.items() if size in (2, 500)}
    for sizes in (SIZES, depths):
        with contextlib.suppress(Exception):
            config = cls.config_class.from_dict(shrink(cls.config_class().to_dict(), sizes))
            with torch.device("meta"):
                count = cls(config).num_parameters()
            if count <= PARAMETERS_MAX:
                return cls(config)
    raise NotSmallError


def inputs_for(model):
    generator, config = torch.Generator().manual_seed(1), model.config
    taken, inputs = inspect.signature(model.forward).parameters, {}
    ids = torch.randint(3, 20, (2, 8), generator=generator)
    if "input_ids" in taken:
        inputs["input_ids"] = ids
    if "pixel_values" in taken and not (inputs and model.can_generate()):
        vision = getattr(config, "vision_config", None) or config
        side = getattr(vision, "image_size", None) or 64
        sides = side if isinstance(side, list | tuple) else (side, side)
        inputs["pixel_values"] = torch.randn(
            2, getattr(vision, "num_channels", 3), *sides, generator=generator
        )
    if "input_values" in taken and not inputs:
        inputs["input_values"] = torch.randn(2, 4000, generator=generator)
    if "input_features" in taken and not inputs and hasattr(config, "max_source_positions"):
        shape = 2, getattr(config, "num_mel_bins", 80), 2 * config.max_source_positions
        inputs["input_features"] = torch.randn(shape, generator=generator)
    if "decoder_input_ids" in taken:
        inputs["decoder_input_ids"] = ids
    return {
        key: value.to(TORCH_DEVICE, model.dtype if value.is_floating_point() else None)
        for key, value in inputs.items()
    }


def bits(tensor):
    return (
        tensor.dtype,
        tensor.shape,
        tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().tobytes(),
    )


def tensors_in(value):
    if isinstance(value, torch.Tensor):
        return [bits(value)]
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return [tensor for member in members for tensor in tensors_in(member)]


@torch.no_grad()
def outputs_of(model):
    torch.manual_seed(2)
    try:
        return tensors_in(model(**inputs_for(model), output_attentions=True))
    except Exception as error:
        return type(error)


def saved_keys(model):
    shutil.rmtree(TMP / "saved", ignore_errors=True)
    try:
        model.save_pretrained(TMP / "saved")
    except Exception as error:
        return type(error)
    with safe_open(TMP / "saved/model.safetensors", "pt") as file:
        return sorted(file.keys())


def observe(load):
    torch.manual_seed(1)
    model = load()
    tensors = dict(model.named_parameters(remove_duplicate=False)) | dict(model.named_buffers())
    firsts = {}
    return model, {
        "generator": bits(torch.get_rng_state()),
        "modules": [(name, repr(type(each)), each.training) for name, each in model.named_modules()],
        "config": model.config.to_json_string(use_diff=False),
        "attention": model.config._attn_implementation,
        "generation": repr(getattr(model, "generation_config", None)),
        "tensors": {name: (bits(each), each.requires_grad, each.device) for name, each in tensors.items()},
        "strides": {name: each.stride() for name, each in tensors.items() if each.is_contiguous() is False},
        "ties": [firsts.setdefault(id(each), name) for name, each in tensors.items()],
        "saved": saved_keys(model),
    }


def compare(name, options):
    """Gives how far transformers' own model could be taken."""
    folder = TMP / "architecture"
    shutil.rmtree(folder, ignore_errors=True)
    signal.alarm(SECONDS_MAX)
    try:
        cls = getattr(transformers, name)
        make_small(cls).save_pretrained(folder)
        theirs, expected = observe(lambda: on_device(cls.from_pretrained(folder, **options)))
        outputs = outputs_of(theirs)
        if outputs != outputs_of(on_device(cls.from_pretrained(folder, **options))):
            outputs = None
    except (Exception, SystemExit):
        return "cannot be made small"
    finally:
        signal.alarm(0)
    inodes = []
    for turn in ("cold", "warm"):
        ours, found = observe(lambda: gpufs.from_pretrained(folder, "m", cls=cls, **options))
        assert found == expected, (turn, [key for key in found if found[key] != expected[key]])
        inodes.append({name: os.stat(f"m/{name}").st_ino for name in os.listdir("m")})
        assert inodes[0] == inodes[-1], "it was stored again"
        # cuDNN keeps the weights of a recurrent layer in memory of its own.
        assert all_shared(ours) or any(isinstance(each, torch.nn.RNNBase) for each in ours.modules()), (
            "private"
        )
        assert not isinstance(outputs, list) or outputs_of(ours) == outputs, (turn, "outputs")
    return "same, with outputs" if isinstance(outputs, list) else "same, but not run"


def names():
    tables = [getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES") for task in TASKS]
    found = {}
    for table in (*tables, modeling_auto.MODEL_MAPPING_NAMES):
        for kind, name in table.items():
            found.setdefault(kind, name if isinstance(name, str) else name[0])
    return sorted(set(found.values()))


def sweep(usual_count):
    warnings.simplefilter("ignore")
    # Some configs would fetch a backbone.
    huggingface_hub.constants.HF_HUB_OFFLINE = True
    signal.signal(signal.SIGALRM, lambda *_: sys.exit())
    wanted, seed = os.environ.get("MODELS", str(usual_count)), os.environ.get("SEED", "1")
    order = names() if wanted == "all" or wanted.isdigit() else wanted.split()
    random.Random(seed).shuffle(order)
    part, parts = map(int, os.environ.get("PART", "1/1").split("/"))
    verdicts = Counter()
    for name in order[part - 1 :: parts]:
        options = random.Random(seed + name).choice(
            [{}, {"attn_implementation": "eager"}, {"dtype": torch.bfloat16}]
        )
        try:
            verdict = compare(name, options)
        except Exception:
            verdict = "DIFFERENT"
            traceback.print_exc()
        print(name, options, verdict, flush=True)
        verdicts[verdict] += 1
        gc.collect()
        if wanted.isdigit() and verdicts["same, with outputs"] == int(wanted):
            break
    assert verdicts["same, with outputs"] and not verdicts["DIFFERENT"], verdicts
