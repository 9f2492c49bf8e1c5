#!/usr/bin/env bats
# gpufs put and get.

load ../lib

setup_file() {
    mount_gpufs size=1G
    export BIG=$BATS_FILE_TMPDIR/big
    head -c $((70 * 1024 * 1024 + 12345)) /dev/urandom >"$BIG"
}
teardown_file() { unmount_gpufs; }

setup() {
    fresh_dir
    host=$BATS_TEST_TMPDIR
}

@test "put and get carry every size exactly" {
    for size in 0 1 4097 $((2 << 20)) $((16 << 20)) $((32 << 20 | 1)) "$(stat -c %s "$BIG")"; do
        head -c "$size" "$BIG" >"$host/in"
        "$GPUFS" put "$host/in" buffer
        cmp "$host/in" buffer
        "$GPUFS" get buffer "$host/out"
        cmp "$host/in" "$host/out"
    done
}

@test "get replaces a longer file, and writes to a pipe in order" {
    cp "$BIG" big
    printf short >small
    cp "$BIG" "$host/out"
    "$GPUFS" get small "$host/out"
    cmp small "$host/out"
    "$GPUFS" get big /dev/stdout | cmp - "$BIG"
}

@test "several files go into a directory, and a missing one does not stop the rest" {
    echo one >"$host/a"
    echo two >"$host/b c"
    fails_with "absent: No such file" "$GPUFS" put "$host/a" "$host/absent" "$host/b c" .
    same "$(cat a "b c")" $'one\ntwo'
    fails_with "not a directory" "$GPUFS" put "$host/a" "$host/b c" a
}

@test "-r copies a tree both ways, with its links and empty folders" {
    mkdir -p "$host/tree/"{deep/er,empty} "$host/back"
    head -c 3000000 "$BIG" >"$host/tree/deep/er/data"
    echo top >"$host/tree/top"
    chmod 700 "$host/tree/top"
    ln -s deep/er/data "$host/tree/link"
    fails_with "add -r" "$GPUFS" put "$host/tree" .
    "$GPUFS" put -r "$host/tree/" .
    diff -r --no-dereference "$host/tree" tree
    "$GPUFS" get -r tree "$host/back"
    diff -r --no-dereference "$host/tree" "$host/back/tree"
    same "$(stat -c %a "$host/back/tree/top")" 700
}

@test "put fills a pitched buffer and keeps its shape" {
    ctl alloc img u8x3 1001x3000
    head -c $((1001 * 3000 * 3)) "$BIG" >"$host/frame"
    "$GPUFS" put "$host/frame" img
    cmp "$host/frame" img
    same "$(value_of extent .as/img.info) $(value_of layout .as/img.info)" "1001x3000 pitched"
    "$GPUFS" get img "$host/back"
    cmp "$host/frame" "$host/back"
}

@test "a size that does not match a shaped buffer is an error, and changes nothing" {
    ctl <<<$'alloc a u8 4\nfill a 65'
    for text in abc abcde; do
        printf %s "$text" >"$host/in"
        fails_with "${#text} bytes" "$GPUFS" put "$host/in" a
        same "$(<a)" AAAA
    done
}

@test "a path in .as converts, both ways" {
    "$PYTHON" -c 'import numpy, sys; numpy.save(sys.argv[1], numpy.arange(3e6).reshape(1000, 3000))' "$host/m.npy"
    "$GPUFS" put "$host/m.npy" .as/
    same "$(value_of type .as/m.info) $(value_of shape .as/m.info)" "f64 1000,3000"
    "$GPUFS" get .as/m.npy "$host/back.npy"
    "$PYTHON" -c 'import numpy, sys; assert numpy.array_equal(*map(numpy.load, sys.argv[1:]))' "$host/"{m,back}.npy
    ctl <<<$'alloc t u8 3x2\nfill t 7'
    "$GPUFS" get .as/t.txt "$host"
    same "$(<"$host/t.txt")" $'7 7 7\n7 7 7'
}

@test "a bad import says why and keeps the old buffer" {
    printf old >pic
    echo 'this is no picture, though it is long enough for a header' >"$host/pic.png"
    fails_with "pic.png.*PNG" "$GPUFS" put "$host/pic.png" .as
    same "$(<pic)" old
}

@test "a file that does not fit keeps the old buffer" {
    printf old >a
    truncate -s 2G "$host/a"
    fails_with "no room" "$GPUFS" put "$host/a" .
    same "$(<a)" old
}

@test "a killed put leaves the old buffer or the new, and never a part" {
    for _ in {1..4}; do cat "$BIG"; done >"$host/a"
    for delay in 0.002 0.005 0.01 0.02 0.05; do
        printf old >a
        timeout -s KILL "$delay" "$GPUFS" put "$host/a" . || true
        exec {held}<a
        cmp -s "/dev/fd/$held" <(printf old) || cmp "/dev/fd/$held" "$host/a"
        exec {held}<&-
        same "$(ls -A)" a
    done
}

@test "a copy within the mount works, but not onto itself or into itself" {
    mkdir -p dir/sub
    head -c 5000000 "$BIG" >dir/a
    "$GPUFS" get dir/a b
    cmp dir/a b
    fails_with "same file" "$GPUFS" get dir/a dir
    fails_with "into itself" "$GPUFS" put -r dir dir/sub
    cmp dir/a b
}

@test "what put and get cannot do is named" {
    mkfifo "$host/fifo"
    fails_with "not a regular file" "$GPUFS" put "$host/fifo" .
    fails_with "not in a gpufs mount" "$GPUFS" put "$BIG" "$host"
    fails_with "not in a gpufs mount" "$GPUFS" get "$BIG" "$host"
    fails_with "No such file" "$GPUFS" put "$BIG" absent/
    fails_with "cannot put" "$GPUFS" put "$BIG" .log
    echo data >a
    fails_with "No space" "$GPUFS" get a /dev/full
}

@test "a progress bar shows on a terminal, and nowhere else" {
    same "$("$GPUFS" put "$BIG" . 2>&1)" ""
    for words in "put $BIG ." "get big $host"; do
        "$PYTHON" -c 'import pty, sys; pty.spawn(sys.argv[1:])' sh -c "'$GPUFS' $words" </dev/null >"$host/screen"
        grep -E '\[#{20}\] 100% +70.0 MiB .*/s +big' "$host/screen"
    done
}

@test "a text view is copied whole within the mount, and a file with no size does not empty its target" {
    ctl alloc t u8 3
    echo old >text
    fails_with "use cat" "$GPUFS" put /proc/version text
    same "$(cat text)" old
    "$GPUFS" get .as/t.txt text
    same "$(cat text)" "0 0 0"
    "$GPUFS" put .as/t.info text
    cmp text .as/t.info
}

@test "a symlink on the host may lead to a buffer" {
    echo old >buffer
    ln -s "$PWD/buffer" "$host/link"
    "$GPUFS" put "$BIG" "$host/link"
    "$GPUFS" get "$host/link" "$host/back"
    cmp "$BIG" buffer
    cmp "$BIG" "$host/back"
}

@test "put does not replace a running program" {
    cp /bin/cat program
    mkfifo "$host/input"
    ./program "$host/input" 3>&- &
    exec 4>"$host/input"
    fails_with "program is running" "$GPUFS" put "$BIG" program
    exec 4>&-
    wait $!
}

@test "put, load and restore leave out of the page cache what was not in it, and keep what was" {
    [[ $(stat -f -c %T "$host") != tmpfs ]] || skip "the temporary folder is not on a disk"
    command -v fincore >/dev/null || skip "needs fincore"
    HOST=$host py <<'PY'
import json, struct
host, program, MiB = os.environ["HOST"], os.environ["GPUFS"], 1 << 20
def cached(path):
    return int(subprocess.check_output(["fincore", "-nbo", "RES", path]))
def forget(path, start=0, size=0):
    with opened(path) as fd:
        os.fsync(fd)
        os.posix_fadvise(fd, start, size, os.POSIX_FADV_DONTNEED)
def run(*words):
    subprocess.run([program, *words], check=True, stdout=subprocess.DEVNULL)

big = read(os.environ["BIG"])
for size in (1, 4097, 2 * MiB - 4096, 2 * MiB - 4095, 9 * MiB + 1, len(big)):
    write(f"{host}/in", big[:size])
    forget(f"{host}/in")
    run("put", f"{host}/in", "a")
    assert cached(f"{host}/in") == 0 and read("a") == big[:size], size

write(f"{host}/in", big)
forget(f"{host}/in", 10 * MiB, 40 * MiB)
before = cached(f"{host}/in")
run("put", f"{host}/in", "a")
assert 0 < before == cached(f"{host}/in") < len(big) and read("a") == big

# A header is read through the cache, and the kernel reads on after it. No tensor starts on a page.
ends = (0, 3, 5 * MiB + 1, len(big))
header = json.dumps({f"t{i}": {"dtype": "U8", "shape": [b - a], "data_offsets": [a, b]} for i, (a, b) in enumerate(zip(ends, ends[1:], strict=False))})
os.mkdir(f"{host}/model")
model, saved = f"{host}/model/model.safetensors", f"{host}/saved"
write(model, struct.pack("<Q", len(header)) + header.encode() + big)
for path, words, folder in ((model, ("load", f"{host}/model", "loaded"), "loaded"), (model, ("put", model, ".as/"), "model"),
                            (saved, ("restore", saved, "again"), "again")):
    if path == saved:
        run("save", "loaded", saved)
    forget(path)
    run(*words)
    assert cached(path) < len(big) / 2, (words, cached(path))
    assert b"".join(read(f"{folder}/t{i}") for i in range(3)) == big, words
PY
}

@test "a put from the mount itself keeps the type and shape" {
    py <<'PY'
put("a", noise("f32", (2, 4)))
subprocess.run([os.environ["GPUFS"], "put", "a", "b"], check=True)
equal(get("b"), get("a"))
assert info("b")["type"] == "f32"
PY
}
