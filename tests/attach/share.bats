#!/usr/bin/env bats
# gpufs.share: any module, writes to its weights, and tensors sent to other processes.

load ../lib
load ../support/package

setup_file() {
    install_package
    mount_gpufs
    export GPUFS_MOUNT=$MNT HF_HUB_DISABLE_PROGRESS_BARS=1 HF_HUB_DISABLE_TELEMETRY=1
}
teardown_file() { unmount_gpufs; }

setup() {
    need_package
    need_module torch
    fresh_dir
}
teardown() { cd / && rm -rf "${TEST_DIR:-}" "$DEV"/models-*; }

need_modules() { for name; do need_module "$name"; done; }

@test "share keeps a module's values, ties and strides, and what two modules have in common is held once" {
    py <<'PY'
from attaching import *
from modules import *
from safetensors.torch import load_file, save_file
ours, theirs = Odd(), Odd().to(TORCH_DEVICE)
looks, before = [(id(each), each.stride(), each.requires_grad) for each in ours.parameters()], used()
assert gpufs.share(ours, "odd") is ours and all_shared(ours)
assert looks == [(id(each), each.stride(), each.requires_grad) for each in ours.parameters()]
assert equal_states(ours, theirs) and torch.equal(ours.train()(), theirs.train()()) and equal_states(ours, theirs)
assert ours.second_half.data_ptr() == ours.whole.data_ptr() + 20 and os.path.samefile("odd/head.weight", "odd/embed.weight")
assert {type(each) for each in ours.parameters()} == {torch.nn.Parameter}
assert equal_states(gpufs.share(Odd(), "odd"), Odd().to(TORCH_DEVICE)) and used() - before == 2 * MIB

def from_file(name, change=lambda state: None):
    state, model = Wide().state_dict(), Wide()
    change(state)
    save_file(state, TMP / name)
    model.load_state_dict(load_file(TMP / name), assign=True)
    return model

# In memory, in a file, and in one that differs only where a glance does not fall; then written after it was mapped.
models, before = [Wide(), from_file("a"), from_file("b", lambda state: state["1.weight"][7, 7].add_(1)), from_file("c")], used()
models[3][2].weight.data[9, 9] = 5
expected = [copy.deepcopy(model).to(TORCH_DEVICE) for model in models]
assert all(equal_states(gpufs.share(model), wanted) and all_shared(model) for model, wanted in zip(models, expected, strict=True))
assert used() - before == (16 + 4 + 4) * MIB
shutil.rmtree(f"{os.environ['DEV']}/models-{os.geteuid()}")
assert all(map(equal_states, models, expected))

# A store to a mapping, or to an attached buffer, need not change its file's times.
lives = {TMP / "live": np.memmap(TMP / "live", "f4", "w+", shape=16)}
if not ON_GPU:
    gpufs.publish("live", np.zeros(16, "f4"))
    lives["live"] = np.asarray(gpufs.attach("live"))
for path, live in lives.items():
    for value in range(3):
        live[:], model = value, torch.nn.Linear(1, 16)
        model.bias.data = torch.from_file(str(path), size=16)
        assert gpufs.share(model).bias.tolist() == [value] * 16

floats, model = torch.arange(4.0), torch.nn.Module()
model.floats, model.bytes = torch.nn.Parameter(floats[1:]), torch.nn.Parameter(floats.view(torch.uint8)[3:6], False)
assert gpufs.share(model).floats.tolist() == [1, 2, 3] and model.bytes.tolist() == [0, 0, 0]

with raises(TypeError, "has none in it"):
    gpufs.share({"w": torch.ones(3)})
with raises(ValueError, "meta device"):
    gpufs.share(torch.nn.Linear(2, 2, device="meta"))
with raises(OSError, "not a directory on a gpufs device"):
    gpufs.share(Odd(), TMP / "host")
assert isinstance(gpufs.share(torch.nn.ReLU()), torch.nn.ReLU)
PY
}

# bats test_tags=slow
@test "each way to write to a shared weight gives what it gives anywhere, and reaches no other model" {
    need_modules transformers peft
    py <<'PY'
from attaching import *
from modules import *
import io, peft, pickle, pretrained
from multiprocessing.reduction import ForkingPickler

def train(kind, **options):
    def write(model):
        optimizer = kind([each for each in model.parameters() if each.is_contiguous()], lr=0.1, **options)
        def closure():
            optimizer.zero_grad()
            (loss := model().square().mean()).backward()
            return loss
        optimizer.step(closure) if kind is torch.optim.LBFGS else (closure(), optimizer.step())
    return write

def through_an_old_view(model):
    state = model.state_dict()
    model.head.weight.data += 1
    state["embed.weight"].T[0] = 3

WRITES = [
    lambda model: model.load_state_dict({name: each + 1 for name, each in model.state_dict().items()}),
    lambda model: model.whole.data[6:].mul_(2),
    lambda model: model.second_half.detach().view(-1).zero_(),
    lambda model: copy.copy(model.embed.weight.data).ravel().unfold(0, 4, 4).mH.tensor_split(2)[1].real.zero_(),
    lambda model: torch.nn.init.constant_(model.conv.weight, 2),
    torch.inference_mode()(lambda model: model.conv.weight.mul_(2)),
    through_an_old_view,
    torch.no_grad()(lambda model: torch._foreach_mul_([model.whole, model.conv.weight.data], 2)),
    lambda model: torch.optim.swa_utils.get_ema_multi_avg_fn(0.5)([model.ones], [model.ones * 3], 1),
    train(torch.optim.SGD), train(torch.optim.AdamW, foreach=True), train(torch.optim.Adam, fused=True), train(torch.optim.LBFGS, max_iter=2),
]
rwkv, llama = pretrained.make("RwkvForCausalLM", "rwkv"), pretrained.make()
def with_lora(model):
    torch.manual_seed(1)
    return peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False)).eval()

for turn in range(1 if ON_GPU else 2):
    if turn:
        guard_as_on_a_gpu()
    witness = gpufs.share(Odd(), "odd")
    for write in WRITES:
        # A move to another device would part the tensors that overlap.
        ours, theirs = gpufs.share(Odd(), "odd"), gpufs.share(Odd(), "odd", copy=True)
        write(ours), write(theirs)
        assert equal_states(ours, theirs) and not equal_states(ours, witness), WRITES.index(write)
        assert equal_states(witness, Odd().to(TORCH_DEVICE)) and equal_states(witness, gpufs.share(Odd(), "odd"))
    assert torch.tensor([witness.scalar, witness.ones[0]]).tolist() == [2, 1]
    # Two models are at one address, and yet are not tied.
    pair = [gpufs.share(Odd(), "odd") for _ in range(2)]
    states = [{name: each.state_dict()[name] for name in ("embed.weight", "head.weight")} for each in pair]
    gpufs.publish("pair", states)
    sent = pickle.loads(ForkingPickler.dumps(states))
    for first, second in gpufs.retrieve("pair"), sent, [each.state_dict() for each in gpufs.share(pair, copy=True)]:
        first["embed.weight"].zero_()
        assert not first["head.weight"].any() and torch.equal(second["embed.weight"], witness.embed.weight)
    for twin in (copy.deepcopy(witness), pickle.loads(pickle.dumps(witness))):
        assert equal_states(twin, witness) and not any(map(is_shared, twin.parameters()))
    torch.save(witness.state_dict(), TMP / "state.pt")
    assert {type(each) for each in torch.load(TMP / "state.pt", weights_only=True).values()} == {torch.Tensor}
    for mode in (torch.no_grad, torch.enable_grad):
        with mode():
            assert torch.equal(torch.compile(witness.eval(), backend="aot_eager", fullgraph=True)(), witness()) and all_shared(witness)

    for _ in range(2):
        pretrained.same(gpufs.from_pretrained(rwkv), pretrained.transformers.RwkvForCausalLM.from_pretrained(rwkv))
    theirs = pretrained.on_device(pretrained.transformers.LlamaForCausalLM.from_pretrained(llama))
    base = pretrained.results(theirs)
    ours, theirs, before = with_lora(gpufs.from_pretrained(llama)), with_lora(theirs), figure("bytes_in")
    assert all_shared(gpufs.share(ours)) and figure("bytes_in") - before < 20_000
    ours, theirs = ours.merge_and_unload(), theirs.merge_and_unload()
    assert equal_states(ours, theirs) and is_shared(ours.lm_head.weight)
    assert all(map(torch.equal, pretrained.results(gpufs.from_pretrained(llama)), base))

# Any other write is a fault, which would end this process's use of the GPU.
for kind in RuntimeError, getattr(torch, "AcceleratorError", RuntimeError):
    for text, times in ("CUDA error: an illegal memory access was encountered", 1), ("CUDA error: out of memory", 0):
        with contextlib.redirect_stderr(io.StringIO()) as said:
            sys.excepthook(kind, kind(text), None)
        assert text in said.getvalue() and said.getvalue().count("copy=True") == times, said.getvalue()
PY
}

# bats test_tags=slow
@test "DistributedDataParallel starts from shared weights, and its broadcast reaches no other model" {
    [[ $DEVICE == cpu ]] || skip "forks once it has a model"
    GLOO_SOCKET_IFNAME=lo py <<'PY'
from attaching import *
from modules import *
guard_as_on_a_gpu()
torch.set_num_threads(1)
models = [torch.nn.Linear(4, 4) for _ in range(2)]
rank = int(os.fork() == 0)
torch.distributed.init_process_group("gloo", f"file://{TMP}/meeting", rank=rank, world_size=2)
model, witness = (gpufs.share(copy.deepcopy(models[rank])) for _ in range(2))
torch.nn.parallel.DistributedDataParallel(model)
right = equal_states(model, models[0]) and equal_states(witness, models[rank])
if rank:
    os._exit(not right)
assert right and os.wait()[1] == 0
PY
}

# bats test_tags=slow
@test "an attached tensor goes to another process by reference, and stays shared" {
    cat >"$BATS_TEST_TMPDIR/receiver.py" <<'PY'
from modules import all_shared, is_shared

def serve(pipe):
    tensor = pipe.recv()
    tensor += 1
    pipe.send(tensor.sum().item())
    row = pipe.recv()
    pipe.send(row.fill_(2).sum().item())
    model = pipe.recv()
    pipe.send((all_shared(model), model.head.weight is model.embed.weight, model.eval()().tolist()))
    model.head.weight.data.zero_()
    pipe.send(model.embed.weight.sum().item())
    for _ in range(2):
        tensor = pipe.recv()
        pipe.send((is_shared(tensor), tensor.tolist()))
PY
    PYTHONPATH+=:$BATS_TEST_TMPDIR py <<'PY'
from attaching import *
from modules import *
import receiver
context = torch.multiprocessing.get_context("spawn")
pipe, theirs = context.Pipe()
process = context.Process(target=receiver.serve, args=(theirs,), daemon=True)
process.start()
theirs.close()
gpufs.publish("x", np.zeros((4, 6), "f4"))
tensor = torch.from_dlpack(gpufs.attach("x"))
pipe.send(tensor[1:, ::2])
assert pipe.recv() == 9 and tensor.sum() == 9
tensor[0, 0] = 5
assert tensor.sum() == np.fromfile("x", "f4").sum() == 14
last_row = torch.from_dlpack(tensor[3])
pipe.send(last_row)
assert pipe.recv() == 12 and is_shared(last_row) and tensor[3].sum() == 12 and tensor.sum() == 23

model = gpufs.share(Odd(), "odd").eval()
pipe.send(model)
assert pipe.recv() == (True, True, model().tolist()) and pipe.recv() == 0
assert all_shared(model) and equal_states(model, Odd().to(TORCH_DEVICE))
# One that has been written, and one whose file is another by now, can only go as they are.
model.conv.weight.data.add_(1)
pipe.send(model.conv.weight)
assert pipe.recv() == (False, model.conv.weight.tolist())
gpufs.publish("odd/embed.weight", np.zeros((50, 8), "f4"))
pipe.send(model.embed.weight)
assert pipe.recv() == (False, model.embed.weight.tolist())
process.join()
gpufs.publish("x", np.ones((4, 6), "f4"))
with raises(RuntimeError, "removed or replaced"):
    pipe.send(tensor)
PY
}

# bats test_tags=slow
@test "a diffusers pipeline, an adapter, and models of torchao and bitsandbytes give their libraries' results" {
    need_modules transformers diffusers peft torchao bitsandbytes
    py <<'PY'
from attaching import *
from pretrained import *

import diffusers, peft
from torchao.quantization import Int8WeightOnlyConfig, quantize_

def pipeline():
    torch.manual_seed(1)
    blocks = {"down_block_types": ["DownBlock2D", "AttnDownBlock2D"], "up_block_types": ["AttnUpBlock2D", "UpBlock2D"]}
    unet = diffusers.UNet2DModel(sample_size=8, block_out_channels=[32, 32], layers_per_block=1, **blocks)
    return diffusers.LDMPipeline(diffusers.VQModel(block_out_channels=[32]).eval(), unet.eval(), diffusers.DDIMScheduler())

def drawn(pipe):
    return pipe(generator=torch.Generator().manual_seed(1), num_inference_steps=2, output_type="np").images

expected = drawn(pipeline().to(TORCH_DEVICE))
pipeline().save_pretrained(TMP / "pipeline")
for pipe in (gpufs.share(pipeline()), gpufs.from_pretrained(TMP / "pipeline")):
    assert all_shared(pipe.unet) and all_shared(pipe.vqvae) and np.array_equal(drawn(pipe), expected)
assert all_shared(gpufs.from_pretrained(TMP / "pipeline", subfolder="unet")) and used() == 2 * MIB

folder, cls = make(), transformers.LlamaForCausalLM
lora = peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False)
peft.get_peft_model(cls.from_pretrained(folder), lora).save_pretrained(TMP / "adapter")
for _ in range(2):
    ours = gpufs.from_pretrained(TMP / "adapter")
    same(ours, cls.from_pretrained(TMP / "adapter"))
    assert all_shared(ours)

def by_torchao():
    model = cls.from_pretrained(folder)
    quantize_(model.model, Int8WeightOnlyConfig())
    return model

def same_results(ours, theirs):
    assert [type(each) for each in ours.parameters()] == [type(each) for each in theirs.parameters()]
    assert all(map(torch.equal, results(ours), results(theirs)))

if not ON_GPU:
    guard_as_on_a_gpu()
ours, theirs = gpufs.share(by_torchao()), by_torchao().to(TORCH_DEVICE)
layer, inputs = ours.model.layers[0].mlp, torch.ones(1, 64, device=TORCH_DEVICE)
assert is_shared(layer.up_proj.weight.qdata) and layer.up_proj.weight.device == torch.device(TORCH_DEVICE)
same_results(ours, theirs)
with torch.no_grad():
    assert torch.equal(torch.compile(layer, backend="aot_eager", fullgraph=True)(inputs), layer(inputs))
ours.load_state_dict(theirs.state_dict())
same_results(ours, theirs)

for options in ({"load_in_4bit": True, "bnb_4bit_use_double_quant": True}, {"load_in_8bit": True}):
    options = {"quantization_config": transformers.BitsAndBytesConfig(**options), "device_map": TORCH_DEVICE, "dtype": torch.bfloat16}
    theirs = cls.from_pretrained(folder, **options)
    theirs.save_pretrained(TMP / "quantized")
    for ours in (gpufs.from_pretrained(folder, **options), gpufs.from_pretrained(TMP / "quantized"), gpufs.share(cls.from_pretrained(folder, **options))):
        assert all_shared(ours)
        same_results(ours, theirs)
        assert all_shared(ours) or not ON_GPU
PY
}

# bats test_tags=slow
@test "timm, sentence-transformers and whisper models from the hub give their libraries' results" {
    need_modules timm sentence_transformers
    need_hub
    py <<'PY'
from attaching import *
from pretrained import *
import sentence_transformers, timm
sound, images = torch.randn(1, 80, 3000), torch.randn(1, 3, 64, 64)
for load, run in (
    (lambda: timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval(), lambda model: model(images.to(TORCH_DEVICE))),
    (lambda: sentence_transformers.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu"),
     lambda model: model.encode(["Weights stay put."], convert_to_tensor=True)),
    (lambda: transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny"),
     lambda model: model.generate(sound.to(TORCH_DEVICE), max_new_tokens=3, language="en")),
):
    first, before = gpufs.share(load()), used()
    second = gpufs.share(load())
    assert used() == before and all_shared(first) and all_shared(second)
    assert torch.equal(run(second), run(on_device(load())))
PY
}
