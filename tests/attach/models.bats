#!/usr/bin/env bats
# gpufs.from_pretrained, against transformers' own. Starting transformers takes seconds, so a test has several parts.

load ../lib
load ../support/package

setup_file() {
    install_package
    mount_gpufs
    export GPUFS_MOUNT=$MNT HF_HUB_DISABLE_PROGRESS_BARS=1 HF_HUB_DISABLE_TELEMETRY=1 SERVER_MAY_DIE='signal 9'
}
teardown_file() { unmount_gpufs; }

setup() {
    need_package
    has_module transformers || skip "needs torch and transformers: run make torch"
    need_module torch
    fresh_dir
}
teardown() { cd / && rm -rf "${TEST_DIR:-}" "$DEV"/models-*; }

@test "eight architectures, a sharded mixture of experts among them, give transformers' bits from the mount's memory" {
    py <<'PY'
from attaching import *
from pretrained import *
for architecture in ARCHITECTURES:
    check(make(architecture, architecture), architecture, architecture)
assert len(list((TMP / "MixtralForCausalLM").glob("*.safetensors"))) > 2
assert os.path.samefile("LlamaForCausalLM/lm_head.weight", "LlamaForCausalLM/model.embed_tokens.weight")
PY
}

# bats test_tags=slow
@test "a model computes on its attached weights straight through ten kills of the server" {
    py <<'PY'
from attaching import *
from pretrained import *
import gc, threading
folder = make()
model = gpufs.from_pretrained(folder, "m")
expected, rounds = results(model), 0

def kill_ten():
    for _ in range(10):
        crash()
        seen = rounds
        eventually(lambda: rounds > seen)

killer = threading.Thread(target=kill_ten, daemon=True)
killer.start()
while killer.is_alive():
    assert all(map(torch.equal, results(model), expected))
    rounds += 1
assert figure("restarts") == 10 and "attached yes" in Path("m/.as/lm_head.weight.info").read_text()
later = gpufs.from_pretrained(folder, "m")
assert moved() == 0
same(later, transformers.LlamaForCausalLM.from_pretrained(folder))
del model, later
gc.collect()
shutil.rmtree("m")
eventually(lambda: used() == 0)
PY
}

# bats test_tags=slow
@test "distilgpt2 and t5-small from the hub" {
    need_hub
    py <<'PY'
from attaching import *
from pretrained import *
check("distilbert/distilgpt2", "GPT2LMHeadModel", "gpt2")
check("google-t5/t5-small", "T5ForConditionalGeneration", "t5")
PY
}

# bats test_tags=slow
@test "MiniLM and ResNet-50 from the hub, and a tokenizer from the files that gpufs load keeps" {
    need_hub
    py <<'PY'
from attaching import *
from pretrained import *
name = "sentence-transformers/all-MiniLM-L6-v2"
check(name, "BertModel", "minilm", cls=transformers.AutoModel)
check("microsoft/resnet-50", "ResNetForImageClassification", "resnet")
expected = transformers.AutoTokenizer.from_pretrained(name)("Weights stay put.")
snapshot = Path(transformers.utils.cached_file(name, "config.json")).parent
subprocess.run([os.environ["GPUFS"], "load", snapshot, "loaded"], check=True)
assert transformers.AutoTokenizer.from_pretrained("loaded/files")("Weights stay put.") == expected
PY
}

# bats test_tags=slow
@test "SmolLM2 from the hub, and the README's example" {
    need_hub
    py <<'PY'
from attaching import *
from pretrained import *
check("HuggingFaceTB/SmolLM2-135M-Instruct", "LlamaForCausalLM", "smol")
scope = {}
exec(example("README.md", "from_pretrained"), scope)
assert len(os.listdir(f"{os.environ['DEV']}/models-{os.geteuid()}")) == 1 and scope["model"].device == torch.device(TORCH_DEVICE)
PY
}

# bats test_tags=slow
@test "a changed source, class or kwargs, or a write to the directory, never gives stale weights" {
    py <<'PY'
from attaching import *
from pretrained import *
def fresh(architecture="LlamaForCausalLM", cls=None, **kwargs):
    for _ in range(2):
        ours = gpufs.from_pretrained(folder, "m", cls=cls, **kwargs)
        same(ours, getattr(transformers, architecture).from_pretrained(folder, **kwargs))
    return ours

folder = make()
old = fresh()
expected = results(old)
make()
fresh()
assert all(map(torch.equal, results(old), expected))
ctl("fill m/model.norm.weight 3")
fresh()
torch.from_dlpack(gpufs.attach("m/model.norm.weight")).fill_(3).tolist()
fresh()
(folder / "generation_config.json").write_text('{"repetition_penalty": 5.0}')
fresh()
fresh(dtype=torch.bfloat16)
# Only the first store to a mapped page changes the file's times.
mapped = np.memmap(max(folder.glob("*.safetensors")), "u1", "r+")
for byte in (60, 61):
    mapped[-1] = byte
    fresh(dtype=torch.bfloat16)
del mapped
fresh(attn_implementation="eager")
fresh(rms_norm_eps=0.5)
fresh("LlamaModel", transformers.AutoModel)
fresh(config=transformers.AutoConfig.from_pretrained(folder, rms_norm_eps=0.25))
fresh(config=transformers.AutoConfig.from_pretrained(folder, rms_norm_eps=0.125))
folder = make("BertForMaskedLM")
fresh("BertModel", transformers.BertModel, add_pooling_layer=False)

# The user's own class, edited under the same name, at each point where it could touch the weights.
def own_class(factor, where):
    class Mine(transformers.LlamaForCausalLM):
        def tie_weights(self, **options):
            super().tie_weights(**options)
            weight = self.model.norm.weight
            if where == "writes" and not weight.is_meta:
                weight.data.mul_(factor)
            if where == "reads":
                self.lm_head.bias = torch.nn.Parameter(self.lm_head.weight.detach().sum(1) * factor + torch.rand(1))
            if where == "keeps":
                self.kept = weight.detach()[factor:]
    return Mine

folder = make()
for where, factor in (("nowhere", 0), ("writes", 2), ("writes", 3), ("nowhere", 0), ("reads", 2), ("reads", 3), ("keeps", 2)):
    torch.manual_seed(1)
    ours, state = gpufs.from_pretrained(folder, "m", cls=own_class(factor, where)), torch.get_rng_state()
    torch.manual_seed(1)
    theirs = own_class(factor, where).from_pretrained(folder)
    assert torch.equal(state, torch.get_rng_state()) and all_shared(ours)
    assert all(map(torch.equal, results(ours), results(on_device(theirs)))), (where, factor)
assert torch.equal(ours.kept, torch.ones(62))
PY
}

# bats test_tags=slow
@test "nine spellings give one copy under models-UID, and later calls read no weights, even to cast or fuse them" {
    py <<'PY'
from attaching import *
from pretrained import *
folder, models = make(), Path(os.environ["DEV"], f"models-{os.geteuid()}")
expected, before = results(gpufs.from_pretrained(folder)), moved()
(TMP / "other").symlink_to(folder)
for source, options in (
    (f"{folder}/", {}), (os.path.relpath(folder, os.getcwd()), {}), (TMP / "other", {}), (folder, {"dtype": "float32"}),
    (folder, {"dtype": torch.float32}), (folder, {"torch_dtype": "auto"}), (folder, {"device_map": "auto"}),
    (folder, {"cls": transformers.AutoModelForCausalLM}), (folder, {"use_safetensors": True, "use_cache": True}),
):
    assert all(map(torch.equal, results(gpufs.from_pretrained(source, **options)), expected))
(name,) = os.listdir(models)
assert moved() == before and models.stat().st_mode & 0o777 == 0o700
assert json.loads((models / ".as" / f"{name}.metadata").read_text())["source"] == str(folder)
assert "memory managed" in (models / name / ".as/lm_head.weight.info").read_text()

experts = make("MixtralForCausalLM", "experts")
calls = [(folder, {}), (folder, {"dtype": torch.bfloat16}), (experts, {})]
expected = [results(gpufs.from_pretrained(source, **options)) for source, options in calls]
transformers.modeling_utils.safe_open, before = None, moved()
for (source, options), wanted in zip(calls, expected, strict=True):
    assert all(map(torch.equal, results(gpufs.from_pretrained(source, **options)), wanted))
assert moved() == before and len(os.listdir(models)) == 3
models.chmod(0o755)
with raises(PermissionError, "mode 700"):
    gpufs.from_pretrained(folder)
if os.geteuid() == 0:
    models.chmod(0o700)
    os.chown(models, 60001, 60001)
    with raises(PermissionError, "your own"):
        gpufs.from_pretrained(folder)
PY
}

# bats test_tags=slow
@test "the model is all that the loader built: its attention, head, config, saved keys and code" {
    HF_HOME=$BATS_TEST_TMPDIR/home py <<'PY'
from attaching import *
from pretrained import *
from safetensors.torch import load_file, save_file
def both(folder, cls, **options):
    """Gives transformers' model, after a first call and a later one have been found equal to it."""
    for _ in range(2):
        theirs = cls.from_pretrained(folder, **options)
        ours = gpufs.from_pretrained(folder, cls=cls, **options)
        same(ours, theirs)
    return ours, theirs

folder = make("Gemma2ForCausalLM")
eager = transformers.AutoConfig.from_pretrained(folder, attn_implementation="eager")
by_object = both(folder, transformers.Gemma2ForCausalLM, config=eager)[0]
config = json.loads((folder / "config.json").read_text())
(folder / "config.json").write_text(json.dumps(config | {"attn_implementation": "eager"}))
for ours in (by_object, both(folder, transformers.Gemma2ForCausalLM)[0]):
    assert ours(**inputs_for(ours), output_attentions=True).attentions[1].shape == (2, 4, 9, 9)

folder, heads, cls = make("BertForMaskedLM", vocab_size=50000), [], transformers.AutoModelForSequenceClassification
before = used()
for seed in (1, 2, 3, 1):
    torch.manual_seed(seed)
    heads.append(gpufs.from_pretrained(folder, cls=cls))
    torch.manual_seed(seed)
    same(heads[-1], cls.from_pretrained(folder))
assert len({head.classifier.weight.sum().item() for head in heads}) == 3 and used() - before <= (14 + 2 * 2) * MIB

both(make("Mamba2ForCausalLM"), transformers.Mamba2ForCausalLM)

folder = make("CLIPTextModel", "clip")
weights = {f"text_model.{name}": tensor for file in folder.glob("*.safetensors") for name, tensor in load_file(file).items()}
for file in folder.glob("model*"):
    file.unlink()
save_file(weights, folder / "model.safetensors")
for model in both(folder, transformers.CLIPTextModel):
    model.save_pretrained(TMP / "saved")
    assert load_file(TMP / "saved/model.safetensors").keys() == weights.keys()

folder = make()
(folder / "custom_generate").mkdir()
(folder / "custom_generate/generate.py").write_text("def generate(model, **options):\n    return 'custom'\n")
(folder / "mine.py").write_text("import transformers\nclass Mine(transformers.LlamaForCausalLM):\n    pass\n")
config = json.loads((folder / "config.json").read_text())
config |= {"architectures": ["Mine"], "auto_map": {"AutoModelForCausalLM": "mine.Mine"}}
(folder / "config.json").write_text(json.dumps(config))
script = """import gpufs
model = gpufs.from_pretrained(folder, trust_remote_code=True)
assert type(model).__name__ == "Mine" and model.generate() == "custom"
"""
exec(script, {"folder": folder})
subprocess.run([sys.executable, "-c", f"folder = {str(folder)!r}\n{script}"], env=os.environ | {"HF_HOME": str(TMP / "empty")}, check=True)

model, report = gpufs.from_pretrained(make(), output_loading_info=True)
assert all_shared(model) and not report["missing_keys"]
PY
}

# bats test_tags=slow
@test "a sample of transformers' architectures gives the same tensors, outputs, saved keys and random state" {
    py <<'PY'
import architectures
architectures.sweep(6)
PY
}

# bats test_tags=slow
@test "eight processes that start at once load once" {
    py <<'PY'
from attaching import *
from pretrained import *
# They are forked before any threads or CUDA start. Each has another head, and none may cast the rest again.
torch.set_num_threads(1)
folder = make("BertForMaskedLM", vocab_size=50000)
cls, original = transformers.BertForSequenceClassification, transformers.modeling_utils.convert_and_load_state_dict_in_model

def convert(**arguments):
    (TMP / f"converted by {os.getpid()}").touch()
    return original(**arguments)

def start(seed):
    torch.manual_seed(seed)
    transformers.modeling_utils.convert_and_load_state_dict_in_model = convert
    ours = gpufs.from_pretrained(folder, "m", cls=cls, dtype=torch.float16)
    transformers.modeling_utils.convert_and_load_state_dict_in_model = original
    torch.manual_seed(seed)
    same(ours, cls.from_pretrained(folder, dtype=torch.float16))
    assert used() <= (8 + 8 * 2) * MIB

join(*(fork(start, seed) for seed in range(8)))
assert len(list(TMP.glob("converted*"))) == 1
PY
}

# bats test_tags=slow
@test "a damaged folder, a trainer's directory or Ctrl-C names its cause, and leaves the old directory whole" {
    py <<'PY'
from attaching import *
from pretrained import *
import signal
gpufs.from_pretrained(make(), "m")
old = Path(".as/m.safetensors").read_bytes()

def point_index_at(name):
    index = json.loads((folder / "model.safetensors.index.json").read_text())
    index["weight_map"]["extra"] = name
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))

for damage, cause in (
    (lambda: shards[1].unlink(), ".safetensors is missing"),
    (lambda: shards[1].unlink() or shards[1].symlink_to("gone"), "a symlink to nothing"),
    (lambda: os.truncate(shards[1], shards[1].stat().st_size - 1), "too short"),
    (lambda: shutil.copy(shards[0], shards[1]), "in two shards"),
    (lambda: point_index_at(f"../model/{shards[0].name}"), "outside its folder"),
    (lambda: point_index_at(shards[0].name), "which no shard has"),
):
    folder = make()
    shards = sorted(folder.glob("*.safetensors"))
    damage()
    with raises(OSError, cause):
        gpufs.from_pretrained(folder, "m")
make()
with raises(ValueError, "use_kernels"):
    gpufs.from_pretrained(folder, "m", use_kernels=True)
gpufs.publish("trained", {"lm_head.weight": torch.arange(3.0)})
with raises(FileExistsError, "not a cache"):
    gpufs.from_pretrained(folder, "trained")
assert values(gpufs.attach("trained/lm_head.weight")).tolist() == [0, 1, 2]
shutil.rmtree("trained")
gpufs._load.Load.commit = lambda _: signal.raise_signal(signal.SIGINT)
with raises(KeyboardInterrupt):
    gpufs.from_pretrained(folder, "m")
assert os.listdir() == ["m"] and Path(".as/m.safetensors").read_bytes() == old
PY
}

@test "the manual's recipe keeps any module, with its tied weights, and gets it back with no copy" {
    py <<'PY'
from attaching import *
from pretrained import *
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm, self.head = torch.nn.Embedding(50, 8), torch.nn.BatchNorm1d(8), torch.nn.Linear(8, 50)
        self.head.weight = self.embed.weight
        self.register_buffer("scale", torch.arange(8.0), persistent=False)

    def forward(self, ids):
        return self.head(self.norm(self.embed(ids)) * self.scale)

net, ids = Net().to(TORCH_DEVICE), torch.arange(9, device=TORCH_DEVICE)
net(ids)
scope = {"Net": Net, "net": net.eval()}
exec(example("docs/models.md", "state_dict").replace("/gpu/default", "."), scope)
again, buffers = scope["net"], gpufs.attach("net", readonly=True)
assert again is not net and torch.equal(again(ids), net(ids)) and os.path.samefile("net/head.weight", "net/embed.weight")
assert all(tensor.data_ptr() == buffers[name].address for name, tensor in again.state_dict().items())
PY
}
