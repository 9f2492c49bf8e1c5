#!/usr/bin/env bats
# gpufs save and gpufs restore, and the format of their file.

load ../lib
load ../support/package

setup_file() { mount_gpufs size=512M; }
teardown_file() { unmount_gpufs; }
setup() { fresh_dir; }
teardown() {
    cd /
    echo reset >"$TEST_DIR/.ctl"
    rm -rf "$TEST_DIR" "${SHARED:-}"
}

# on_new_mount COMMAND...: runs it in the directory of a device that holds nothing, with any OPTIONS.
on_new_mount() (
    mount_gpufs "${OPTIONS:-size=512M}"
    trap unmount_gpufs EXIT
    cd "$DEV" || exit
    "$@"
)

# For Ann and Bob: SHARED is a host folder that all may write to.
with_users() {
    need_root
    SHARED=$(mktemp -d /tmp/saving.XXXXXX)
    chmod 1777 . "$SHARED"
    BATS_TEST_TMPDIR=$SHARED py
}

@test "a tree comes back the same, on this device and on cpu, whatever the umask" {
    py <<'PY'
from saves import *
make_sampler("tree")
put("tree/sub/big", noise("f32", (3001, 1001)), "layout=pitched")
write("tree/" + "n" * 255, rng.bytes(9 * MIB + 1))
before = portrait("tree")
save("tree")
assert_alike(portrait("tree"), before)
for again in "again", f"{MNT}/cpu/again{os.getpid()}":
    restore(again + "/", umask=0o77)
    assert_alike(portrait(again), before)
    assert read(f"{again}/.as/model.safetensors") == read("tree/.as/model.safetensors")
    ctl("map frame = 255 - frame", "resize roomy 300x4", where=again)
    equal(get(f"{again}/sub/same"), 255 - get("tree/frame"))
    with open(f"{again}/long", "ab") as file:
        file.write(b"more")
    assert read(f"{again}/long") == read("tree/long") + b"more"
    write(f"{again}/.as/model.safetensors", read("tree/.as/model.safetensors"))
    shutil.rmtree(again)
PY
}

@test "a file of version 1 restores as the tree that it was made from" {
    py <<'PY'
from saves import *
make_sampler("tree")
restore("again", TESTS / "saved/version-1.safetensors")
assert_alike(portrait("again"), portrait("tree"))
assert read("again/.as/model.safetensors") == read("tree/.as/model.safetensors")
PY
}

@test "the file is as the manual describes it" {
    py <<'PY'
from saves import *
make_sampler("tree")
write("tree/big", rng.bytes(7 * MIB + 5))
save("tree")
entries, tensors = unpack()
escaped = {b"caf\xe9 100%": "./caf%E9 100%25", b"__metadata__": "./__metadata__"}
for each in entries[1:]:
    path = path_of(entries, each)
    facts = os.lstat(b"tree/" + path)
    if each["kind"] == "link":
        assert os.lstat(b"tree/" + path_of(entries, entries[each["to"]])).st_ino == facts.st_ino
        continue
    assert (each["mode"], each["uid"], each["mtime"]) == (facts.st_mode & 0o7777, facts.st_uid, list(divmod(facts.st_mtime_ns, 10**9)))
    if each["kind"] == "buffer":
        tensor = tensors.pop(escaped.get(path) or path.decode())
        assert tensor["bytes"] == read(os.fsdecode(b"tree/" + path)) and each["checksum"] == checksum(tensor["bytes"])
assert not tensors and len(entries) == 1 + len(list(Path("tree").rglob("*")))
documented = set(re.findall(r"`(\w+)`", read(TESTS.parent / "docs/saved-format.md").decode()))
assert {key for each in entries for key in each} <= documented
PY
}

@test "the safetensors package reads every type and every name, and each comes back" {
    need_module safetensors
    py <<'PY'
from saves import *
import safetensors
dtypes = {name: name.upper() for name in [*DTYPES, "bf16"]} | {
    "c128": "F64", "f8e4m3": "F8_E4M3", "f8e5m2": "F8_E5M2", "f8e4m3z": "F8_E4M3FNUZ", "f8e5m2z": "F8_E5M2FNUZ",
    "f8e8m0": "F8_E8M0", "f4e2m1": "F4", "f6e2m3": "F6_E2M3", "f6e3m2": "F6_E3M2"}
if tuple(map(int, safetensors.__version__.split(".")[:2])) < (0, 8):
    dtypes = {name: dtype for name, dtype in dtypes.items() if not re.match("c64|f[46]e|f8e8|.*z", name)}
shapes = {"c128": [3, 5, 2], "f4e2m1": [3, 10], "f6e2m3": [3, 20], "f6e3m2": [3, 20]}
expected = {name: (dtype, shapes.get(name, [3, 5])) for name, dtype in dtypes.items()}
os.makedirs("tree/d\udcff")
ctl(*(f"alloc {name} {name} 3,5" for name in dtypes), "alloc rgb u16x3 5x2", "alloc deep f32x2 1,2,1,2,1,2,1,3", where="tree")
expected |= {"rgb": ("U16", [2, 5, 3]), "deep": ("F32", [1, 2, 1, 2, 1, 2, 1, 6])}
paths = {name: name for name in expected}
for name in paths:
    write(f"tree/{name}", rng.bytes(os.path.getsize(f"tree/{name}")))
for name, path in {"./d%FF/%25": "d\udcff/%", "./%ED%A0%80": "\udced\udca0\udc80", "%ED%A0%80": "%ED%A0%80",
                   "./__metadata__": "__metadata__", 'é\\"\n\x01😀': 'é\\"\n\x01😀'}.items():
    write(f"tree/{path}", rng.bytes(7))
    paths[name], expected[name] = path, ("U8", [7])
save("tree")
tensors = dict(safetensors.deserialize(read(FILE)))
assert {name: (tensor["dtype"], tensor["shape"]) for name, tensor in tensors.items()} == expected
assert all(bytes(tensors[name]["data"]) == read(f"tree/{path}") for name, path in paths.items())
with safetensors.safe_open(FILE, "numpy") as file:
    assert file.metadata()["gpufs.version"] == "1"
    equal(file.get_tensor("rgb"), get("tree/rgb"))
assert all(tensor["data_offsets"][0] % (int(re.search(r"\d+|$", tensor["dtype"])[0] or 8) // 8 or 1) == 0 for tensor in unpack()[1].values())
restore("again")
assert_alike(portrait("again"), portrait("tree"))
PY
}

# bats test_tags=slow
@test "each buffer is one moment's, beside commands, writes, appends and resizes" {
    py <<'PY'
from saves import *
size, STEP = 24 * MIB, MIB // 2
ctl(f"alloc filled u8 {size}", f"alloc written u8 {size}", "alloc resized u8 4000,1000", "reserve resized 6000,1000")
write("log", b"\0")

def until_stopped(step):
    count = 0
    while not (TMP / "stop").exists():
        step(count := count + 1)

def fill(count):
    ctl(f"fill filled {count % 256}", f"resize resized {4000 + count % 256},1000", f"fill resized {count % 256}", "sync")

def write_from_the_end(count):
    with opened("written") as file:
        for at in range(size - STEP, -1, -STEP):
            os.pwrite(file, bytes([count % 256]) * STEP, at)

def rewrite_and_grow(count):
    with opened("log") as file:
        os.pwrite(file, bytes([count % 200]) * (1 + count % 200), 0) if count % 200 else os.ftruncate(file, 0)

ctl("fill filled 0", "sync")
workers = [fork(until_stopped, step) for step in (fill, write_from_the_end, rewrite_and_grow)]
moments = set()
try:
    for _ in range(12):
        save(".")
        tensors = unpack()[1]
        filled, written, resized, grown = (np.frombuffer(tensors[name]["bytes"], "u1") for name in ("filled", "written", "resized", "log"))
        assert (filled == filled[0]).all()
        assert np.diff(written).sum() <= 1 and (np.flatnonzero(np.diff(written)) % STEP == STEP - 1).all()
        turn = tensors["resized"]["shape"][0] - 4000
        assert resized[0] in (turn, (turn - 1) % 256) and (resized[:4000_000] == resized[0]).all()
        assert (grown == len(grown) - 1).all()
        moments.add((filled[0], written[0]))
finally:
    write(TMP / "stop", "")
    join(*workers)
assert len(moments) > 1
PY
}

# bats test_tags=slow
@test "a save waits for queued work, keeps the names that it began with, and takes each buffer as it is in its turn" {
    py <<'PY'
from saves import *
kernels("faults.cu")
os.makedirs("tree/sub")
ctl("alloc tree/first u32 1", *(f"alloc tree/b{i} u8 6" for i in range(400)))
for name in "removed", "replaced", "grown", "sub/moved", "mapped":
    write(f"tree/{name}", b"old")
import mmap
with opened("tree/mapped") as file, mmap.mmap(file, 3) as pages, paused_save("tree", "tree/first"):
    os.remove("tree/removed")
    write("tree/new", b"new")
    os.rename("tree/new", "tree/replaced")
    os.rename("tree/sub", "tree/other")
    write("tree/grown", b"longer")
    pages[:] = b"new"
got = saved_bytes()
assert [got[name] for name in ("first", "removed", "replaced", "grown", "sub/moved", "mapped")] == [b"\7\0\0\0", b"old", b"old", b"longer", b"old", b"new"]

# So many longer forms outgrow the room that was left for the header.
with paused_save("tree", "tree/first"):
    ctl(*(f"reshape b{i} u8x3 1,1,1,1,1,1,1,2 layout=pitched" for i in range(400)), where="tree")
restore("again")
assert_alike(portrait("again"), portrait("tree"))
PY
}

@test "a save that is killed leaves the old file whole, and nothing else" {
    py <<'PY'
from saves import *
kernels("faults.cu")
os.mkdir(TMP / "host")
path = TMP / "host/saved"
ctl("alloc a u64 1000000", "alloc busy u32 1")
save(".", path)
old = read(path)
ctl("fill a 1", hold("busy"))
for number in signal.SIGKILL, signal.SIGINT, signal.SIGTERM:
    saver = has_begun(start("save", ".", path, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)))
    saver.send_signal(number)
    assert saver.wait() == -number
    assert os.listdir(path.parent) == ["saved"] and read(path) == old
    eventually(lambda: b"gpufs-save" not in read(f"/proc/{server()}/maps"))
PY
}

@test "a failed buffer is marked, the rest is saved, and it restores as failed until it is overwritten" {
    py <<'PY'
from saves import *
import hub
folder, _ = hub.make_folder()
os.mkdir("tree")
hub.load(folder, "tree/model")
kernels("faults.cu")
ctl("alloc tree/shaped u32 2,3", "alloc tree/last u8 3", "fill tree/last 9", "sync")
write("tree/plain", b"12345678")
os.link("tree/shaped", "tree/linked")
# The kernel's failure is in a directory of its own, and spoils only what it was to write.
for name in "shaped", "plain":
    os.mkdir(name)
    ctl(f"run ../faults.cu:trapped grid=1 block=1 ../tree/{name}", where=name)
    with raises(errno.EIO):
        read(f"tree/{name}")
save("tree", cause=r"(?s)cannot save shaped: .*failed.*cannot save plain: .*marks 2 as failed")
entries, tensors = unpack()
assert [each["name"] for each in entries if each.get("failed")] == ["shaped", "plain"]
assert tensors["last"]["bytes"] == b"\t\t\t" and not tensors.keys() & {"shaped", "plain", "linked"}
assert {key for each in entries for key in each} <= set(re.findall(r"`(\w+)`", read(TESTS.parent / "docs/saved-format.md").decode()))
restore_with_failed("again", "shaped", "plain")
ctl("reset")
ctl("reset", where=f"{MNT}/{DEVICE}")
assert read("again/last") == b"\t\t\t" and hub.load(folder, "again/model") == 0
assert (info("again/shaped")["type"], os.path.getsize("again/shaped"), os.path.getsize("again/plain")) == ("u32", 24, 8)
for name in "shaped", "plain", "linked":
    with raises(errno.EIO):
        read(f"again/{name}")
said = errors("again")[-1]
assert "marked as failed: overwrite it" in said and "reset" not in said, said
save("again", cause="marks 2 as failed")
ctl("fill again/shaped 1", "sync")
write("again/plain", b"mended")
assert read("again/linked") == b"\1\0\0\0" * 6
save("again")
PY
}

@test "a user who holds their whole share of descriptors can save, and is told why a further connection is refused" {
    once
    ulimit -n 400
    on_new_mount py <<'PY'
from saves import *
import itertools, socket
with raises(errno.ENOSPC):
    for count in itertools.count():
        ctl(f"alloc b{count} u8 {MIB + 1}")
assert "descriptors" in errors()[-1]
save(".")
assert len(saved_bytes()) == count
inodes = {link[8:-1] for link in links(server()) if link.startswith("socket:")}
name = next(words[-1] for words in map(str.split, read("/proc/net/unix").decode().splitlines()) if words[6] in inodes and words[-1].startswith("@gpufs-"))
idle = [socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) for _ in range(4)]
for each in idle:
    each.connect("\0" + name[1:])
for _ in range(20):
    save(".", cause="refused the connection: user .* holds .* descriptors")
PY
}

@test "a full disk, or a limit on a file's size, leaves the old file whole" {
    need_root
    ctl alloc a u8 1000000
    # shellcheck disable=SC2016
    unshare -m bash -e -c 'mount -t tmpfs -o size=4M tmpfs "$0"
        "$GPUFS" save . "$0/saved"; before=$(md5sum <"$0/saved")
        "$GPUFS" ctl . alloc b u8 9000000
        "$GPUFS" save . "$0/saved" 2>&1 | grep "No space left"
        (ulimit -f 100 && "$GPUFS" save . "$0/saved") 2>&1 | grep "too large"
        [[ $(ls -A "$0") == saved && $(md5sum <"$0/saved") == "$before" ]]' "$BATS_TEST_TMPDIR"
}

@test "FILE is private if new, keeps its mode and any symlink if not, and must be a regular file outside the mount" {
    py <<'PY'
from saves import *
write("a", b"one")
save(".")
assert FILE.stat().st_mode & 0o777 == 0o600
FILE.chmod(0o640)
(TMP / "link").symlink_to(FILE)
write("a", b"two")
save(".", TMP / "link")
assert FILE.stat().st_mode & 0o777 == 0o640 and saved_bytes() == {"a": b"two"}
os.mkfifo(TMP / "fifo")
for directory, path, cause in [(".", TMP, "not a regular file"), (".", TMP / "fifo", "not a regular file"), (".", "inside", "outside the mount"),
                               (".", TMP / "no/saved", "No such file"), (".", f"{TMP}/no/", "No such file"), ("a", FILE, "Not a directory"),
                               (TMP, FILE, "not in a gpufs mount"), (MNT, FILE, "not on a device")]:
    save(directory, path, cause)
assert os.listdir() == ["a"] and saved_bytes() == {"a": b"two"}
refused_restore("not a regular file", TMP / "fifo")
refused_restore("No such file", TMP / "missing")
restore(TMP / "outside", cause="not in a gpufs mount")
PY
}

@test "a file on a filesystem with no O_TMPFILE is saved too, from a read-only mount" {
    need_root
    ctl alloc a u8 5
    # shellcheck disable=SC2016
    on_new_mount unshare -m bash -e -c 'mount -o remount,bind,ro "$0"
        touch "$1/b" 2>&1 | grep Read-only
        "$GPUFS" save "$1" saved
        [[ $(ls -A) == saved ]]
        mount -o remount,bind,rw "$0"
        "$GPUFS" restore saved "$1/again"' "$MNT" "$TEST_DIR"
    same "$(ls again)" a
}

# bats test_tags=slow
@test "a short, long, damaged or newer file is refused by name, and nothing changes" {
    py <<'PY'
from saves import *
os.makedirs("tree/sub/deeper")
write("tree/sub/big", rng.bytes(5 * MIB + 7))
write("tree/small", b"12345")
save("tree")
good = read(FILE)
body, text = 8 + struct.unpack_from("<Q", good)[0], good.index(b"}} ")
time.sleep(0.2)
before = used()

def refuses(file, cause):
    write(FILE, file)
    refused_restore(cause)

def flipped(at):
    return good[:at] + bytes([good[at] ^ 1 << at % 8]) + good[at + 1 :]

for size in 0, 7, 8, 40, body - 1, body, len(good) - 1:
    refuses(good[:size], "too short")
refuses(good + b"\0", "too long")
for at in *range(90), *range(90, text, 17), body - 1:
    refuses(flipped(at), "damaged|JSON|map of strings|short|limited|bad tensor|newer")
for at in body, body + BLOCK, body + 2 * MIB - 4097, body + 5 * MIB + 6:
    refuses(flipped(at), 'damaged: the bytes of "sub/big" do not match')
refuses(flipped(len(good) - 1), 'damaged: the bytes of "small"')
refuses(good[:body] + good[body + BLOCK : body + 2 * BLOCK] + good[body : body + BLOCK] + good[body + 2 * BLOCK :], "sub/big")
rewritten = json.dumps(json.loads(good[8:body])).encode()
refuses(struct.pack("<Q", len(rewritten)) + rewritten + good[body:], "rewritten")
forge([entry("buffer", "a")], ["a"], version=3, dtype="F128")
refused_restore("version 3, from a newer gpufs")
eventually(lambda: used() <= before)
PY
}

@test "no name, parent or symlink in a file with good checksums leads outside DIR, or makes a bad tree" {
    py <<'PY'
from saves import *
os.mkdir("outside")
away = entry("symlink", "away", target=os.path.abspath("outside"))
for name in "../outside/x", "..", ".", "", "/x", "a%2Fb", "%2E%2E", "a%00", "n" * 256:
    for kind in "buffer", "directory":
        forge([entry(kind, name)], [name] * (kind == "buffer"))
        refused_restore("not a path")
for entries, names, cause in [
    ([away, entry("buffer", "x", 1)], ["away/x"], "parent is not a directory"),
    ([away, entry("directory", "away"), entry("buffer", "x", 2)], ["away/x"], "already exists"),
    ([entry("directory", "d", 1)], [], "needs a directory"),
    ([entry("directory", "d", -1)], [], "parent"),
    ([entry("directory", "d"), entry("link", "again", 1, to=1)], [], "link"),
    ([entry("link", "top", to=0)], [], "link"),
    ([entry("link", "itself", to=1)], [], "no earlier entry"),
    ([entry("buffer", ".ctl")], [".ctl"], "reserved"),
    ([entry("directory", ".as")], [], "reserved"),
    ([entry("buffer", "a")], ["../a"], "no tensor"),
    ([], ["../a"], "no buffer's"),
    ([entry("buffer", "a", type="f32", shape=[2])], ["a"], "not of its size"),
    ([entry("buffer", "a", type="u8", shape=[4], room=[3])], ["a"], "room"),
    ([entry("buffer", "a", type="u8", shape=[4], room=[2**60])], ["a"], "larger than any"),
    ([entry("buffer", "a", type="u8", shape=[4], room=[2**40])], ["a"], "room|space|free|full"),
    ([entry("buffer", "a", type="u8", shape=[1, 1, 1, 4], layout="array")], ["a"], "array"),
    ([entry("buffer", "a", memory="tape")], ["a"], "memory"),
    ([entry("buffer", "a", mtime=[0, 10**9])], ["a"], "times"),
    ([entry("symlink", "s", target="")], [], "target"),
    ([entry("directory", "d", metadata='{},"x":{}')], [], "bad tensor|metadata"),
    ([entry("directory", "d", parent) for parent in range(1100)], [], "nest"),
]:
    forge(entries, names)
    refused_restore(cause)
forge([away, entry("buffer", "a", mode=0o6755, unknown=[1]), entry("directory", "d", mode=0o3777)], ["a"])
os.chmod(".", 0o2755)
restore("good")
assert [os.stat(f"good/{name}").st_mode & 0o7777 for name in (".", "a", "d")] == [0o755, 0o755, 0o3777]
assert os.path.samefile("good/away", "outside") and not os.listdir("outside") and read("good/a") == b"data"
PY
}

@test "DIR must be missing or empty, and an empty one stays the same directory" {
    py <<'PY'
from saves import *
make_sampler("tree")
save("tree")
before = portrait("tree")
os.symlink("nowhere", "dangling")
for taken in "tree", "tree/frame", ".", "dangling":
    restore(taken, cause="File exists")
assert_alike(portrait("tree"), before)
restore("no/such", cause="No such file")
restore(".as/x", cause="not in .as")
os.mkdir("empty")
inode = os.stat("empty").st_ino
restore(".", cwd="empty")
assert os.stat("empty").st_ino == inode
assert_alike(portrait("empty"), before)

restorers = [start("restore", FILE, "raced") for _ in range(4)]
assert sorted((each.communicate() and each.returncode) for each in restorers) == [0, 1, 1, 1]
assert_alike(portrait("raced"), before)
PY
}

@test "a plain safetensors file restores as it imports" {
    py <<'PY'
from saves import *
header = json.dumps(ODD_MODEL).encode()
write(FILE, struct.pack("<Q", len(header)) + header + pattern(11))
shutil.copyfile(FILE, ".as/imported.safetensors")
restore("restored")
assert sorted(os.listdir("restored")) == sorted(os.listdir("imported"))
assert read(".as/restored.safetensors") == read(".as/imported.safetensors")
restore("restored", cause="File exists")
shutil.copyfile(FILE, ".as/restored.safetensors")
PY
}

@test "a restore takes no more memory than the tree had, and a model is one pack that need not be loaded again" {
    on_new_mount py <<'PY'
from saves import *
import hub
folder, tensors = hub.make_folder()
os.mkdir("tree")
hub.load(folder, "tree/model")
hub.load(folder, "tree/changed")
write("tree/changed/small", bytes(14))
for i in range(50):
    os.mkdir(f"tree/d{i}")
    write(f"tree/d{i}/small", b"small")
os.mkdir("tree/odd")
for i in range(20):
    write(f"tree/odd/b{i}", bytes(MIB + 1))
had = used()
save("tree")
shutil.rmtree("tree")
eventually(lambda: used() == 0)
restore("tree")
assert used() <= had
packed = used()
hub.attach("-r", "describe", "tree/model/small", "tree/model/files/vocab.txt")
assert used() == packed
assert hub.load(folder, "tree/model") == 0 and hub.load(folder, "tree/changed") > 0
hub.holds("tree/model", tensors)
hub.holds("tree/changed", tensors)
PY
}

@test "what no load made is restored apart, so that removing one buffer frees it while another is attached" {
    need_plain_library
    on_new_mount py <<'PY'
from saves import *
import hub
folder, _ = hub.make_folder()
os.mkdir("tree")
hub.load(folder, "tree/model")
for where in "tree", "tree/model":
    ctl(f"alloc held u8 {3 * MIB}", f"alloc large u8 {80 * MIB}", where=where)
save("tree")
restore("again")
library = ctypes.CDLL(f"{os.environ['BUILD']}/libgpufs.so")
for path in b"again/held", b"again/model/small":
    assert library.gpufs_attach(path, ctypes.byref(ctypes.c_void_p())) == 0
before = used()
os.remove("again/large")
os.remove("again/model/large")
eventually(lambda: used() <= before - 160 * MIB)
PY
}

@test "the export of a saved file that was loaded or imported restores as plain tensors" {
    py <<'PY'
from saves import *
os.makedirs("tree/sub")
write("tree/sub/a", b"abc")
save("tree")
finish(start("load", FILE, "loaded"))
shutil.copyfile(FILE, ".as/imported.safetensors")
for name in "loaded", "imported":
    shutil.copyfile(f".as/{name}.safetensors", FILE)
    restore(f"{name}-again")
    assert read(f"{name}-again/sub%2Fa") == b"abc"
PY
}

@test "a full device refuses a restore and loses nothing, while a save needs no room on it, and little on the host" {
    need_gigabytes
    on_new_mount py <<'PY'
from saves import *
ctl(f"alloc a u8 {510 * MIB}", f"alloc b u8 {2 * MIB}", "fill b 7", "sync")
before = proc_bytes(server(), "RssAnon")

def peak(*words):
    return int(subprocess.run([sys.executable, "-Sc", "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)",
                               os.environ["GPUFS"], *words], capture_output=True, check=True).stdout) * 1024

peaks = [peak("save", ".", FILE)]
refused_restore("room|space|free|full")
assert read("b") == b"\7" * (2 * MIB)
os.remove("a")
os.remove("b")
peaks.append(peak("restore", FILE, "."))
assert read("b") == b"\7" * (2 * MIB) and os.path.getsize("a") == 510 * MIB
assert sanitized() or (max(peaks) < 48 * MIB and proc_bytes(server(), "RssAnon") - before < 256 * MIB), peaks
FILE.unlink()
PY
}

@test "managed buffers and models of several times the device's size are saved where they are, and restored" {
    OPTIONS=size=32M,spill=512M,managed=on on_new_mount py <<'PY'
from saves import *
import hub
folder, tensors = hub.make_folder()
os.mkdir("tree")
for i in range(4):
    hub.load(folder, f"tree/model{i}")
    put(f"tree/b{i}", noise("u32", 3 * MIB))
put("tree/huge", noise("u32", 10 * MIB))
put("tree/fixed", noise("u8", 3 * MIB), "memory=device")
names = [str(path) for path in Path("tree").rglob("*") if path.is_file()]
before, places = portrait("tree"), [info(name)["resident"] for name in names]
save("tree")
assert [info(name)["resident"] for name in names] == places and "no" in places
shutil.rmtree("tree")
restore("tree")
assert_alike(portrait("tree"), before)
assert [info(f"tree/{name}")["memory"] for name in ("b0", "model0/big", "fixed")] == ["managed", "managed", "device"]
expected = get("tree/b0") ^ get("tree/b3")
ctl("map b0 = b0 ^ b3", "evict model1/big", "prefetch model1/small", "sync", where="tree")
equal(get("tree/b0"), expected)
assert info("tree/model1/big")["resident"] == "yes" and hub.load(folder, "tree/model2") == 0
PY
}

@test "root restores owners and device files, and anyone else owns all that they restore" {
    with_users <<'PY'
from saves import *
make_sampler("tree")
os.chown("tree", ANN, BOB)
os.chown("tree/frame", BOB, ANN)
os.chown("tree/pinned", BOB, BOB)
os.chown("tree/sub/symlink", ANN, ANN, follow_symlinks=False)
save("tree")
FILE.chmod(0o644)
restore("roots")
assert_alike(portrait("roots"), portrait("tree"))
restore("anns", uid=ANN)
assert {(facts[1], facts[2]) for facts in portrait("anns").values()} == {(ANN, ANN)}
restore("roots/sub/empty/x", cause="ermission", uid=ANN)
os.mkdir("closed", 0o755)
restore("closed", cause="ermission", uid=ANN)
os.chmod("closed", 0o777)
restore("closed", uid=ANN)
assert (os.stat("closed").st_mode & 0o7777, os.stat("closed").st_uid) == (0o777, 0)

os.mknod("tree/null", 0o20666, os.makedev(1, 3))
save("tree")
refused_restore("only root", uid=ANN)
restore("devices")
assert_alike(portrait("devices"), portrait("tree"))
PY
}

@test "a save marks what its user may not read, and tells no more of it than stat does" {
    with_users <<'PY'
from saves import *
os.makedirs("tree/sub")
write("tree/open", b"open")
ctl("alloc tree/sub/secret u16 3")
write("tree/sub/secret", b"secret")
for path, mode in ("tree/sub/secret", 0o600), ("tree/sub", 0o711), ("tree/sub", 0o744):
    os.chmod(path, mode)
    save("tree", cause=f"cannot save {path[5:]}: no permission", uid=ANN)
    assert saved_bytes() == {"open": b"open"}
    assert [each["name"] for each in unpack()[0] if each.get("failed")] == [os.path.basename(path)] and b"u16" not in read(FILE)
    restore_with_failed("again", path[5:])
    assert read("again/open") == b"open" and len(os.listdir("again/sub")) == ("secret" in path)
    shutil.rmtree("again")
    FILE.unlink()
    os.chmod(path, 0o755)
os.remove("tree/open")
save("tree", uid=ANN)
assert saved_bytes() == {"sub/secret": b"secret"} and FILE.stat().st_uid == ANN
PY
}

# bats test_tags=slow
@test "another user's save that is stopped holds up a buffer's owner for a few seconds only, and keeps the rest" {
    with_users <<'PY'
from saves import *
os.mkdir("tree")
kernels("faults.cu")
ctl(f"alloc tree/a u32 {8 * MIB}")
write("tree/b", b"the rest")
with paused_save("tree", "tree/a", "a: its owner had waited too long", uid=ANN), opened("tree/a") as file:
    os.write(file, b"mine")
assert saved_bytes() == {"b": b"the rest"}
restore_with_failed("again", "a")
with raises(errno.EIO):
    read("again/a")
PY
}

@test "a save that fails in part or in whole replaces no file" {
    py <<'PY'
from saves import *
os.mkdir("tree")
kernels("faults.cu")
write("tree/a", b"precious")
save("tree")
ctl("run ../faults.cu:trapped grid=1 block=1 a", where="tree")
with raises(errno.EIO):
    read("tree/a")
save("tree", cause="(?s)cannot save a: .*left as it was")
for ending in ".partial", ".partial.2":
    write("tree/b", ending)
    save("tree", cause=f"saved{ending} has the rest of tree, and marks 1 as failed.*saved is left as it was")
assert saved_bytes() == {"a": b"precious"}
for ending in ".partial", ".partial.2":
    assert saved_bytes(f"{FILE}{ending}") == {"b": ending.encode()}
PY
}

@test "a type that map inferred is not taken for a chosen one after a restore" {
    py <<'PY'
from saves import *
os.mkdir("tree")
ctl("alloc u u8 4", "map d = u + 1", "sync", where="tree")
save("tree")
restore("again")
for directory in "tree", "again":
    with raises(errno.EINVAL):
        ctl("map d = u - 5.5", where=directory)
PY
}

@test "both draw progress on a terminal" {
    ctl alloc a u8 $((70 << 20))
    for words in "save . $BATS_TEST_TMPDIR/again" "restore $BATS_TEST_TMPDIR/again again"; do
        "$PYTHON" -c 'import pty, sys; pty.spawn(sys.argv[1:])' sh -c "'$GPUFS' $words" </dev/null |
            grep -E '\[#{20}\] 100% +70.0 MiB .*/s +again'
    done
}

drop_in() { sed -n '/^```ini$/,/^```$/{/```/!p}' "$TESTS/../docs/saving.md"; }

# exec_line KEY: runs that line of the drop-in on this mount, with its files in the test's folder.
exec_line() {
    mkdir -p "$BATS_TEST_TMPDIR/bin"
    ln -sf "$GPUFS" "$BATS_TEST_TMPDIR/bin/gpufs"
    PATH=$BATS_TEST_TMPDIR/bin:$PATH sh -c \
        "$(drop_in | sed -n "s|/var/lib/gpufs|$BATS_TEST_TMPDIR|g; s|/gpu/|$MNT/|g; s/^$1=//p")"
}

@test "the manual's drop-in keeps a device's tree from one mount to the next" {
    boot() {
        exec_line ExecStartPost
        [[ $(stat -c %a .) != 711 ]]
        chmod 711 .
        echo "$1" >>boots
        same "$(<boots)" "$(seq "$1")"
        exec_line ExecStop
    }
    for count in 1 2 3; do
        on_new_mount boot "$count"
    done
}

@test "the manual's drop-in restores the rest of a save that failed in part, and keeps the last whole one" {
    spoil() {
        echo old | tee spoiled >kept
        exec_line ExecStop
        echo new >kept
        cp "$TESTS/kernels/faults.cu" .
        fails_with trap "$GPUFS" ctl . <<<$'run faults.cu:trapped grid=1 block=1 spoiled\nsync'
        exec_line ExecStop
    }
    recover() {
        exec_line ExecStartPost
        "$GPUFS" restore "$BATS_TEST_TMPDIR/saved.~1~" earlier
        same "$(cat kept earlier/spoiled)" $'new\nold'
    }
    on_new_mount spoil
    on_new_mount recover
}

# If the start succeeded, the next shutdown would save over the file that was never restored.
@test "the manual's drop-in fails if a file is made before the restore, and passes over a restart's data" {
    first() {
        touch kept
        exec_line ExecStop
        "$GPUFS" restart .
        exec_line ExecStartPost
    }
    second() {
        touch early
        fails_with "missing or empty" exec_line ExecStartPost
    }
    on_new_mount first
    on_new_mount second
}

@test "systemd accepts the manual's drop-in" {
    once
    need systemd-analyze
    cd "$BATS_TEST_TMPDIR"
    mkdir gpufs.service.d
    sed "s|@QUOTED_PREFIX@/bin/gpufs|$GPUFS|; s|@QUOTED_PREFIX@/lib/gpufs|$TESTS/../tools/packaging|" \
        "$TESTS/../tools/packaging/gpufs.service.in" >gpufs.service
    drop_in >gpufs.service.d/override.conf
    run systemd-analyze verify --man=no ./gpufs.service
    same "$status $(grep gpufs <<<"$output")" "0 "
    echo TimeoutSec=soon >>gpufs.service.d/override.conf
    systemd-analyze verify --man=no ./gpufs.service 2>&1 | grep soon
}
