#!/usr/bin/env bats
# gpufs.retrieve gives back the state that gpufs.publish was given.

load ../lib
load ../support/package

setup_file() {
    install_package
    mount_gpufs
    export SERVER_MAY_DIE='signal 9'
}
teardown_file() { unmount_gpufs; }

setup() {
    need_package
    fresh_dir
}

@test "a state comes back with the same types, order and bits, whole or in part, also after a crash" {
    py <<'PY'
from attaching import *
from states import *
state = every_kind() | {"log": [{"loss": i / 3} for i in range(99)], "last": [deque([1], 5), deque([np.ones(2)])], "long": [bytes(MIB)]}
alone = [np.arange(3), np.float32(2), 7, [1.5], (1, 2), [], b"ab", "text", None, 1 << 70, [np.ones(2), np.ones(2)]]
gpufs.publish("d", state)
for number, value in enumerate(alone):
    gpufs.publish(f"alone{number}", value)
for _ in range(2):
    same(gpufs.retrieve("d"), state)
    same(gpufs.retrieve(Path("d"), copy=False), state)
    same(gpufs.retrieve("d/keys"), state["keys"])
    same([gpufs.retrieve(f"alone{number}") for number in range(len(alone))], alone)
    crash()
assert Path("d/numbers/.as/step.txt").read_text() == "7\n" and np.load("d/lists/.as/even.npy").tolist() == [[1, 2], [3, 4]]
assert not os.path.exists("d/log") and os.path.getsize("d/long/0") == MIB and gpufs.retrieve("d/last")[0].maxlen == 5
assert values(gpufs.attach("d")["classes"]["2"]["count"]) == 3
PY
}

@test "a publish whose ticket lapses before it is shown, as in a crash, takes another" {
    py <<'PY'
from attaching import *
from states import *
open_load, opened = gpufs._native.load_open, []

def open_and_lapse(control):
    opened.append(connection := open_load(control))
    if len(opened) == 1:
        gpufs._native.load_end(open_load(control))  # An open file has one ticket at a time.
    return connection

gpufs._native.load_open = open_and_lapse
gpufs.publish("d", state := {"w": np.arange(MIB), "step": 7})
assert len(opened) == 2
same(gpufs.retrieve("d"), state)
PY
}

@test "made-up states come back as they were" {
    py <<'PY'
from attaching import *
from states import *
chance = random.Random(os.environ.get("SEED", "1"))
for _ in range(int(os.environ.get("STATE_ROUNDS", 60))):
    gpufs.publish("d", state := {"top": made_up(chance)})
    same(gpufs.retrieve("d"), state)
PY
}

@test "a checkpoint of the first version of the format opens" {
    "$GPUFS" restore "$TESTS/saved/state-1.safetensors" d
    py <<'PY'
from attaching import *
from states import *
same(gpufs.retrieve("d"), every_kind())
same(gpufs.retrieve("d/numbers/step"), 7)
PY
}

@test "a copy is the program's own and stays tied, and without one the arrays are the mount's, read-only" {
    py <<'PY'
from attaching import *
shared = np.zeros(5 * MIB + 3, "u1")
gpufs.publish("d", {"a": shared, "inner": [shared]})
own, attached = gpufs.retrieve("d"), gpufs.retrieve("d", copy=False)
own["a"] += 1
assert own["inner"][0].all() and not np.fromfile("d/a", "u1").any() and not attached["a"].flags.writeable
ctl("fill d/a 9", "sync")
assert (own["a"] == 1).all() and (ON_GPU or (attached["inner"][0] == 9).all())
del attached
assert not is_held("d/a")
PY
}

@test "files that were edited, added or made by hand are retrieved as they are now, and a missing one is named" {
    py <<'PY'
from attaching import *
from states import *
gpufs.publish("d", {"lr": 0.1, "inner": {3: np.ones(2)}})
picture = np.random.default_rng(1).random((3, 127, 3), dtype="f4")
ctl("fill d/lr 0.5", "alloc d/picture f32x3 127x3 layout=pitched", "sync")
Path("d/picture").write_bytes(picture.tobytes())
gpufs.publish("d/epoch", 4)
same(gpufs.retrieve("d"), {"lr": 0.5, "inner": {3: np.ones(2)}, "epoch": 4, "picture": picture})
same(gpufs.retrieve(".")["d"]["lr"], 0.5)
gpufs.publish("e", {"best": None, "mixed": [1, 2.5], "flags": [re.I | re.M, re.RegexFlag(0)]})
gpufs.publish("e/best", 0.5), gpufs.publish("e/mixed", [7, 8, 9])
same(gpufs.retrieve("e"), {"best": 0.5, "mixed": [7, 8, 9], "flags": [re.I | re.M, re.RegexFlag(0)]})
os.remove("d/inner/3")
with raises(ValueError, "d/inner/3: its file has been removed"):
    gpufs.retrieve("d")
with raises(FileNotFoundError, "missing"):
    gpufs.retrieve("missing")
PY
}

@test "what cannot be stored is refused with its key, and changes nothing" {
    py <<'PY'
from attaching import *
from states import *
gpufs.publish("d", {"old": 1})
before, loop = (used(), os.stat("d").st_ino), []
loop += [loop, loop]
for bad, cause in (
    (len, "builtin_function_or_method"), (Path("x"), "PosixPath"), (Moments, "class type"), (np.array([{}]), "object"),
    (np.datetime64("2020"), "datetime64"), ({object(): 1}, "not plain data"), ({frozenset([len])}, "not plain data"),
):
    for words in "optimizer/0/hook", cause:
        with raises(TypeError, words):
            gpufs.publish("d", {"fine": np.ones(9), "optimizer": [{"hook": bad}]})
with raises(ValueError, "'again' goes deeper"):
    gpufs.publish("d", {"again": loop})
assert (used(), os.stat("d").st_ino) == before and gpufs.retrieve("d") == {"old": 1}
PY
}

@test "a structure from someone else imports and calls nothing, and a damaged or newer one is refused" {
    py <<'PY'
from attaching import *
from states import *
(TMP / "planted.py").write_text("raise SystemExit('it was imported')")
sys.path.append(str(TMP))

class Armed(tuple):
    _fields = ("x",)
    def __new__(cls, *_):
        raise SystemExit("it was called")

x = ["x", {"type": "numpy", "file": "x"}]
for name in "planted:Thing", "os:system", f"{Armed.__module__}:Armed":
    plant("d", {"type": "namedtuple", "members": [x], "facts": {"class": name}})
    assert gpufs.retrieve("d")[0].tolist() == [1, 2]
    plant("d", {"type": "enum", "facts": {"class": name, "name": "x"}})
    with raises(ValueError, "has no class"):
        gpufs.retrieve("d")
for structure, cause in (
    ({"version": 2, "type": "dict"}, "version 2: upgrade"), ({"type": "planted"}, "damaged"), ("{", "damaged"),
    ("[" * 100000, "damaged"), ({"type": "list", "members": [x, x]}, "removed"),
    ({"type": "dict", "members": [["x", {"type": "planted", "file": "x"}]]}, "damaged"),
):
    plant("d", structure)
    with raises(ValueError, cause):
        gpufs.retrieve("d")

gpufs.publish("good", {"x": np.ones(2), "v": {1, (2.5, b"a", 1j, Phase.WARM, Moments(1 << 70, np.int8(3)))}})
good = json.loads(gpufs.attach("good").metadata)["gpufs.structure"]
chance, outcomes = random.Random(os.environ.get("SEED", "1")), set()
tokens = re.findall(r'"[^"]*"|[^"]', good)
words = [index for index, token in enumerate(tokens) if token not in "{}[]:,"]
for _ in range(int(os.environ.get("STATE_ROUNDS", 150))):
    changed = tokens.copy()
    changed[chance.choice(words)] = chance.choice([tokens[chance.choice(words)], "null", "[]", "{}", "-1e999"])
    plant("d", "".join(changed))
    try:
        outcomes.add(type(gpufs.retrieve("d")))
    except ValueError:
        outcomes.add(ValueError)
assert {dict, ValueError} <= outcomes
PY
}

@test "another user retrieves what they may read, and nothing else" {
    need_root
    py <<'PY'
from attaching import *
ann, bob, _ = publish_among_users()
bob('assert gpufs.retrieve("d")["inner"]["below"].tobytes() == b"below" * 100')
bob('with raises(PermissionError): gpufs.retrieve("d", copy=False)')
ann('os.chmod("d/secret", 0o600)')
bob('with raises(PermissionError, "secret"): gpufs.retrieve("d")')
PY
}

# The save is held part-way, by stopping it, so the test would hang if a publish waited for it.
@test "gpufs save writes one whole checkpoint while the next ones are published, and it is retrieved after a restore" {
    py <<'PY'
from attaching import *
from states import *
import signal

def state(step):
    return {"step": step, "name": f"step {step}", "state": {i: np.full(2 * MIB, step, "u1") for i in range(8)}}

def save(path):
    return subprocess.Popen([os.environ["GPUFS"], "save", path, TMP / "saved"])

def restored():
    shutil.rmtree("again", ignore_errors=True)
    subprocess.run([os.environ["GPUFS"], "restore", TMP / "saved", "again"], check=True)
    return gpufs.retrieve("again")

while True:
    gpufs.publish("d", state(1))
    start, saver = figure("bytes_out"), save("d")
    while figure("bytes_out") == start:
        pass
    saver.send_signal(signal.SIGSTOP)
    part_way = figure("bytes_out") - start < 10 * MIB
    for step in 2, 3:
        gpufs.publish("d", state(step))
    saver.send_signal(signal.SIGCONT)
    assert saver.wait() == 0
    if part_way:
        break
same(restored(), state(1))
gpufs.publish("again", state(4))

# A publish that is held part-way does not hold up a save.
with gpufs._load.loading("d") as load:
    load.fill(gpufs._load.Plan(state(5)))
    assert save("d").wait() == 0
same(restored(), state(3))

for _ in range(int(os.environ.get("STATE_ROUNDS", 10))):
    saver = save("d")
    while saver.poll() is None:
        step += 1
        gpufs.publish("d", {"step": step, "again": [str(step), step]})
    found = restored() if saver.returncode == 0 else None
    assert found["step"] == 3 or found["again"] == [str(found["step"]), found["step"]]
PY
}

# bats test_tags=slow
@test "PyTorch's tensors and values come back where they were, with their ties, order of axes and classes" {
    need_module torch
    py <<'PY'
from attaching import *
from states import *
import argparse, importlib.util, torch, warnings
warnings.simplefilter("ignore")

class Scaled(torch.Tensor):
    def __new__(cls, codes, scale):
        self = cls._make_wrapper_subclass(cls, codes.shape, device=codes.device)
        self.codes, self.scale = codes, scale
        return self
    def __tensor_flatten__(self):
        return ["codes"], {"scale": self.scale}
    @staticmethod
    def __tensor_unflatten__(inner, context, size, stride):
        return Scaled(inner["codes"], context["scale"])
    @classmethod
    def __torch_dispatch__(cls, *_):
        raise AssertionError("its values were asked for")

big, picture = torch.rand(3 * MIB + 1, device=TORCH_DEVICE), torch.rand(2, 3, 4, 5, device=TORCH_DEVICE)
norm = torch.nn.BatchNorm1d(3).to(TORCH_DEVICE, torch.bfloat16)
state = {
    "big": big, "tied": big, "host": big.cpu() + 1, "last": picture.contiguous(memory_format=torch.channels_last),
    "parameter": torch.nn.Parameter(picture + 1), "empty": picture[:0], "norm": norm.state_dict(), "rng": torch.get_rng_state(),
    "plain": [torch.bfloat16, torch.device("cuda", 3), picture.shape, torch.strided], "numpy": np.ones(3),
    "small": [torch.tensor(i, device=TORCH_DEVICE) for i in range(300)],
}
for path in "d", f"{os.environ['MNT']}/cpu/d":
    with torch.device(TORCH_DEVICE):
        gpufs.publish(path, state)
    same(got := gpufs.retrieve(path), state)
    assert got["tied"] is got["big"] and got["last"].stride() == state["last"].stride() and got["parameter"].requires_grad
    assert got["norm"]._metadata == norm.state_dict()._metadata
    gpufs.publish(f"{path}-alone", big)
    same(gpufs.retrieve(f"{path}-alone"), big)
attached = gpufs.retrieve("d", copy=False)
assert attached["big"].data_ptr() == gpufs.attach("d/big", readonly=True).address and attached["big"].equal(big)
assert b'"format":"pt"' in Path("d/.as/norm.safetensors").read_bytes()

def quantized(seed):
    torch.manual_seed(seed)
    configs = torch.ao.quantization.default_dynamic_qconfig, torch.ao.quantization.per_channel_dynamic_qconfig
    net = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 64))
    return torch.ao.quantization.quantize_dynamic(net, dict(zip("01", configs, strict=True)))

def by_torchao(seed):
    from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_
    torch.manual_seed(seed)
    quantize_(net := torch.nn.Sequential(torch.nn.Linear(64, 64)), Int8DynamicActivationInt8WeightConfig())
    return net

for make in [quantized] + [by_torchao] * bool(importlib.util.find_spec("torchao")):
    first, second, x = make(1), make(2), torch.rand(32, 64)
    gpufs.publish("q", first.state_dict())
    second.load_state_dict(gpufs.retrieve("q"))
    assert second(x).equal(first(x)), make

gpufs.publish("s", {"w": Scaled(Scaled(picture, 2), 3)})
got = gpufs.retrieve("s")["w"]
assert (got.scale, got.codes.scale) == (3, 2) and got.codes.codes.equal(picture)

options = argparse.Namespace(lr=0.1, name="run")
with raises(TypeError, "options: "):
    gpufs.publish("o", {"options": options})
with torch.serialization.safe_globals([argparse.Namespace]):
    gpufs.publish("o", {"options": options})
    assert gpufs.retrieve("o") == {"options": options}
with raises(ValueError, "add_safe_globals"):
    gpufs.retrieve("o")
for structure in (
    {"type": "torch.dtype", "facts": {"value": "load"}},
    {"type": "torch.object", "facts": {"class": "subprocess:Popen"}},
    {"type": "torch.subclass", "facts": {"class": "os:system"}},
):
    plant("p", structure)
    with raises(ValueError):
        gpufs.retrieve("p")
PY
}

# bats test_tags=slow
@test "CuPy's arrays come back on their GPU" {
    need_gpu
    need_module cupy
    py <<'PY'
from attaching import *
import cupy
cupy.cuda.Device(int(os.environ["DEVICE"])).use()
grid = cupy.arange(3 * MIB, dtype="f4").reshape(1024, -1)
state = [grid, grid.T, grid[0, 1], grid[:0]]
for path in "d", f"{os.environ['MNT']}/cpu/d":
    gpufs.publish(path, state)
    for copy in True, False:
        for got, expected in zip(gpufs.retrieve(path, copy=copy), state, strict=True):
            assert type(got) is cupy.ndarray and got.shape == expected.shape and np.array_equal(got.get(), expected.get())
PY
}

# bats test_tags=slow
@test "JAX's arrays and random keys come back" {
    need_module jax
    export XLA_PYTHON_CLIENT_PREALLOCATE=false
    py <<'PY'
from attaching import *
from states import *
import jax
grid, key = jax.numpy.arange(3 * MIB, dtype="f4").reshape(1024, -1), jax.random.key(5)
state = {"params": [grid, grid.T, grid.astype("bfloat16"), grid[:0], grid > 7], "optimizer": Moments(grid[0, 1], None)}
for path in "d", f"{os.environ['MNT']}/cpu/d":
    gpufs.publish(path, state | {"key": key, "host": np.asarray(state["params"][2])})
    for copy in False, True:
        got = gpufs.retrieve(path, copy=copy)
        assert jax.random.uniform(got.pop("key")) == jax.random.uniform(key) and got.pop("host").dtype == "bfloat16"
        assert jax.tree.structure(got) == jax.tree.structure(state)
        for found, expected in zip(jax.tree.leaves(got), jax.tree.leaves(state), strict=True):
            assert isinstance(found, jax.Array) and found.devices() == expected.devices()
            same(np.asarray(found), np.asarray(expected))
PY
}
