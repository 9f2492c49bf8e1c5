# What every bats file shares: a mount of its own, skips with a reason, and checks that say what they saw.

TESTS=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
: "${BUILD:=$TESTS/../build}" "${GPUFS:=$BUILD/gpufs}" "${DEVICE:=cpu}" "${PYTHON:=/usr/bin/python3}"
export TESTS BUILD GPUFS DEVICE PYTHON

need() { command -v "$1" >/dev/null || skip "needs $1"; }
need_gpu() { [[ $DEVICE != cpu ]] || skip "needs a GPU"; }
need_root() { ((EUID == 0)) || skip "needs root"; }
need_plain_library() { [[ -z ${SANITIZE:-} ]] || skip "Python cannot load a sanitized library"; }
need_gigabytes() { [[ ${SANITIZE:-} != *thread* ]] || skip "ThreadSanitizer would need five times the memory"; }
once() { [[ $DEVICE == cpu ]] || skip "runs on cpu only"; }

# eventually COMMAND...: retries until it succeeds, for up to a minute.
eventually() {
    local deadline=$((SECONDS + 60))
    until "$@"; do
        ((SECONDS < deadline)) || { echo "never came true: $*" >&2 && return 1; }
        sleep 0.05
    done
}

# A zombie counts as gone: it holds nothing, and reaping it is its parent's affair.
is_gone() { ! grep -qsE '^(State:\s+[^ZX[:space:]]|Threads:\s+([2-9]|[0-9]{2}))' "/proc/$1/status"; }
is_mounted() { grep -qF " $1 fuse" /proc/self/mounts; }
mounted_or_gone() { is_mounted "$MNT" || is_gone "$KEEPER_PID"; }

# mount_gpufs [OPTION,...]: serves $DEVICE and cpu. Sets MNT, DEV, KEEPER_PID, SERVER_PID of the first server, and
# SERVER_LOG, their standard error.
mount_gpufs() {
    local options=devices=$DEVICE option
    [[ $DEVICE == cpu ]] || options+=:cpu
    for option; do
        [[ $option == -o ]] || options+=,$option
    done
    MNT=$(mktemp -d "${TMPDIR:-/tmp}/mnt.XXXXXX")
    SERVER_LOG=$(mktemp "${TEST_LOGS:-$BATS_FILE_TMPDIR}/server.XXXXXX")
    "$GPUFS" mount "$MNT" -f -o "$options" </dev/null >"$SERVER_LOG" 2>&1 3>&- 4>&- &
    export MNT SERVER_LOG DEV=$MNT/$DEVICE KEEPER_PID=$! SERVER_PID
    disown "$KEEPER_PID"
    eventually mounted_or_gone
    [[ -d $DEV ]] || { cat "$SERVER_LOG" >&2 && return 1; }
    SERVER_PID=$(pgrep -P "$KEEPER_PID")
    [[ -n ${KILL_EVERY:-} ]] || return 0
    "$PYTHON" "$TESTS/support/killer.py" "$MNT" "$KEEPER_PID" "$KILL_EVERY" "${KILL_BY:-kill}" </dev/null &>/dev/null 3>&- 4>&- &
    export KILLER_PID=$! SERVER_MAY_DIE='signal 9'
    disown "$KILLER_PID"
}

# Fails if a server died other than as SERVER_MAY_DIE says, or if the mount will not end.
unmount_gpufs() {
    local status=0
    cd /
    [[ -n ${MNT:-} ]] || return 0
    if [[ -n ${KILLER_PID:-} ]] && kill "$KILLER_PID"; then
        awk '$1 == "restarts" { print "# the server was replaced " $2 " times"; exit $2 == 0 }' "$DEV/.info" >&3 || status=1
    fi
    if is_mounted "$MNT"; then
        fusermount3 -u "$MNT" 2>/dev/null || { fusermount3 -uz "$MNT" && kill "$KEEPER_PID"; } || true
    fi
    eventually is_gone "$KEEPER_PID" || { kill -KILL "$KEEPER_PID" && status=1; }
    tail -n 40 "$SERVER_LOG" >&2
    if grep -E 'server is lost|new server could not' "$SERVER_LOG" | grep -vF "${SERVER_MAY_DIE:-nothing} " >&2; then
        status=1
    fi
    rmdir "$MNT" 2>/dev/null || true
    return "$status"
}

fresh_dir() {
    export TEST_DIR=$DEV/t$BASHPID-$RANDOM
    mkdir "$TEST_DIR" && cd "$TEST_DIR" || return
}

ctl() { "$GPUFS" ctl . "$@"; }

# value_of KEY FILE: from `key value` lines.
value_of() { awk -v key="$1" '$1 == key { sub(/^[^ ]+ +/, ""); print }' "$2"; }
device_used() { awk -v id="${1:-$DEVICE}" '$1 == id { print $3 }' "$MNT/devices"; }

same() { [[ $1 == "$2" ]] || { printf 'got:      %s\nexpected: %s\n' "$1" "$2" >&2 && return 1; }; }

# fails_with PATTERN COMMAND...: the command fails, and what it prints matches.
fails_with() {
    local said
    if said=$(LC_ALL=C "${@:2}" 2>&1); then
        echo "succeeded: ${*:2}" >&2
        return 1
    fi
    grep -qiE -- "$1" <<<"$said" || { printf '%s\nsaid: %s\nexpected: %s\n' "${*:2}" "$said" "$1" >&2 && return 1; }
}

# Runs the Python on standard input with the names of tests/support/harness.py in scope.
py() { PYTHONPATH=$TESTS/support${PYTHONPATH:+:$PYTHONPATH} "$PYTHON" -c 'import harness; harness.run_stdin()' "$@" 3>&-; }
