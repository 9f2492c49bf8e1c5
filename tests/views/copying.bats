#!/usr/bin/env bats
# Programs that copy as many bytes as `stat` says, on the files whose text is made when they are read.

load ../lib
load ../support/mounted

# copied_whole FILE: by each such program, to a folder on the host.
copied_whole() {
    local name=${1##*/} to=$BATS_TEST_TMPDIR/copies way
    rm -rf "$to" && mkdir -p "$to"/{tar,rsync,shutil,cp,fstat}
    dd if="$1" of="$to/read" status=none
    [ -s "$to/read" ]
    tar -C "$(dirname "$1")" -cf "$to/archive" --no-wildcards "$name"
    tar -C "$to/tar" -xf "$to/archive"
    rsync "$1" "$to/rsync/"
    "$PYTHON" -c 'import shutil, sys; shutil.copy(*sys.argv[1:])' "$1" "$to/shutil"
    cp "$1" "$to/cp"
    # This calls fstat with no stat before it, as scp and web servers do.
    "$PYTHON" -c 'import os; os.sendfile(1, 0, 0, os.fstat(0).st_size)' <"$1" >"$to/fstat/$name"
    for way in tar rsync shutil cp fstat; do
        cmp "$to/read" "$to/$way/$name"
    done
    cp "$1" inside && cmp "$to/read" inside && rm inside
    same "$(wc -c <"$1")" "$(wc -c <"$to/read")"
    same "$(tail -n 2 "$1")" "$(tail -n 2 "$to/read")"
}

@test "tar, rsync, shutil.copy and a program that trusts fstat take the whole of each text view, small or large" {
    need rsync
    mkdir d
    py <<'PY'
put("d/small", noise("f32", (5, 7)))
put("large", noise("i16", (300, 400)))
PY
    for file in d/.as/small.{txt,info,stats} .as/large.txt '.as/large[:2,:3].txt' .as/d.{stats,metadata}; do
        copied_whole "$file"
    done
}

@test "and of each status file" {
    need rsync
    once
    fails_with . ctl nonsense
    for file in .log .ctl "$MNT"/{help,.options,.processes}; do
        copied_whole "$file"
    done
    # These change between one copy and the next.
    for file in "$PWD/.info" "$MNT"/{devices,metrics}; do
        same "$(tar -cPf - "$file" | tar -xPOf - | cut -d ' ' -f 1)" "$(cut -d ' ' -f 1 "$file")"
    done
}

@test "rsync and tar take many large views in one run" {
    need rsync
    py <<'PY'
for name in "abc":
    put(name, noise("u8", (300, 300)))
PY
    rsync .as/{a,b,c}.txt "$BATS_TEST_TMPDIR"
    for name in a b c; do
        cmp .as/$name.txt "$BATS_TEST_TMPDIR/$name.txt"
    done
    tar -cf - .as/{a,b,c}.txt | tar -xOf - | cmp - <(cat .as/{a,b,c}.txt)
}

@test "a small text has its true size by name, and a large one a size that is enough" {
    py <<'PY'
put("small", noise("f64", (50, 50)))
assert os.stat(".as/small.txt").st_size == len(read(".as/small.txt"))
for type_name in "i8 u8 i16 f16 bf16 f8e5m2 f8e8m0 f8e4m3 i32 f32 i64 f64 c64 c128".split():
    ctl(f"alloc {type_name} {type_name} 70000")
    write(type_name, rng.bytes(os.path.getsize(type_name)))
    size, text = os.stat(f".as/{type_name}.txt").st_size, read(f".as/{type_name}.txt")
    assert size >= 70000 * (1 + max(map(len, text.split()))), type_name
PY
}

@test "ls -l and the start of cat do not read a large buffer through, or start a kernel" {
    ctl alloc large f32 20000000
    before=$(value_of bytes_out .info) launches=$(value_of launches .info)
    ls -l .as >/dev/null
    # shellcheck disable=SC2002
    same "$(cat .as/large.txt | head -c 3)" "0 0"
    same "$(head -c 3 <.as/large.txt)" "0 0"
    (($(value_of bytes_out .info) - before < 8000000))
    same "$(value_of launches .info)" "$launches"
}

@test "a long text can be read backwards or at random, with no printing of all that comes before" {
    py <<'PY'
data = put("a", noise("i32", (3000, 1001)))
for change in range(2):
    text, before = read(".as/a.txt"), int(status()["bytes_out"])
    with open(".as/a.txt", "rb", buffering=0) as file:
        assert os.fstat(file.fileno()).st_size == len(text)
        for offset in (*range(len(text) - 99, 0, -len(text) // 20), 0, *rng.integers(len(text), size=20)):
            assert os.pread(file.fileno(), 5000, offset) == text[offset : offset + 5000], (change, offset)
    assert int(status()["bytes_out"]) - before < 8 * data.nbytes
    ctl("map a = a % 1000")
PY
}

@test "tar fails on a view that cannot be made" {
    ctl alloc packed f4e2m1x2 8
    for file in packed.txt packed.npy packed.png 'packed[99].info'; do
        fails_with 'Cannot open' tar --no-wildcards -cf "$BATS_TEST_TMPDIR/archive" ".as/$file"
    done
}
