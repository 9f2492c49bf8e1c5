#!/usr/bin/env bats
# Each message that docs/troubleshooting.md quotes is one that the program prints.

load ../lib
load ../support/package
load ../support/exec

setup() {
    once
    export LC_ALL=C HOST=$BATS_TEST_TMPDIR
    PAGE=$TESTS/../docs/troubleshooting.md SAID=$HOST/said
}
teardown() { unmount_gpufs; }

start() {
    mount_gpufs "$@"
    fresh_dir
}

# Keeps what a command prints, whether or not it fails.
hear() { "$@" >>"$SAID" 2>&1 || true; }

# Fails unless each message in the table under a heading has been heard. In a message, an ellipsis stands for any text.
heard_all_of() {
    local message messages
    mapfile -t messages < <(sed -n "/^## $1\$/,/^## /"'s/^| `\([^`]*\)` |.*/\1/p' "$PAGE")
    ((${#messages[@]} > 0))
    for message in "${messages[@]}"; do
        grep -qP "\\Q${message//…/\\E.*\\Q}\\E" "$SAID" || { cat "$SAID" && echo "never said: $message" && return 1; }
    done
}

need_namespaces() { unshare -mn true || skip "needs namespaces"; }

@test "each section of the page has a test here" {
    same "$(sed -n 's/^## //p' "$PAGE")" "$(sed -n 's/^    heard_all_of "\(.*\)"$/\1/p' "$BATS_TEST_FILENAME")"
}

@test "the messages about mounting are the program's" {
    need_namespaces
    CUDA_VISIBLE_DEVICES='' start devices=all
    hear cat "$SERVER_LOG"
    hear "$GPUFS" mount "$HOST/other" -o devices=99
    hear unshare -m sh -c 'mount -t tmpfs none /dev && "$GPUFS" mount "$HOST/other" -o devices=cpu'
    hear "$GPUFS" mount "$HOST/other" -o sise=1G
    hear "$GPUFS" mount "$MNT"
    hear "$GPUFS" mount "$MNT" -o remount,managed=on
    hear "$GPUFS" umount "$MNT"
    kill -KILL "$KEEPER_PID"
    eventually grep -qx 'keeper -' .info
    mkdir -p "$HOST/.config/gpufs"
    echo "mountpoint = $MNT" >"$HOST/.config/gpufs/mount.conf"
    hear env -u XDG_CONFIG_HOME HOME="$HOST" "$GPUFS" doctor
    kill -KILL "$SERVER_PID"
    eventually is_gone "$SERVER_PID"
    hear cat "$MNT/devices"
    heard_all_of "Mounting"
}

@test "the messages about commands are the program's" {
    need_root
    start
    hear "$GPUFS" ctl "$HOST" sync
    for command in 'frob a' 'alloc a float 4' 'alloc a u8 4' 'alloc a u8 4' 'map b = 1' 'alloc v u8 3' 'map b = a + v' \
        'map b = a + 1' 'map b = a / 2.0' 'map c = 1 < a < 5' "compile $HOST/k.cu"; do
        hear ctl "$command"
    done
    hear setpriv --reuid=65534 --regid=65534 --clear-groups sh -c 'echo fill a 1 >.ctl; cat .log'
    heard_all_of "Commands"
}

@test "the messages about kernels are the program's" {
    start kernel_timeout=0.5
    cp "$TESTS/kernels/faults.cu" .
    echo 'not CUDA' >broken.cu
    echo '__global__ void k(int *v) { *v = __shfl_sync(~0u, *v, 0); }' >warp.cu
    for command in 'compile broken.cu' 'compile warp.cu' 'alloc rows u32 4x2' 'alloc out u32 1' \
        'run faults.cu:hold grid=1 block=1 out' 'run faults.cu:hold grid=1 block=1 rows 1 1' \
        'run faults.cu:hold grid=1 block=1 out 60000 1' sync 'fill out 1'; do
        hear ctl "$command"
    done
    hear cat out
    hear cat .log
    heard_all_of "Kernels"
}

@test "the messages about memory are the program's" {
    start size=32M,user_size=16M,spill=4M
    for command in 'alloc a u8 100000000' 'alloc a u8 20000000' 'alloc a u8 8000000' 'evict a' 'alloc small u8 2'; do
        hear ctl "$command"
    done
    hear sh -c 'echo too long >small; cat .log'
    { eventually grep -qx 'attached yes' .as/small.info && hear ctl resize small 1; } | "$BUILD/test-attach" hold small
    heard_all_of "Memory"
}

@test "the messages about imports, saving and loading are the program's" {
    start kernel_timeout=0.5
    cp "$TESTS/../docs/pictures/photo.png" .as/
    hear sh -c 'echo 1 >.as/a.gif; printf "1\t\t3\n" >.as/a.txt; echo 1 >.as/photo.txt; cat .log'
    py <<'PY'
from detector import *
write_master(os.environ["HOST"], np.zeros((1, 8, 8), "u2"))
with h5py.File(f"{os.environ['HOST']}/blank.h5", "w") as file:
    file.create_dataset("x", (3,), "u2")
PY
    hear "$GPUFS" import "$HOST/blank.h5" frames
    rm "$HOST/data_000001.h5"
    hear "$GPUFS" import "$HOST/master.h5" frames
    hear sh -c 'cp "$HOST/master.h5" .as/; cat .log'
    mkdir mine && touch mine/notes
    install_package
    need_package
    hear py <<'PY'
from caches import *
cache("mine", w=1)
PY
    cp "$TESTS/kernels/faults.cu" .
    printf '%s\n' 'alloc out u32 1' 'run faults.cu:hold grid=1 block=1 out 60000 1' >.ctl
    hear "$GPUFS" save . "$HOST/saved"
    hear "$GPUFS" load "$HOST/saved" mine
    hear "$GPUFS" restore "$HOST/saved" mine
    truncate -s -1 "$HOST/saved"
    hear "$GPUFS" restore "$HOST/saved" new
    heard_all_of "Imports, saving and loading"
}

@test "the messages about programs are the program's" {
    need_exec
    start
    GPUFS_MOUNT=$MNT hear "$GPUFS" exec true
    unmount_gpufs
    mount_for_exec devices=1:cpu,size=8M,sleep_timeout=0.05
    hear py <<'PY'
from programs import *

app = Program("app")
app.make(6, 1)
app.hang(1)
refused("evict app", EBUSY, where=HOME)
with app.stopped():
    refused("evict app", EBUSY, where=HOME)
app.hang(0)
ctl("evict app", "alloc wall u8 4000000", where=HOME)
print(*log(HOME), sep="\n")
with raises(ENOMEM):
    Program("late").allocate(6 * MIB)
app.send("read", 0)
eventually(lambda: b"waiting to wake" in read(TMP / "said"))
app.kill()
PY
    GPUFS_MOUNT=$HOST hear "$GPUFS" exec true
    mkdir "$MNT/1/taken"
    hear "$GPUFS" exec --name taken true
    cp "$GPUFS" "$HOST/alone"
    hear "$HOST/alone" exec true
    hear exec_py <<'PY'
from cuda_program import *

Driver().allocate(MIB)
PY
    heard_all_of "Programs"
}

@test "the messages about checkpoints are the package's" {
    install_package
    need_package
    start
    py >"$SAID" <<'PY'
import gpufs, states
states.plant("newer", {"version": 99})
states.plant("foreign", {"type": "enum", "facts": {"class": "elsewhere:Phase"}})
gpufs.publish("d", {"step": 1})
os.remove("d/step")
for work in lambda: gpufs.publish("d", {"hook": len}), *(lambda path=path: gpufs.retrieve(path) for path in os.listdir()):
    try:
        work()
    except (TypeError, ValueError) as error:
        print(error)
PY
    heard_all_of "Checkpoints"
}

@test "the messages about containers are the program's" {
    need_namespaces
    printf '#!/bin/sh\nexec %s %s %s "$@"\n' "$PYTHON" "$TESTS/support/without_landlock.py" "$GPUFS" >"$HOST/gpufs"
    chmod +x "$HOST/gpufs"
    GPUFS=$HOST/gpufs start "socket=$HOST/socket"
    ctl alloc a u8 1
    mkdir "$HOST/part"
    hear unshare -mn sh -c 'mount --bind /dev/null "$HOST/socket" && "$GPUFS" put "$HOST/gpufs" .'
    hear unshare -m sh -c 'mount --bind . "$HOST/part" && cd "$HOST/part" && umount -l "$MNT" && "$GPUFS" ctl . copy a ../b'
    hear unshare -m "$GPUFS" ctl . map a = 1
    heard_all_of "Containers"
}

# It takes an earlier release to have these printed, which tests/restart/upgrade.bats builds.
@test "the messages about upgrades are in the program" {
    hear strings "$GPUFS"
    heard_all_of "After an upgrade"
}
