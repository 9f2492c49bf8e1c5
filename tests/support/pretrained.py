"""What the tests of gpufs.from_pretrained have in scope: small models made from configs, and the comparison."""

import re
import shutil
from pathlib import Path

import gpufs
import torch
import transformers
from attaching import MIB, TMP, TORCH_DEVICE, figure, used
from modules import all_shared, guard_as_on_a_gpu, is_shared  # noqa: F401

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

WIDTHS = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT = WIDTHS | {"vocab_size": 500}
ARCHITECTURES = {
    "GPT2LMHeadModel": {"n_embd": 64, "n_layer": 2, "n_head": 4, "vocab_size": 500},
    "T5ForConditionalGeneration": {"d_model": 64, "d_ff": 128, "num_layers": 2, "decoder_start_token_id": 0},
    "BertForMaskedLM": TEXT,
    "LlamaForCausalLM": TEXT | {"tie_word_embeddings": True},
    "MixtralForCausalLM": TEXT | {"num_key_value_heads": 2, "num_local_experts": 4},
    "ViTForImageClassification": WIDTHS | {"image_size": 32},
    "ResNetForImageClassification": {"hidden_sizes": [16, 32], "depths": [1, 1]},
    # Its weights are parametrized.
    "Wav2Vec2ForCTC": WIDTHS | {"conv_dim": [16] * 7},
}
OTHERS = {
    "Gemma2ForCausalLM": TEXT | {"head_dim": 16},
    # Its config holds an infinity.
    "Mamba2ForCausalLM": TEXT
    | {"num_heads": 8, "head_dim": 16, "n_groups": 1, "state_size": 8, "chunk_size": 8},
    "CLIPTextModel": TEXT | {"bos_token_id": 1, "eos_token_id": 2},
    # It rescales its weights as it runs.
    "RwkvForCausalLM": TEXT | {"rescale_every": 1},
}


def make(architecture="LlamaForCausalLM", folder="model", **settings):
    """Saves new random weights, in shards."""
    cls = getattr(transformers, architecture)
    shutil.rmtree(TMP / folder, ignore_errors=True)
    cls(cls.config_class(**(ARCHITECTURES | OTHERS)[architecture] | settings)).save_pretrained(
        TMP / folder, max_shard_size="150KB"
    )
    return TMP / folder


def moved():
    return figure("bytes_in")


def inputs_for(model):
    generator = torch.Generator().manual_seed(1)
    if model.main_input_name == "input_ids":
        ids = torch.randint(3, 400, (2, 9), generator=generator).to(TORCH_DEVICE)
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    side = getattr(model.config, "image_size", 64)
    shape = (2, 3, side, side) if model.main_input_name == "pixel_values" else (2, 4000)
    return {model.main_input_name: torch.randn(shape, generator=generator).to(TORCH_DEVICE, model.dtype)}


@torch.no_grad()
def results(model):
    inputs = inputs_for(model)
    more = {"decoder_input_ids": inputs["input_ids"]} if model.config.is_encoder_decoder else {}
    outputs = model(**inputs, **more, output_hidden_states=True)
    found = [outputs[0], *(outputs.get("hidden_states") or outputs["decoder_hidden_states"])]
    if model.can_generate() and not isinstance(model, transformers.BertPreTrainedModel):
        options = {
            "max_new_tokens": 5,
            "do_sample": False,
            "return_dict_in_generate": True,
            "output_logits": True,
        }
        generated = model.generate(**inputs, **options, pad_token_id=0)
        found += [generated.sequences, *generated.logits]
    return found


def on_device(theirs):
    """On the host, transformers leaves weights in a mapping of the file, and their alignment there picks kernels."""
    for parameter in theirs.to(TORCH_DEVICE).parameters():
        parameter.data = parameter.data.clone()
    return theirs


def same(ours, theirs):
    on_device(theirs)
    assert type(ours) is type(theirs) and not ours.training
    assert ours.config.to_json_string(use_diff=False) == theirs.config.to_json_string(use_diff=False)
    assert ours.config._attn_implementation == theirs.config._attn_implementation
    assert not ours.can_generate() or ours.generation_config == theirs.generation_config
    assert [name for name, _ in ours.named_parameters()] == [name for name, _ in theirs.named_parameters()]
    for got, expected in zip(results(ours), results(theirs), strict=True):
        assert got.dtype == expected.dtype and torch.equal(got, expected), type(ours)


def check(source, architecture, path, **kwargs):
    """The first call and a later one give transformers' model, on the mount's memory and no more of it."""
    before = used()
    first = gpufs.from_pretrained(source, path, **kwargs)
    loaded = moved()
    later = gpufs.from_pretrained(source, path, **kwargs)
    assert moved() == loaded
    kwargs.pop("cls", None)
    theirs = getattr(transformers, architecture).from_pretrained(source, **kwargs)
    assert (
        used() - before
        <= 1.02 * sum(each.nbytes for each in (*theirs.parameters(), *theirs.buffers())) + 4 * MIB
    )
    assert gpufs.attach(path, readonly=True).keys() == theirs.state_dict().keys()
    for model in (first, later):
        assert all_shared(model)
        same(model, theirs)


def example(page, word):
    """The first Python block of a page of the manual that has the word."""
    blocks = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / page).read_text(), re.DOTALL)
    return next(block for block in blocks if word in block)
