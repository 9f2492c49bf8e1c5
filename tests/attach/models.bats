#!/usr/bin/env bats
# gpufs.from_pretrained, against transformers' own.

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

need_hub() {
    local verdict=$BATS_FILE_TMPDIR/hub
    [[ -e $verdict ]] || timeout 20 "$PYTHON" - >"$verdict" 2>/dev/null 3>&- <<'PY' || true
from huggingface_hub import get_hf_file_metadata, hf_hub_url
print(get_hf_file_metadata(hf_hub_url("distilbert/distilgpt2", "config.json")).commit_hash)
PY
    [[ -s $verdict ]] || skip "needs the Hugging Face hub"
}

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
    before, ours = moved(), gpufs.from_pretrained(folder, "m", cls=cls, **kwargs)
    assert moved() > before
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
fresh(attn_implementation="eager")
fresh(rms_norm_eps=0.5)
fresh("LlamaModel", transformers.AutoModel)
fresh(config=transformers.AutoConfig.from_pretrained(folder, rms_norm_eps=0.25))
fresh(config=transformers.AutoConfig.from_pretrained(folder, rms_norm_eps=0.125))
folder = make("BertForMaskedLM")
fresh("BertModel", transformers.BertModel, add_pooling_layer=False)
PY
}

# bats test_tags=slow
@test "later calls read no weights, and each source and kwargs has a directory of its own under models-UID" {
    py <<'PY'
from attaching import *
from pretrained import *
folder, models = make(), Path(os.environ["DEV"], f"models-{os.geteuid()}")
expected = results(gpufs.from_pretrained(folder))
gpufs.from_pretrained(folder, dtype=torch.bfloat16)
assert len(os.listdir(models)) == 2 and models.stat().st_mode & 0o777 == 0o700
opened, before = [], moved()
sys.addaudithook(lambda event, arguments: opened.append(str(arguments[0])) if event == "open" else None)
transformers.LlamaForCausalLM.from_pretrained = None
assert all(map(torch.equal, results(gpufs.from_pretrained(f"{folder}/", device_map="auto")), expected))
assert moved() == before and not any(name.endswith(".safetensors") for name in opened)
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
@test "copy=True trains privately, and training the mount's own parameters is refused in words" {
    py <<'PY'
from attaching import *
from pretrained import *
folder = make()
shared, private = gpufs.from_pretrained(folder, "m"), gpufs.from_pretrained(folder, "m", copy=True)
expected, inputs, before = results(shared), inputs_for(shared), moved()
assert private.lm_head.weight is private.model.embed_tokens.weight
private.train()(**inputs, labels=inputs["input_ids"]).loss.backward()
torch.optim.SGD(private.parameters(), 1).step()
assert not torch.equal(results(private.eval())[0], expected[0])
assert all(map(torch.equal, results(gpufs.from_pretrained(folder, "m")), expected)) and moved() == before
with raises(RuntimeError, "copy=True"):
    shared(**inputs, labels=inputs["input_ids"]).loss.backward()
PY
}

# bats test_tags=slow
@test "eight processes that start at once load once" {
    py <<'PY'
from attaching import *
from pretrained import *
folder, before = make(), moved()
expected = float(results(gpufs.from_pretrained(folder, "alone"))[0].sum())
once, before = moved() - before, moved()
script = """from pretrained import *
transformers.LlamaForCausalLM
print(flush=True)
print(float(results(gpufs.from_pretrained(input(), "m"))[0].sum()))"""
children = [subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) for _ in range(8)]
assert [child.stdout.readline() for child in children] == ["\n"] * 8
for child in children:
    print(folder, file=child.stdin, flush=True)
assert [float(child.communicate()[0]) for child in children] == [expected] * 8 and moved() - before == once
PY
}

# bats test_tags=slow
@test "a damaged folder, an unsupported argument or Ctrl-C names its cause, and leaves the old directory whole" {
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
with raises(ValueError, "output_loading_info"):
    gpufs.from_pretrained(folder, "m", output_loading_info=True)
with raises(TypeError, "cannot tell one object"):
    gpufs.from_pretrained(folder, "m", anything=object())

class Adapted(transformers.LlamaForCausalLM):
    @classmethod
    def from_pretrained(cls, *arguments, **kwargs):
        model = transformers.LlamaForCausalLM.from_pretrained(*arguments, **kwargs)
        model.lm_head = torch.nn.Identity()
        return model

with raises(ValueError, "'lm_head'"):
    gpufs.from_pretrained(folder, "m", cls=Adapted)
fill = gpufs._load.Load.fill
gpufs._load.Load.fill = lambda *arguments: fill(*arguments) or signal.raise_signal(signal.SIGINT)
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
