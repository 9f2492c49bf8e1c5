#!/usr/bin/env bats
# gpufs load.

load ../lib

setup_file() { mount_gpufs size=256M; }
teardown_file() { unmount_gpufs; }
setup() { fresh_dir; }
teardown() { cd / && rm -rf "$TEST_DIR"; }

@test "a folder of symlinks and shards becomes its tensors, in one pack, and its other files" {
    py <<'PY'
from hub import *
folder, tensors = make_folder()
before = used()
load(folder, "m/")
holds("m", tensors)
files = {str(file.relative_to("m/files")): file.read_bytes() for file in Path("m/files").rglob("*") if file.is_file()}
assert files == {name: (folder / name).read_bytes() for name in ("config.json", "1_Pooling/config.json", "empty", "vocab.txt")}
assert sorted(os.listdir("m/files")) == ["1_Pooling", "config.json", "empty", "vocab.txt"]
assert used() - before <= 1.02 * sum(array.nbytes for array in tensors.values()) + 4 * MIB
assert json.loads(read(".as/m.metadata")) == {"format": "pt"}
with open("m/files/vocab.txt", "ab") as file:
    file.write(b"more" * 1000)
assert read("m/files/vocab.txt") == read(folder / "vocab.txt") + b"more" * 1000
holds("m", tensors)
PY
}

@test "one file loads under its tensors' own names, as privately as it is kept, and exports as it came" {
    py <<'PY'
from hub import *
folder, tensors = make_folder()
odd = {"dense/kernel": noise("f32", (3, 2)), ".ctl": noise("u8", 3), "files": noise("i64", ())}
save(TMP / "odd.safetensors", odd)
os.chmod(TMP / "odd.safetensors", 0o440)
load(TMP / "odd.safetensors", "m")
equal(get("m/dense%2Fkernel"), odd["dense/kernel"])
assert {file.stat().st_mode & 0o777 for file in Path("m").iterdir()} == {0o640}
assert {name: array.tobytes() for name, array in odd.items()} == tensors_in(read(".as/m.safetensors"))
save(TMP / "none.safetensors", {})
load(TMP / "none.safetensors", "m")
assert os.listdir("m") == []
PY
}

@test "loading again moves nothing, after reads, a chmod, a rename, and read-only and copied attaches" {
    py <<'PY'
from hub import *
folder, tensors = make_folder()
assert load(folder, "first") > 0
os.rename("first", "m")
holds("m", tensors)
os.chmod("m/big", 0o600)
for option in ("-r", "-c"):
    attach(option, "describe", "m/big", "m/small")
assert load(folder, "m") == 0
PY
}

@test "it loads again after any change to the source, and after whatever could have written" {
    py <<'PY'
from hub import *
folder, tensors = make_folder()
def rewrite_with_old_times():
    shard = (folder / SHARDS[1]).resolve()
    times = shard.stat()
    tensors["small"] += 1
    save(shard, {name: tensors[name] for name in ("small", "empty")})
    os.utime(shard, ns=(times.st_atime_ns, times.st_mtime_ns))

def write_in_place():
    with open("m/small", "r+b") as file:
        file.write(b"x")

load(folder, "m")
for number, change in enumerate((
    rewrite_with_old_times, lambda: write(folder / "vocab.txt", "new"), lambda: write(folder / "added", ""),
    lambda: os.remove(folder / "added"), lambda: os.utime(folder / INDEX), write_in_place, lambda: ctl("fill m/big 0"),
    lambda: os.remove("m/empty"), lambda: os.truncate("m/files/vocab.txt", 1), lambda: os.truncate("m/files/vocab.txt", 9),
    lambda: ctl("reshape m/big u8 9000000"), lambda: attach("describe", "m/small"),
    lambda: ctl("map out = small", "sync", where="m") or os.remove("m/out"),
)):
    change()
    assert load(folder, "m") > 0, number
    holds("m", tensors)
    assert load(folder, "m") == 0 and read("m/files/vocab.txt") == read(folder / "vocab.txt"), number
PY
}

@test "eight loads at once move the model once" {
    py <<'PY'
from hub import *
folder, tensors = make_folder()
once, before = load(folder, "alone"), moved()
loads = [subprocess.Popen([os.environ["GPUFS"], "load", folder, "m"]) for _ in range(8)]
assert [each.wait() for each in loads] == [0] * 8 and moved() - before == once
holds("m", tensors)
PY
}

@test "a damaged source is refused by its cause, and leaves the old directory whole" {
    py <<'PY'
from hub import *
folder, tensors = make_folder()
def index_with(**homes):
    write(folder / INDEX, json.dumps({"weight_map": json.loads(read(folder / INDEX))["weight_map"] | homes}))

load(folder, "m")
before = used()
save(TMP / "outside.safetensors", {"x": noise("u8", 1)})
for damage, cause in (
    (lambda: os.remove(folder / SHARDS[2]), f"shard .*{SHARDS[2]} is missing"),
    (lambda: os.remove((folder / SHARDS[2]).resolve()), f"{SHARDS[2]} is a symlink to nothing"),
    (lambda: os.remove((folder / "vocab.txt").resolve()), "vocab.txt is a symlink to nothing"),
    (lambda: os.truncate(folder / SHARDS[0], 5000), f"{SHARDS[0]}: the file is too short"),
    (lambda: os.truncate(folder / SHARDS[0], 20), f"{SHARDS[0]}: the file is too short"),
    (lambda: os.truncate(folder / SHARDS[0], 0), f"{SHARDS[0]}: the file is too short"),
    (lambda: write(folder / SHARDS[0], "version https://git-lfs.github.com/spec/v1\n"), f"{SHARDS[0]}: .*git lfs pull"),
    (lambda: save(folder / SHARDS[2], {"last": tensors["last"], "small": tensors["small"]}), f'"small" is in two shards, {SHARDS[1]} and {SHARDS[2]}'),
    (lambda: index_with(x="../../outside.safetensors"), "outside its folder"),
    (lambda: index_with(x=str(TMP / "outside.safetensors")), "outside its folder"),
    (lambda: index_with(x=SHARDS[0]), '"x", which no shard has'),
    (lambda: index_with(x=7), 'no shard for "x"'),
    (lambda: write(folder / INDEX, "{"), f"{INDEX}:1"),
    (lambda: write(folder / INDEX, "[]"), "no weight_map"),
    (lambda: os.remove(folder / INDEX), "which to load"),
    (lambda: [file.unlink() for file in folder.glob("model*")], "no .safetensors file"),
    (lambda: os.mkfifo(folder / "pipe"), "pipe is not a regular file"),
    (lambda: os.symlink("..", folder / "1_Pooling/up"), "leads back"),
    (lambda: save(folder / "model.safetensors", {"huge": np.zeros(250 * MIB, "u1")}), "no room on device"),
):
    folder, _ = make_folder()
    damage()
    refused_load(folder, "m", cause)
    assert os.listdir() == ["m"]
    holds("m", tensors)
eventually(lambda: used() <= before)
PY
}

@test "an index saved with a byte-order mark and CRLF loads the same" {
    py <<'PY'
from hub import *
folder, tensors = make_folder()
write(folder / INDEX, b"\xef\xbb\xbf" + json.dumps(json.loads(read(folder / INDEX)), indent=2).replace("\n", "\r\n").encode())
load(folder, "m")
holds("m", tensors)
PY
}

@test "an index may escape names that the shards spell out, and hold anything beside its weight_map" {
    py <<'PY'
from hub import *
folder, tensors = make_folder()
names = ["é", "\u20ac\U0001f600", 'a"b\\c/\n', "a\0b", "a\0c", "weight_map", "data_offsets"]
header = json.dumps({name: {"dtype": "U8", "shape": [1], "data_offsets": [i, i + 1]} for i, name in enumerate(names)}, ensure_ascii=False).encode()
write(folder / "ä.safetensors", len(header).to_bytes(8, "little") + header + bytes(range(len(names))))
beside = {"metadata": {"weight_map": [{"}": '\\"]'}, -1.5e9, None, []]}}
write(folder / INDEX, json.dumps(beside | {"weight_map": dict.fromkeys(names, "ä.safetensors"), "last": True}))
load(folder, "m")
shutil.rmtree("m/files")
assert tensors_in(read(".as/m.safetensors")) == {name: bytes([i]) for i, name in enumerate(names)}
whole = read(folder / INDEX)
for size in range(0, len(whole), 3):
    write(folder / INDEX, whole[:size])
    refused_load(folder, "m", INDEX)
PY
}

@test "it replaces only what a load or an import made, and only in a mount" {
    py <<'PY'
from hub import *
folder, tensors = make_folder()
os.mkdir("work")
write("work/big", "mine")
refused_load(folder, "work", '"big"')
os.rename("work/big", "work/notes")
write("file", "mine")
refused_load(folder, "work", '"notes"')
refused_load(folder, "file", "not a directory")
refused_load(folder, ".as/m", "not in .as")
refused_load(folder, TMP / "m", "not in a gpufs mount")
refused_load(folder, "absent/m", "No such file")
refused_load(TMP / "absent", "m", "No such file")
assert read("work/notes") == read("file") == b"mine"
write(".as/m.safetensors", read(folder / SHARDS[0]))
load(folder, "m")
holds("m", tensors)
write("m/files/notes", "mine")
refused_import(".as/m.safetensors", read(folder / SHARDS[0]), '"notes"')
os.remove("m/files/notes")
write(".as/m.safetensors", read(folder / SHARDS[0]))
assert os.listdir("m") == ["big"]
PY
}

@test "Ctrl-C and a kill leave the old directory whole, and the next load is not kept waiting" {
    py <<'PY'
from hub import *
folder, tensors = make_folder()
import signal
load(folder, "m")
kernels("faults.cu")
# The load's read of this file waits for a kernel.
save("slow.safetensors", {"new": noise("u32", MIB)})
start = int.from_bytes(read("slow.safetensors")[:4], "little")
ctl(hold("slow.safetensors", 1, start), "sync")
for number in (signal.SIGINT, signal.SIGKILL):
    ctl(hold("slow.safetensors", 3000, start))
    process = subprocess.Popen([os.environ["GPUFS"], "load", "slow.safetensors", "m"], stderr=subprocess.PIPE)
    blocked(process).send_signal(number)
    assert process.wait() == -number and (number == signal.SIGKILL or b"interrupted" in process.stderr.read().lower())
    ctl("sync")
    holds("m", tensors)
assert load(folder, "m") == 0
PY
}

@test "another user needs the right to replace, and is not trusted to have loaded the same source" {
    need_root
    once
    chmod 1777 .
    cp "$GPUFS" gpufs
    py <<'PY'
from hub import *
folder, tensors = make_folder()
shutil.copytree(folder, "source")
def load_as(uid, target):
    return subprocess.run(["./gpufs", "load", "source", target], user=uid, group=uid, extra_groups=[], capture_output=True, text=True)
assert load_as(60001, "m").stderr == "" and os.stat("m/big").st_uid == 60001
assert "no permission to replace" in load_as(60002, "m").stderr
assert load("source", "m") > 0 and os.stat("m/big").st_uid == 0
PY
}
