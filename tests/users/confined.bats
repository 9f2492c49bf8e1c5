#!/usr/bin/env bats
# A caller in another namespace or a chroot gets no more reach through the mount than it has.
# shellcheck disable=SC2016

load ../lib

# Asks landlock_create_ruleset for its version.
has_landlock() { "$PYTHON" -c 'import ctypes, sys; sys.exit(ctypes.CDLL(None).syscall(444, None, 0, 1) < 1)'; }

setup() {
    contained true || skip "needs the right to make namespaces"
    has_landlock || skip "needs Landlock"
    export HOST=$BATS_TEST_TMPDIR XDG_CACHE_HOME=$BATS_TEST_TMPDIR/cache
    export -f ctl same fails_with value_of
    mkdir "$HOST/data"
    echo 31337 >"$HOST/secret"
}

teardown() {
    [[ -z ${VICTIM:-} ]] || kill "$VICTIM"
    [[ -z ${SEGMENT:-} ]] || ipcrm -m "$SEGMENT"
    unmount_gpufs
}

start() {
    mount_gpufs
    fresh_dir
    ctl alloc n i32 1
    printf '#include "%s"\n' "$HOST/secret" | cat <(echo '__global__ void peek(int *n) { *n =') - <(echo '; }') >peek.cu
}

contained() { unshare --net --pid --ipc --mount --fork --mount-proc bash -ec "$1" 3>&-; }
# with_one_directory SCRIPT: the current one is at $HOST/data, and the rest of the mount is gone.
with_one_directory() { contained 'mount --bind . "$HOST/data"; cd "$HOST/data"; umount -l "$MNT"; '"$1"; }
peek() { ctl run peek.cu:peek threads=1 block=1 n; }
is_confined() { grep -qP '^Seccomp:\t2' "/proc/$1/status" && grep -qP '^CapPrm:\t0+$' "/proc/$1/status"; }

@test "map, reduce, matmul, fft, graphs, views and imports work from a container" {
    start
    contained '
        ctl alloc a f32 2,2
        ctl map a = @i + 1
        ctl reduce s = "sum(a)"
        same "$(cat .as/s.txt)" 10
        ctl matmul a a p
        same "$(xargs <.as/p.txt)" "7 10 15 22"
        ctl fft a f
        ctl map r:f32 = "abs(f)"
        same "$(xargs <.as/r.txt)" "10 2 4 0"
        printf "begin g\nmap a = a + 1\nend\nreplay g 3\n" >.ctl
        same "$(value_of max .as/a.stats)" 7
        ctl map u:u8 = a
        for kind in png tif txt; do
            cp .as/u.$kind "$HOST/$kind.$kind"
            cp "$HOST/$kind.$kind" .as/
            same "$(xargs <.as/$kind.txt)" "4 5 6 7"
        done'
    workers=$(pgrep -P "$SERVER_PID")
    (($(wc -w <<<"$workers") >= 3))
    for worker in $workers; do
        is_confined "$worker"
    done
    [[ ! -e $XDG_CACHE_HOME ]]
}

@test "a source with headers and a struct runs from a container, and so does a module" {
    start
    echo 'struct Pair { int a, b; };' >pair.h
    printf '#include <stdint.h>\n#include "pair.h"\n__global__ void add(int *n, Pair p) { *n = p.a + p.b; }\n' >add.cu
    contained 'ctl run add.cu:add threads=1 block=1 n "{3,4}"; same "$(cat .as/n.txt)" 7'
    [[ $DEVICE != cpu ]] || return 0
    need nvcc
    echo 'extern "C" __global__ void set(int *n) { *n = 9; }' >"$HOST/set.cu"
    nvcc -ptx -o "$HOST/set.ptx" "$HOST/set.cu"
    cp "$HOST/set.ptx" .
    contained 'ctl run set.ptx:set threads=1 block=1 n; same "$(cat .as/n.txt)" 9'
}

@test "a whole program, which needs nvcc, runs from a container" {
    need_gpu
    need nvcc
    start
    printf '#include <iostream>\n__global__ void set(int *n) { *n = 5; }\nint main() { set<<<1, 1>>>(0); }\n' >whole.cu
    contained 'ctl run whole.cu:set threads=1 block=1 n; same "$(cat .as/n.txt)" 5'
}

@test "the host includes its own files, and no other namespace or chroot does, even once they are compiled" {
    unshare --user --map-root-user true || skip "needs the right to make user namespaces"
    start
    peek
    same "$(cat .as/n.txt)" 31337
    export -f peek
    for kind in --mount --net --ipc '--pid --fork' '--user --map-root-user'; do
        # shellcheck disable=SC2086
        fails_with "secret" unshare $kind bash -c peek
    done
    peek
    # This mount namespace stands for the host of the chroot.
    mkdir "$HOST/"{root,point}
    unshare --mount bash -ec '
        "$GPUFS" mount "$HOST/point" -o devices=cpu
        trap "cd /; umount -Rl $HOST/root; fusermount3 -uz $HOST/point || true" EXIT
        cp peek.cu "$HOST/point/cpu"
        cd "$HOST/point/cpu"
        ctl alloc n i32 1
        peek
        mount --rbind / "$HOST/root"
        fails_with "secret.*denied" chroot "$HOST/root" bash -c "cd $PWD; peek"
        chroot "$HOST/root" bash -ec "cd $PWD; ctl map n = 4; ctl sync"
        same "$(cat .as/n.txt)" 4' 3>&-
}

@test "the assembler includes no file of the host's for a container" {
    once
    start
    printf 'asm(".section .rodata; .incbin \\"%s\\"; .text");\n' "$HOST/secret" >take.cu
    ctl compile take.cu
    fails_with "secret" contained 'ctl compile take.cu'
}

@test "native code from a container reaches no file, socket, process or segment that the host's reaches" {
    once
    start
    "$PYTHON" "$TESTS/support/listener.py" "$HOST/socket" >"$HOST/port" 3>&- &
    VICTIM=$!
    eventually test -s "$HOST/port"
    SEGMENT=$(ipcmk -M 4096 | grep -oE '[0-9]+$')
    key=$(awk -v id="$SEGMENT" '$2 == id { print $1 }' /proc/sysvipc/shm)
    echo "// gpufs: '-DFOLDER=\"$HOST\"' -DVICTIM=$VICTIM -DPORT=$(<"$HOST/port") -DKEY=$key" |
        cat - "$TESTS/kernels/reach.cu" >reach.cu
    count=$(grep -c '^ *ATTEMPT' reach.cu)
    ctl alloc out i32 "$count"
    echo spare >"$HOST/spare"
    contained 'ctl run reach.cu:reach threads=1 block=1 out'
    same "$(xargs -n1 <.as/out.txt | grep -cxE '1|13')" "$count"
    same "$(cat "$HOST/spare")" spare
    ctl run reach.cu:reach threads=1 block=1 out
    same "$(xargs -n1 <.as/out.txt | grep -cx 0)" "$count"
}

@test "the host and a container take turns in one directory, each in its own runner" {
    start
    printf '%s\n' 'map n = n + 1' >"$HOST/line"
    contained 'for _ in {1..200}; do cat "$HOST/line" >.ctl; done' &
    for _ in {1..200}; do cat "$HOST/line" >.ctl; done
    wait $!
    same "$(cat .as/n.txt)" 400
    runners=$(pgrep -P "$SERVER_PID" -f 'worker run')
    same "$(for pid in $runners; do is_confined "$pid" && echo confined || echo free; done | sort | xargs)" "confined free"
}

@test "a container's log has no answers to the host's commands, nor to another container's" {
    start
    mkdir mine
    cd mine
    ctl note from the host
    contained 'ctl note from another'
    ctl sync
    with_one_directory 'ctl note its own; fails_with "no buffer" ctl fill none 1; ctl sync'
    same "$(with_one_directory 'cut -c -7 .log' | xargs)" "its own error:"
    same "$(grep -c -e from -e own .log)" 3
}

@test "a graph does not pass between the host and a container" {
    start
    printf 'begin hosts\nmap n = 1\nend\n' >.ctl
    fails_with "begun on the host" contained 'ctl replay hosts'
    contained 'printf "begin guests\nmap n = 2\nend\n" >.ctl'
    "$GPUFS" restart "$MNT"
    fails_with "begun in another container" ctl replay guests
    contained 'ctl replay guests'
    ctl begin open
    fails_with "begun on the host" contained 'ctl map n = 3'
    same "$(cat .as/n.txt)" 2
}

@test "a container with one directory names nothing outside it" {
    start
    mkdir -p mine/below
    cp n mine/own
    ln -s ../n mine/relative
    ln -s "$PWD/n" mine/absolute
    ln -s below/../own mine/inside
    ctl fill n 77
    cd mine
    with_one_directory '
        for name in ../n below/../../n "$TEST_DIR/n" "$TEST_DIR/absent" relative absolute; do
            fails_with "outside the part" ctl copy "$name" taken
            fails_with "outside the part" ctl copy own "$name"
        done
        fails_with "No such file" cat .as/relative.txt
        fails_with "No such file" cat .as/absolute.txt
        fails_with "only a part" ctl kill all
        echo "#include \"../peek.cu\"" >up.cu
        fails_with "peek.cu" ctl compile up.cu
        ctl alloc m i32 1
        cd below
        for name in ../m "$HOST/data/m" "$TEST_DIR/mine/m"; do
            ctl copy "$name" more
            ctl map more = more + 1
            ctl copy more "$name"
        done
        ctl copy ../inside here
        same "$(cat ../.as/m.txt)" 3'
    same "$(cat ../.as/n.txt)" 77
}

@test "what a container has read-only is not written, and what it has covered is not read" {
    start
    mkdir kept hidden
    printf '%s\n' 'alloc kept/k i32 1' 'fill kept/k 5' 'alloc hidden/h i32 1' >.ctl
    contained '
        mount --bind -o ro kept kept
        mount -t tmpfs none hidden
        ctl copy kept/k n
        ctl map n = n + 1
        fails_with "no permission" ctl fill kept/k 9
        fails_with "no permission" ctl copy n kept/new
        fails_with "outside the part" ctl copy hidden/h taken
        mount -t tmpfs none "$MNT"
        fails_with "outside the part" ctl fill kept/k 9'
    same "$(cat .as/n.txt kept/.as/k.txt | xargs)" "6 5"
    mkdir "$HOST/data/kept"
    contained '
        mount --bind kept "$HOST/data/kept"
        mount -t tmpfs none "$MNT"
        cd "$HOST/data/kept"
        fails_with "outside the part" ctl copy ../n taken'
}

@test "a hard link elsewhere neither opens what a container has read-only, nor closes what it may write" {
    start
    mkdir -p top/{mine,kept} outside
    printf '%s\n' 'alloc top/kept/k i32 1' 'alloc top/mine/m i32 1' >.ctl
    ln top/kept/k outside/k
    ln top/mine/m top/kept/m
    cd top
    for value in 1 2; do
        with_one_directory '
            mount --bind -o ro kept kept
            fails_with "no permission" ctl fill kept/k 9
            ctl fill mine/m '$value
        same "$(cat kept/.as/k.txt mine/.as/m.txt | xargs)" "0 $value"
        "$GPUFS" restart "$MNT"
    done
}

@test "a container's root neither restarts the server nor changes the mount's limits" {
    once
    start
    options=$(<"$MNT/.options")
    with_one_directory 'fails_with "container or a chroot may not restart" "$GPUFS" restart .'
    contained '
        fails_with "container or a chroot may not restart" "$GPUFS" restart "$MNT"
        fails_with "container or a chroot may not remount" "$GPUFS" mount "$MNT" -o remount,size=1G'
    same "$(value_of restarts .info)" 0
    same "$(<"$MNT/.options")" "$options"
    # This mount namespace stands for the host of the chroot.
    mkdir "$HOST/"{root,point}
    unshare --mount bash -ec '
        "$GPUFS" mount "$HOST/point" -o devices=cpu
        trap "umount -Rl $HOST/root; fusermount3 -uz $HOST/point || true" EXIT
        mount --rbind / "$HOST/root"
        fails_with "may not restart" chroot "$HOST/root" "$GPUFS" restart "$HOST/point"
        "$GPUFS" restart "$HOST/point"' 3>&-
}

@test "the runner of a container with one directory maps no small buffer from outside it" {
    once
    start
    echo neighbour-of-the-host >neighbour
    mkdir mine
    cd mine
    echo neighbour-of-its-own >own
    ctl reduce top = 'max(own)'
    ctl sync
    hosts=$(value_of worker .info)
    with_one_directory 'ctl map twice = "own + 0"; ctl reduce top = "max(own)"; ctl sync'
    py "$hosts" "$(pgrep -n -P "$SERVER_PID" -f 'worker run')" <<'PY'
def mapped(pid):
    with open(f"/proc/{pid}/mem", "rb") as memory, open(f"/proc/{pid}/maps") as maps:
        spans = [[int(word, 16) for word in line.split()[0].split("-")] for line in maps if " rw-s " in line]
        return b"".join(os.pread(memory.fileno(), end - start, start) for start, end in spans)

hosts, guests = map(mapped, sys.argv[1:])
assert b"neighbour-of-the-host" in hosts
assert b"neighbour-of-its-own" in guests and b"neighbour-of-the-host" not in guests
PY
}

@test "an ordinary user's work from a container is confined, and has that user's rights" {
    need_root
    need setpriv
    start
    chmod 777 . "$HOST"
    chmod 600 n
    contained '
        as_user() { setpriv --reuid=65534 --regid=65534 --clear-groups bash -c "$1"; }
        as_user "printf \"alloc m i32 1\nmap m = 6\nsync\n\" >.ctl"
        fails_with "denied" as_user "echo copy n taken >.ctl"'
    same "$(cat .as/m.txt)" 6
    runner=$(pgrep -P "$SERVER_PID" -u 65534 -f 'worker run')
    is_confined "$runner"
}

@test "an open .ctl stays confined through a crash of the server" {
    start
    mkdir mine
    cp peek.cu mine
    cd mine
    ctl alloc n i32 1
    mkfifo "$HOST/"{opened,crashed}
    export SERVER_MAY_DIE='signal 9'
    with_one_directory '
        exec 5>.ctl 6>.ctl 7>.ctl
        echo >"$HOST/opened"
        read -r <"$HOST/crashed"
        echo "run peek.cu:peek threads=1 block=1 n" >&5 && exit 1
        echo "copy ../n taken" >&6 && exit 1
        echo "map n = 8" >&7' &
    timeout 60 cat "$HOST/opened"
    kill -KILL "$SERVER_PID"
    eventually is_gone "$SERVER_PID"
    echo | timeout 60 tee "$HOST/crashed"
    wait $!
    same "$(cat .as/n.txt)" 8
    grep -q secret .log
    grep -q "outside the part" .log
}

@test "a caller that the server cannot see is confined, and stays in its directory" {
    once
    MNT=$(mktemp -d) SERVER_LOG=$HOST/log
    unshare --pid --fork "$GPUFS" mount "$MNT" -f -o devices=cpu </dev/null &>"$SERVER_LOG" 3>&- &
    export KEEPER_PID=$!
    eventually test -d "$MNT/cpu"
    mkdir -p "$MNT/cpu/mine/below"
    cd "$MNT/cpu/mine"
    printf '%s\n' 'alloc n i32 1' 'map n = n + 3' >.ctl
    same "$(cat .as/n.txt)" 3
    fails_with "outside the part" ctl copy n ../n
    fails_with "outside the part" ctl copy n below/n
    echo "#include \"$HOST/secret\"" >peek.cu
    fails_with "secret.*denied" ctl compile peek.cu
}

@test "without Landlock a container's work is refused, and the host's goes on" {
    once
    printf '#!/bin/sh\nexec %s %s %s "$@"\n' "$PYTHON" "$TESTS/support/without_landlock.py" "$GPUFS" >"$HOST/gpufs"
    chmod +x "$HOST/gpufs"
    GPUFS=$HOST/gpufs start
    fails_with "must be confined.*lacks Landlock" contained 'ctl map n = 1'
    "$HOST/gpufs" doctor | grep "^warning *containers.*Landlock"
    contained 'ctl fill n 2; echo data >file'
    peek
    same "$(cat .as/n.txt)" 31337
}

@test "NVRTC and nvcc compile for a container, and include no file of the host's" {
    once
    need nvcc
    [[ -e $BUILD/stand-in/libcuda.so.1 ]] || skip "needs a build with the CUDA Toolkit"
    LD_LIBRARY_PATH=$BUILD/stand-in DEVICE=0 start
    printf '#include <iostream>\nstruct P { int a; };\n__global__ void set(int *n, P p) { *n = p.a; }\n' >whole.cu
    contained '
        ctl map n = 1
        ctl run whole.cu:set threads=1 block=1 n "{5}"
        ctl sync
        fails_with "secret" ctl compile peek.cu'
    ctl compile peek.cu
}
