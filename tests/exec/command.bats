#!/usr/bin/env bats
# `gpufs exec` as a command: its options, what passes through it, and how it finds a mount and its library.

load ../lib
load ../support/exec
bats_require_minimum_version 1.5.0

setup_file() { [[ $DEVICE != cpu ]] || mount_for_exec; }
teardown_file() { unmount_gpufs; }
setup() { once && need_exec; }

allocate_and_list() {
    "$@" "$PYTHON" - <<'PY'
import ctypes, glob, os

cuda, word = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64()
assert not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(word), 0) and not cuda.cuCtxSetCurrent(word)
assert not cuda.cuMemAlloc_v2(ctypes.byref(word), 1 << 20)
print(*glob.glob(f"*.{os.getpid()}*/1", root_dir=os.environ["MNT"] + "/0"), os.getpid())
PY
}

@test "streams, arguments, the exit status and signals pass through" {
    run "$GPUFS" exec sh -c 'cat; printf "[%s]" "$@" >&2; exit 7' sh --keep '' 'a b' <<<in
    same "$status $output" $'7 in\n[--keep][][a b]'
    "$GPUFS" exec -- sleep 60 3>&- &
    eventually grep -qx sleep "/proc/$!/comm"
    kill -USR1 $!
    wait $! || status=$?
    same "$status" $((128 + $(kill -l USR1)))
}

@test "a program that uses no GPU loads no driver, starts no thread, and finds no CUDA" {
    exec_py <<'PY'
import ctypes

assert b"libgpufs-exec" in read("/proc/self/maps")
assert not hasattr(ctypes.CDLL(None), "cuLaunchKernel") and not hasattr(ctypes.CDLL(None), "cuInit")
assert b"libcuda" not in read("/proc/self/maps")
assert not [link for link in links(os.getpid()) if link.startswith(("socket", str(MNT)))]
assert not os.path.exists(MNT / "0" / os.environ["NAME"])
PY
    same "$("$GPUFS" exec grep Threads /proc/self/status)" $'Threads:\t1'
}

@test "dlsym's RTLD_NEXT still depends on who asks" {
    cc -shared -fPIC -o later.so -x c - <<'CU'
#define _GNU_SOURCE
#include <dlfcn.h>
#include <unistd.h>
uid_t geteuid(void)
{
    uid_t (*next)(void) = dlsym(RTLD_NEXT, "geteuid");
    return next == geteuid ? 1 : next() + 4321;
}
CU
    same "$(LD_PRELOAD=$BUILD/libgpufs-exec.so:$PWD/later.so "$GPUFS" exec id -u)" $((EUID + 4321))
}

@test "dlopen still searches its caller's own folders" {
    mkdir hidden
    cc -shared -o hidden/libplugin.so -x c /dev/null
    cc -o host -Wl,-rpath,"$PWD/hidden",--enable-new-dtags -x c - <<'CU'
#include <dlfcn.h>
int main(void) { return !dlopen("libplugin.so", RTLD_NOW); }
CU
    "$GPUFS" exec ./host
}

@test "a program that was built with AddressSanitizer starts" {
    cc -fsanitize=address -o checked -x c - <<<'int main(void) { return 5; }' || skip "needs libasan"
    run -5 "$GPUFS" exec ./checked
}

@test "the default name is the command's, a dot and the pid, and avoids one that was kept" {
    read -r path pid < <(allocate_and_list "$GPUFS" exec)
    same "$path" "${PYTHON##*/}.$pid/1"
    # shellcheck disable=SC2016
    read -r path pid < <(allocate_and_list sh -c 'mkdir "$MNT/1/${1##*/}.$$" && exec "$0" exec "$@"' "$GPUFS")
    same "$path" "${PYTHON##*/}.$pid.2/1"
}

@test "bad options, a name in use and a missing command are refused, with the statuses of env" {
    mkdir "$MNT/1/taken"
    for option in --name=taken --name=a/b --name= --name=.ctl --idle=soon --idle=0 --least=5% --least=-1; do
        run "$GPUFS" exec "$option" touch ran
        same "$status" 125
        [[ $output == gpufs:*"${option#*=}"* && ! -e ran ]]
    done
    run "$GPUFS" exec --keep
    [[ $status == 2 && $output == usage:* ]]
    run -127 "$GPUFS" exec ./missing
    same "$output" "gpufs: cannot run ./missing: No such file or directory"
    run -126 "$GPUFS" exec /etc/passwd
}

@test "with no mount it says how to make one" {
    GPUFS_MOUNT=$PWD fails_with 'not in a gpufs mount.*`gpufs mount`' "$GPUFS" exec touch ran
    [[ ! -e ran ]]
}

@test "with no GPU it says so in a line, and runs the command as it is" {
    printf '' >no-gpus.gpus
    # shellcheck disable=SC2016
    GPUFS_STAND_IN_LOG=$PWD/no-gpus GPUFS_MOUNT=$PWD run -3 "$GPUFS" exec sh -c 'echo "[$LD_PRELOAD]"; exit 3'
    [[ ${lines[0]} == "gpufs: there is no GPU"*"sh runs as it is" && ${lines[1]} == '[]' ]]
    (
        mount_gpufs
        trap unmount_gpufs EXIT
        # shellcheck disable=SC2016
        said=$(cd "$DEV" && GPUFS_MOUNT='' "$GPUFS" exec sh -c 'echo "[$LD_PRELOAD]"' 2>&1)
        same "$said" $'gpufs: the mount has no GPU, so sh runs as it is\n[]'
    )
}

@test "a mount that is made under gpufs exec keeps its memory to itself" {
    "$GPUFS" exec --name "$NAME" "$GPUFS" mount inner -o devices=0
    run sh -c 'head -c 3M /dev/zero >inner/0/zeros && ls "$MNT/0"'
    "$GPUFS" umount inner
    [[ $status == 0 && $output != *"$NAME"* ]]
}

@test "an installation finds its library, under a prefix with a blank too" {
    for prefix in "$PWD/plain" "$PWD/my tools"; do
        (cd "$TESTS/.." && tools/packaging/files install "$BUILD" "$prefix")
        "$prefix/bin/gpufs" exec cat /proc/self/maps | grep -F "$prefix/lib/gpufs/libgpufs-exec.so"
    done
    [[ $(allocate_and_list "$prefix/bin/gpufs" exec) == */1\ * ]]
    rm "$prefix/lib/gpufs/libgpufs-exec.so"
    fails_with 'libgpufs-exec.so is missing' "$prefix/bin/gpufs" exec true
}
