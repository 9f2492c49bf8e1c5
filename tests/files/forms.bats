#!/usr/bin/env bats
# A buffer's type and shape, as cp and the extended attribute carry them.

load ../lib
load ../support/mounted

export SERVER_MAY_DIE='signal 9'

form_of() { awk '$1 ~ /^(type|shape|layout)$/ { printf "%s ", $2 }' "$(dirname "$1")/.as/$(basename "$1").info"; }
attribute() { "$PYTHON" -c 'import os, sys; print(os.getxattr(sys.argv[1], "user.gpufs.form").decode())' "$1"; }
same_buffer() { cmp "$1" "$2" && same "$(form_of "$2")" "$(form_of "$1")"; }

# picture NAME [TYPE SHAPE [OPTION]]
picture() {
    ctl alloc "$1" "${2:-f32}" "${3:-30x20}" "${@:4}"
    dd if=/dev/urandom of="$1" bs="$(stat -c %s "$1")" count=1 iflag=fullblock conv=notrunc status=none
}

need_host_attributes() {
    "$PYTHON" -c 'import os, sys; os.setxattr(sys.argv[1], "user.probe", b"")' "$BATS_TEST_TMPDIR" ||
        skip "needs extended attributes in TMPDIR"
}

@test "cp keeps type, shape and layout, so the copy has the same mean" {
    ctl alloc img f32 30x20
    ctl fill img 2.5
    cp img img2
    same "$(value_of mean .as/img2.stats)" 2.5
    for form in "u8x3 7x5" "i16 3,4,5,6" "f64 ()" "f32 128x4" "u16 9x9x9 layout=linear" "f32 8x8 layout=array"; do
        rm -f a b
        # shellcheck disable=SC2086
        picture a $form
        cp a b
        same_buffer a b
    done
}

@test "cp over a plain or a shaped file of any size gives it the source's form, under the same inode" {
    picture img
    head -c 100000 /dev/urandom >plain
    picture smaller u8 5x5
    picture larger i16 100x100
    picture equal i32 600
    for name in plain smaller larger equal; do
        inode=$(stat -c %i $name)
        cp img $name
        same_buffer img $name
        same "$(stat -c '%i %s' $name)" "$inode 2400"
    done
}

@test "cp keeps the form between devices" {
    need_gpu
    picture img
    cp img "$MNT/cpu/img-$$"
    same_buffer img "$MNT/cpu/img-$$"
    mv "$MNT/cpu/img-$$" back
    same_buffer img back
}

@test "a copy in many calls keeps the form, through a crash too" {
    picture img f32 300x200
    picture smaller u8 50x50
    py <<'PY'
for name in "new", "smaller":
    with opened("img", os.O_RDONLY) as source, opened(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as target:
        os.copy_file_range(source, target, 1000)
        crash()
        while os.copy_file_range(source, target, 7000):
            pass
    assert read(name) == read("img") and get(name).shape == (200, 300) and info(name)["type"] == "f32"
PY
}

@test "cp into another user's file keeps the form, though the source is still being written" {
    need_root
    py <<'PY'
ctl("alloc a u32 4x4 layout=linear")
write("theirs", b"old")
os.chown("theirs", 1234, 1234)
kernels("faults.cu")
ctl(hold("a", 1000))
subprocess.run(["cp", "a", "theirs"], check=True)
equal(get("theirs"), get("a"))
assert info("theirs")["extent"] == "4x4"
PY
}

@test "cp needs room for one copy, and with no room to pad its rows tar keeps type and shape" {
    once
    (
        mount_gpufs size=64M
        trap unmount_gpufs EXIT
        cd "$DEV"
        picture img f32 2500x2500
        cp img copy
        same_buffer img copy
        rm copy
        tar --xattrs -cf - img | tar --xattrs --transform s/img/copy/ -xf -
        cmp img copy
        same "$(attribute copy)" "f32 2500x2500 linear"
    )
}

@test "parts and joins of buffers take no form from them" {
    picture a f32 4x4
    picture b f32 4x4
    picture volume f32 4x4x2
    cat a b >joined
    { cat a && cat b; } >grouped
    cat a b >volume
    cmp joined volume
    cmp joined grouped
    same "$(form_of joined)$(form_of grouped)$(form_of volume)" "u8 128 linear u8 128 linear f32 2,4,4 pitched "
    echo more >>joined
    py <<'PY'
with opened("a", os.O_RDONLY) as source, opened("part", os.O_WRONLY | os.O_CREAT) as target:
    os.copy_file_range(source, target, 16)
    os.write(target, bytes(48))
assert info("part")["type"] == "u8"
with opened("a", os.O_RDONLY) as source, opened("longer", os.O_WRONLY | os.O_CREAT) as target:
    os.copy_file_range(source, target, 64)
    os.write(target, b"tail")
assert read("longer") == read("a") + b"tail" and info("longer")["type"] == "u8"
before = read("volume")
with opened("b", os.O_RDONLY) as source, opened("volume", os.O_WRONLY) as target:
    os.copy_file_range(source, target, 64)
assert read("volume") == read("b") + before[64:]
PY
}

# shellcheck disable=SC2016
@test "a shell that closes a copy of its descriptor between two buffers still joins them" {
    picture a f32 4x4
    picture b f32 4x4
    picture volume f32 4x4x2
    for shell in bash dash; do
        rm -f joined held copy
        $shell -ec '
            for to in joined volume; do
                for part in a b; do echo "$part" >&2; cat "$part"; done >"$to"
            done
            exec 5>held
            cat a >&5
            cat b >&5
            exec 5>copy 6<copy
            cat a >&5
            exec 5>&-
            grep -qx "type f32" .as/copy.info'
        for to in joined volume held; do
            cat a b | cmp - "$to"
        done
        same "$(form_of joined)$(form_of volume)" "u8 128 linear f32 2,4,4 pitched "
    done
}

@test "a plain source leaves a shaped buffer its form" {
    picture img
    head -c 2400 /dev/urandom >frame.raw
    cp frame.raw img
    cmp frame.raw img
    same "$(attribute img)" "f32 30x20 pitched"
}

@test "cp -a, mv, tar --xattrs and rsync -X carry the form out of the mount and back" {
    need rsync
    need_host_attributes
    mkdir in
    picture in/img
    picture in/tensor bf16 2,3,4,5
    ctl alloc in/none f32 0,3
    echo plain >in/plain
    chmod 444 in/img
    touch -d 2020-01-01 in/*
    out=$BATS_TEST_TMPDIR
    cp -a in "$out/cp" && cp -a "$out/cp" by_cp
    cp -a in moved && mv moved "$out/mv" && mv "$out/mv" by_mv
    mkdir by_tar && tar --xattrs -C in -cf "$out/in.tar" . && tar --xattrs -C by_tar -xf "$out/in.tar"
    rsync -aX in/ "$out/rsync" && rsync -aX "$out/rsync/" by_rsync
    for copy in by_*; do
        for name in img tensor none plain; do
            same_buffer in/$name "$copy/$name"
            same "$(stat -c '%Y %a' "$copy/$name")" "$(stat -c '%Y %a' in/$name)"
        done
        echo more >>"$copy/plain"
    done
    same "$(<.log)" ""
}

@test "cp -a from the host replaces the form of a larger buffer" {
    need_host_attributes
    picture img
    picture larger u8 100x100
    cp -a img "$BATS_TEST_TMPDIR"
    cp -a "$BATS_TEST_TMPDIR/img" larger
    same_buffer img larger
}

@test "the attribute reshapes a buffer, and removing it makes the buffer plain" {
    py <<'PY'
NAME, data = "user.gpufs.form", rng.bytes(24)
write("a", data)
assert os.listxattr("a") == os.listxattr(".") == []
with raises(errno.ENODATA):
    os.getxattr("a", NAME)
with raises(errno.ENODATA):
    os.setxattr("a", NAME, b"i16 4x3 pitched", os.XATTR_REPLACE)
os.setxattr("a", NAME, b"i16 4x3 pitched")
equal(get("a"), np.frombuffer(data, "i2").reshape(3, 4))
assert os.listxattr("a") == [NAME]
with raises(errno.EEXIST):
    os.setxattr("a", NAME, b"u8 24 linear", os.XATTR_CREATE)
os.removexattr("a", NAME)
os.truncate("a", 1000)
assert read("a") == data + bytes(976)
PY
}

@test "an attribute that does not fit the bytes is refused, and changes none" {
    py <<'PY'
NAME = "user.gpufs.form"
write("a", b"12345")
for value in b"f32 2 linear", b"u8 4 linear", b"", b"u8 5", b"u8 5 linear x", b"q8 5 linear", b"u8 5 linear\0", b"u" * 5000:
    with raises(errno.EINVAL):
        os.setxattr("a", NAME, value)
assert "the file has 5 bytes, and 2 of f32 has 8" in errors()[0]
for path, name in ("a", "user.other"), (".", NAME):
    with raises(errno.EOPNOTSUPP):
        os.setxattr(path, name, b"u8 5 linear")

os.mknod("early")
os.setxattr("early", NAME, b"f32 2 linear")
write("early", b"12345")
eventually(lambda: os.listxattr("early") == [])
assert read("a") == read("early") == b"12345" and "the file has 5 bytes" in errors()[-1]
PY
}

@test "an attribute that comes before the bytes outlives the server" {
    py <<'PY'
os.mknod("a")
os.setxattr("a", "user.gpufs.form", b"f32 2x2 pitched")
crash()
write("a", np.arange(4, dtype="f4").tobytes())
equal(get("a"), np.arange(4, dtype="f4").reshape(2, 2))
PY
}

@test "a write costs one request, with O_DIRECT too" {
    py <<'PY'
import mmap

def bytes_of_requests():
    return int(pairs(f"/proc/{server()}/io")["rchar:"])

page = mmap.mmap(-1, 4096)
for flags in 0, os.O_DIRECT:
    with opened("a", os.O_WRONLY | os.O_CREAT | flags) as file:
        before = bytes_of_requests()
        for _ in range(1000):
            os.pwrite(file, page, 0)
        # A write's header is 80 bytes, and no other request has fewer than 40.
        assert (bytes_of_requests() - before) // 1000 < 4096 + 80 + 20, flags
PY
}

@test "a write, a truncation, fallocate or chown takes set-user-ID away" {
    need_root
    chmod 777 .
    py <<'PY'
def by_write(flags):
    with opened("a", os.O_WRONLY | flags) as file:
        os.write(file, __import__("mmap").mmap(-1, 4096))

def by_fallocate():
    with opened("a") as file:
        os.posix_fallocate(file, 0, 100)

for change in lambda: by_write(0), lambda: by_write(os.O_DIRECT), lambda: os.truncate("a", 1), by_fallocate:
    write("a", b"abc")
    os.chmod("a", 0o6777)
    with user(1234):
        change()
    assert os.stat("a").st_mode & 0o7777 == 0o777
os.chmod("a", 0o6777)
os.truncate("a", 0)
assert os.stat("a").st_mode & 0o7777 == 0o6777
os.chown("a", 1234, 1234)
assert os.stat("a").st_mode & 0o7777 == 0o777
PY
}
