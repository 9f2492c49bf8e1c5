#!/usr/bin/env bats
# What an import or a publish may replace, and what is left of one that never commits.

load ../lib
load ../support/package

setup_file() { install_package; }
setup() {
    export SERVER_MAY_DIE='signal 9'
    mount_gpufs
    fresh_dir
}
teardown() { unmount_gpufs; }

@test "the unchanged import of a file of another format is not replaced, even after a crash" {
    py <<'PY'
put("source", noise("u16", (5, 7)))
for extension in "tif", "npy":
    write(TMP / f"scan.{extension}", read(view("source", extension)))
write(TMP / "scan.txt", "1 2\n")
moved = subprocess.run(["mv", TMP / "scan.tif", TMP / "scan.txt", ".as/"], capture_output=True)
assert moved.returncode == 1 and (TMP / "scan.txt").exists() and "another format" in errors()[-1]
crash()
refused_import(".as/scan.txt", b"1 2\n", "another format")
assert subprocess.run([os.environ["GPUFS"], "put", TMP / "scan.npy", ".as/"], capture_output=True).returncode == 1
equal(get("scan"), get("source"))

write(".as/scan.tiff", read(view("source", "tif")))
ctl("map scan = scan + 1")
write(".as/scan.txt", b"1 2\n")
refused_import(".as/scan.npy", read(TMP / "scan.npy"), "another format")
os.remove("scan")
write(".as/scan.npy", read(TMP / "scan.npy"))
equal(get("scan"), get("source"))
PY
}

@test "nor is one that kernels have only read, or run beside" {
    py <<'PY'
from hub import attach
ctl("alloc other f32 3x2", "map other = 1", "sync")
for name, shape in ("small", (2, 3)), ("large", (2000, 2000)):
    put("source", noise("u16", shape))
    write(f".as/{name}.tif", read(view("source", "tif")))
    read(view(name, "stats"))
    refused_import(f".as/{name}.txt", b"1 2\n", "another format")
    attach("describe", name)
    write(f".as/{name}.txt", b"1 2\n")
    os.remove("source")
PY
}

@test "of two imports of different formats that are open at once, the second to finish is refused" {
    py <<'PY'
put("source", noise("u8", (2, 2)))
with raises(errno.EEXIST), open(".as/x.txt", "wb") as late:
    write(".as/x.npy", read(view("source", "npy")))
    late.write(b"7\n")
equal(get("x"), get("source"))
PY
}

@test "nor is a directory that a file of another format was imported as" {
    py <<'PY'
os.mkdir("source")
write("source/a", b"abc")
write(".as/model.npz", read(".as/source.npz"))
crash()
refused_import(".as/model.safetensors", read(".as/source.safetensors"), "another format")
write("model/a", b"new")
write(".as/model.safetensors", read(".as/source.safetensors"))
assert read("model/a") == b"abc"
PY
}

@test "a published array is a new file with the old one's mode, and takes the rights that mv does" {
    need_package
    need_root
    chmod 1777 .
    py <<'PY'
from attaching import *
ann, bob = User(60001), User(60002)
ann('gpufs.publish("x", np.arange(3, dtype="u1"))', 'os.chmod("x", 0o662)', 'os.link("x", "old")')
bob('with raises(PermissionError, "owner"): gpufs.publish("x", np.zeros(1))')
ann('gpufs.publish("x", np.ones(2, "u1"))')
assert (os.stat("x").st_mode & 0o7777, Path("x").read_bytes()) == (0o662, b"\1\1")
assert (os.stat("old").st_nlink, Path("old").read_bytes()) == (1, b"\0\1\2")
os.chmod(".", 0o777)
bob('gpufs.publish("x", np.zeros(1))')
assert os.stat("x").st_uid == 60002
os.chmod(".", 0o755)
bob('with raises(PermissionError, "ermission"): gpufs.publish("x", np.zeros(1))')
os.mkdir("d")
with raises(IsADirectoryError, "directory"):
    gpufs.publish("d", np.zeros(1))
assert sorted(os.listdir()) == ["d", "old", "x"]
PY
}

@test "a lone array can be filled through a mapping, which has no neighbour in it, and stays small" {
    need_package
    py <<'PY'
from attaching import *
from gpufs._load import Plan, loading
gpufs.publish("neighbour", np.frombuffer(b"secret" * 600, "u1"))
before = used()

def check_mapping(load):
    (memory,) = attach(load)
    assert ON_GPU or b"secret" not in mapping_of(memory)
    return [memory]

attach, gpufs._load.Load.attach = gpufs._load.Load.attach, check_mapping
for size in 5 * MIB, 4096:
    array = np.random.default_rng(1).integers(256, size=size, dtype="u1")
    plan = Plan(array)
    with loading("x", one_buffer=True) as load:
        load.lay_out(plan.entries)
        load._store_mapped(plan.arrays)
        load.commit()
    assert Path("x").read_bytes() == array.tobytes()
eventually(lambda: used() == before)
for i in range(20):
    gpufs.publish(f"small{i}", array)
assert used() == before
PY
}

@test "a member that is published alone keeps its key, and does not block the next dict" {
    need_package
    py <<'PY'
from attaching import *
one = np.ones(1, "u1")
gpufs.publish("d", {"a/b": one, "in": {"c": one + 1}})
for member in "a%2Fb", "in/c", "in/new", "new":
    gpufs.publish(f"d/{member}", one * 7)
assert {key: values(buffer)[0] for key, buffer in gpufs.attach("d").items() if key != "in"} == {"a/b": 7, "new": 7}
gpufs.publish("d", {"other": one})
assert os.listdir("d") == ["other"]
os.mkdir("mine")
gpufs.publish("mine/x", one)
with raises(FileExistsError, "no import made"):
    gpufs.publish("mine", {"other": one})
PY
}

# The client is stopped once the server has built the whole tree aside.
@test "a crash of the server, or of the client, leaves nothing of a load or a restore" {
    py <<'PY'
import hub, saves, signal
folder, _ = hub.make_folder()
os.mkdir("tree")
hub.load(folder, "tree/model")
os.makedirs("tree/a/b/c")
write("tree/a/b/c/big", bytes(400 * MIB))
saves.save("tree")
shutil.rmtree("tree")
os.makedirs(folder / "deep/er")
with open(folder / "deep/er/big.txt", "wb") as file:
    file.truncate(400 * MIB)
eventually(lambda: used() == 0)
files = os.statvfs(".").f_ffree
for words in ("load", folder), ("restore", saves.FILE):
    for victim in "server", "client":
        for _ in range(20):
            client = saves.start(*words, "aside")
            while used() < 400 * MIB and client.poll() is None:
                pass
            client.send_signal(signal.SIGSTOP)
            if not os.path.exists("aside"):
                break
            client.kill()
            shutil.rmtree("aside")
            eventually(lambda: used() == 0)
        assert used() >= 400 * MIB and not os.listdir()
        if victim == "server":
            crash()
        client.kill()
        client.communicate()
        eventually(lambda: used() == 0 and os.statvfs(".").f_ffree == files)
        assert not os.listdir()
PY
}

@test "a container replaces no file that it has read-only" {
    need_package
    unshare --mount true || skip "needs the right to make namespaces"
    py <<'PY'
import gpufs

gpufs.publish("x", np.ones(1, "i4"))
gpufs.publish("model", {"w": np.ones(1, "i4")})
script = """
import gpufs, numpy
for name, new in ("x", numpy.zeros(1)), ("model", {"w": numpy.zeros(1)}):
    try:
        gpufs.publish(name, new)
    except PermissionError as error:
        print(error)
"""
binds = 'mount --bind -o ro x x; mount --bind -o ro model/w model/w; exec "$@"'
said = subprocess.check_output(["unshare", "--mount", "sh", "-ec", binds, "sh", sys.executable, "-c", script])
assert get("x") == 1 and get("model/w") == 1
assert said.count(b"your container may not write") == 2, said
PY
}
