#!/usr/bin/env bats
# What all decoded imports share: the worker, the limits, and the ways in.
load ../lib

teardown() { unmount_gpufs; }

start() {
    mount_gpufs "$@"
    fresh_dir
    py <<'PY'
import tifffile
data = np.tile(np.arange(200, dtype="u1").repeat(8), (900, 1))
np.save(TMP / "data", data)
Image.fromarray(data).save(TMP / "p.png")
Image.fromarray(data).save(TMP / "j.jpg", quality=100)
tifffile.imwrite(TMP / "t.tif", data)
np.savez(TMP / "z.npz", a=data)
np.savetxt(TMP / "x.txt", data[:20], "%d")
PY
}

check_imports() {
    py <<'PY'
for name in ("p", "j", "t", "z/a", "x"):
    equal(get(name), np.load(TMP / "data.npy")[: 20 if name == "x" else None], name)
PY
    rm -r p j t z x
}

@test "cp, dd, tar, rsync and put import every format, and get exports it" {
    need rsync
    start
    files=("$BATS_TEST_TMPDIR"/{p.png,j.jpg,t.tif,z.npz,x.txt})
    cp --sparse=always "${files[@]}" .as/
    check_imports
    rsync "${files[@]}" .as/
    check_imports
    tar -c -C "$BATS_TEST_TMPDIR" "${files[@]##*/}" | tar -x -C .as
    check_imports
    for file in "${files[@]}"; do
        { head -c 5003 "$file" || true; dd if="$file" bs=5003 skip=1 status=none; } >".as/${file##*/}"
    done
    check_imports
    "$GPUFS" put "${files[@]}" .as
    mkdir "$BATS_TEST_TMPDIR/out"
    "$GPUFS" get .as/{p.png,j.jpg,t.tif,z.npz,x.txt} "$BATS_TEST_TMPDIR/out"
    check_imports
    "$GPUFS" put "$BATS_TEST_TMPDIR"/out/* .as
    cp "${files[1]}" .as/
    check_imports
    "$GPUFS" put "${files[2]}" .
    cmp t.tif "${files[2]}"
    fails_with "line 1.*not a number" "$GPUFS" put "$TESTS/../LICENSE" .as/words.txt
}

@test "a file is decoded with its user's rights, and the death of the decoder costs only that import" {
    need_root
    start
    py <<'PY'
import signal
files = {name: read(TMP / name) for name in ("p.png", "j.jpg", "t.tif", "z.npz", "x.txt")}
os.chmod(".", 0o777)
for name, file in files.items():
    with user(ANN):
        write(f".as/{name}", file)
    (decoder,) = children(server())
    assert b"decode" in read(f"/proc/{decoder}/cmdline") and re.search(rb"Uid:(\s+%d){4}" % ANN, read(f"/proc/{decoder}/status"))
    before = os.stat(name[0]).st_ctime_ns
    os.kill(decoder, signal.SIGSTOP)
    def interrupted():
        with user(ANN):
            refused_import(f".as/{name}", file, "decoder stopped")
    child = fork_until_waiting(interrupted)
    os.kill(decoder, signal.SIGKILL)
    join(child)
    assert os.stat(name[0]).st_ctime_ns == before
    eventually(lambda: children(server()) == [])
PY
    check_imports
}

@test "put refuses a file that changes under its decoder, and leaves the old buffer" {
    start
    py <<'PY'
import signal
from functools import partial
file = read(TMP / "t.tif")
for name, change in (("touched", partial(os.utime, times=(1, 1))), ("cut", partial(os.truncate, length=100))):
    write(path := (TMP / name).resolve(), file)
    write(".as/t.tif", file)
    (decoder,) = children(server())
    before = os.stat("t").st_ctime_ns
    os.kill(decoder, signal.SIGSTOP)
    putting = subprocess.Popen([os.environ["GPUFS"], "put", path, ".as/t.tif"], stderr=subprocess.PIPE, text=True)
    # The second descriptor is the decoder's, and is made once the file has been measured.
    eventually(lambda: list(links(server())).count(str(path)) >= 2)
    change(path)
    os.kill(decoder, signal.SIGCONT)
    assert "the file changed while" in putting.communicate()[1] and putting.returncode == 1
    assert os.stat("t").st_ctime_ns == before
PY
}

# bats test_tags=slow
@test "a JPEG that threads share has Pillow's pixels, and is refused for damage in any part" {
    start
    py <<'PY'
from PIL import ImageOps
for mode, subsampling, orientation, restarts in (("L", 0, 1, 0), ("RGB", 0, 3, 0), ("RGB", 1, 6, 7), ("RGB", 2, 1, 0), ("RGB", 2, 8, 5)):
    exif = Image.Exif()
    exif[274] = orientation
    image = Image.fromarray(noise("u8", (701 + orientation, 803, 3))).convert(mode)
    image.save(TMP / "a.jpg", subsampling=subsampling, exif=exif.tobytes(), restart_marker_blocks=restarts)
    write(".as/a.jpg", good := read(TMP / "a.jpg"))
    equal(get("a"), ImageOps.exif_transpose(Image.open(TMP / "a.jpg")), (mode, subsampling, orientation))
    for at in (len(good) // 9, len(good) - 500):
        refused_import(".as/a.jpg", good[:at], "short")
        refused_import(".as/a.jpg", good[:at] + good[-2:], "corrupt")
PY
}

@test "what is cut off a large file does not come back in a hole" {
    start
    py <<'PY'
data, file = np.load(TMP / "data.npy"), read(TMP / "t.tif")
assert file.endswith(data.tobytes())
with opened(".as/t.tif", os.O_WRONLY | os.O_CREAT) as out:
    os.write(out, file)
    os.ftruncate(out, len(file) - 9000)
    os.pwrite(out, file[-1000:], len(file) - 1000)
data.reshape(-1)[-9000:-1000] = 0
equal(get("t"), data)
PY
}

@test "a file that would unpack past user_memory or the device is refused before it is unpacked" {
    for limit in user_memory size; do
        unmount_gpufs
        start $limit=20M
        py $limit <<'PY'
import tifffile
zeros = np.zeros((6000, 6000), "u1")
Image.fromarray(zeros).save(TMP / "a.png")
Image.fromarray(zeros).save(TMP / "a.jpg")
tifffile.imwrite(TMP / "a.tif", zeros, compression="zlib")
np.savez_compressed(TMP / "a.npz", **{str(row): zeros[:1000] for row in range(6)})
write(TMP / "a.txt", ("0 " * 1000 + "\n") * 3000)
for kind in ("png", "jpg", "tif", "npz", "txt"):
    refused_import(f".as/a.{kind}", read(TMP / f"a.{kind}"), "unpacks to.*user_memory" if sys.argv[1] != "size" else "size|room|free")
assert os.listdir() == []
assert sanitized() or proc_bytes(children(server())[0], "VmHWM") < 30 * MIB
with raises(ENOMEM), opened(".as/a.tif", os.O_WRONLY | os.O_CREAT) as file:
    os.write(file, b"II*\0")
    os.pwrite(file, b"x", 1 << 50)
write(".as/t.tif", read(TMP / "t.tif"))
equal(get("t"), np.load(TMP / "data.npy"))
PY
    done
}

@test "a file that is closed after each of many writes is not decoded each time" {
    start
    py <<'PY'
import tifffile
def moved():
    return int(status()["bytes_in"])
data, before = noise("u8", (100, 200, 200)), moved()
with tifffile.TiffWriter(".as/a.tif") as file:
    for page in data:
        file.write(page, metadata=None)
equal(get("a"), data)
assert data.nbytes <= moved() - before < 4 * data.nbytes
os.remove("a")
before = moved()
assert shell(f"for i in $(seq 40); do cat {TMP}/x.txt; done >.as/a.txt").wait() == 0
equal(get("a"), np.load(TMP / "data.npy")[:800])
assert moved() - before < 4 * get("a").nbytes
with open(".as/b.txt", "w") as file:
    heir = shell(f"read; for i in 1 2 3; do cat {TMP}/x.txt; done; kill -STOP $$", stdin=subprocess.PIPE, stdout=file)
heir.stdin.close()
os.waitpid(heir.pid, os.WUNTRACED)
shape = get("b").shape
heir.kill()
assert shape == (60, 1600)
PY
}

@test "a slow file does not hold up the next, whose decoder does not stay" {
    (($(nproc) > 1)) || skip "needs two cores"
    start
    py <<'PY'
import signal
file = read(TMP / "p.png")
write(".as/first.png", file)
(decoder,) = children(server())
os.kill(decoder, signal.SIGSTOP)
slow = fork_until_waiting(lambda: write(".as/slow.png", file))
write(".as/next.png", file)
assert sorted(os.listdir()) == ["first", "next"] and len(children(server())) == 2
os.kill(decoder, signal.SIGCONT)
join(slow)
equal(get("slow"), get("next"))
eventually(lambda: children(server()) == [decoder])
PY
}

@test "libtiff and libzip are loaded by the decoder alone" {
    start
    cp "$BATS_TEST_TMPDIR"/{t.tif,z.npz} .as/
    cat .as/{t.tif,z.npz} >/dev/null
    same "$(grep -cE 'lib(tiff|zip|dw|microhttpd)' "/proc/$SERVER_PID/maps")" 0
    same "$(grep -oE 'lib(tiff|zip)' "/proc/$(pgrep -P "$SERVER_PID")/maps" | sort -u | xargs)" "libtiff libzip"
}

@test "a server whose program has been replaced still decodes and compiles, also after a crash" {
    cp "$GPUFS" "$BATS_TEST_TMPDIR/gpufs"
    GPUFS=$BATS_TEST_TMPDIR/gpufs start
    ln -sf /bin/false "$BATS_TEST_TMPDIR/gpufs"
    export SERVER_MAY_DIE='signal 9'
    kill -KILL "$SERVER_PID"
    eventually is_gone "$SERVER_PID"
    cp "$BATS_TEST_TMPDIR/t.tif" .as/
    ctl reduce top = 'max(t)'
    same "$(cat .as/top.txt)" 199
}

@test "no format's inode is another file's" {
    start
    mkdir d{1..3}
    touch f{1..3}
    same "$(stat -c %i d? f? d?/.{ctl,log,info,as} .as/f?.{png,npy,txt,info,stats,tif,tiff,jpg,jpeg} .as/d?.{npz,safetensors} | sort | uniq -d)" ""
}
