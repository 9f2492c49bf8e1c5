#!/usr/bin/env bats
# Several real users on root's mount: each gets what the mode bits allow, and no one's trouble is another's.
load ../lib

setup_file() { ((EUID != 0)) || mount_gpufs user_size=64M; }
teardown_file() { unmount_gpufs; }

# Ann owns `ann`, with a buffer for each level of access. Bob owns `bob`. Cy shares Ann's group.
setup() {
    need_root
    need setpriv
    fresh_dir
    chmod 1777 .
    install -m 644 "$TESTS/kernels/faults.cu" .
    as ann "mkdir ann && cd ann
        for name in secret group public open; do echo \"alloc \$name u32 2x1 layout=linear\" >.ctl; printf 'ann!ann!' >\$name; done
        chmod 600 secret; chmod 640 group; chmod 644 public; chmod 666 open"
    as bob "mkdir bob && echo 'alloc mine u32 2x1 layout=linear' >bob/.ctl"
}

teardown() {
    [[ -n ${TEST_DIR:-} ]] || return 0
    cd "$TEST_DIR" || return
    tell ann reset
    tell bob reset
    cd /
    rm -rf "$TEST_DIR"
}

as() {
    local -A ids=([ann]="--reuid=60001 --regid=60001 --clear-groups" [bob]="--reuid=60002 --regid=60002 --clear-groups"
        [cy]="--reuid=60003 --regid=60003 --groups=60001")
    # shellcheck disable=SC2086
    setpriv ${ids[$1]} env LC_ALL=C bash -ec "umask 022; $2" bash "${@:3}" 3>&-
}

# tell USER LINE...: in the shared directory.
tell() { as "$1" "printf '%s\n' \"\$@\" >.ctl || { tail -n 3 .log; exit 1; }" "${@:2}"; }
denied() { fails_with "Permission denied|not permitted" "$@"; }
untouched() { same "$(cat ann/secret ann/group ann/public)" 'ann!ann!ann!ann!ann!ann!'; }

@test "a device's directory is like /tmp, and what a command makes is its user's" {
    same "$(stat -c %a "$DEV")" 1777
    tell bob 'alloc made u8 4' 'copy made copied' 'png made shot'
    as bob 'cp .as/made.npy .as/imported.npy'
    same "$(stat -c %u:%g made copied shot imported | sort -u)" 60002:60002
    denied as ann 'rm -f made'
    denied as ann 'mv made taken'
    denied as ann 'cp ann/.as/public.npy .as/made.npy'
    denied tell ann 'png ann/public shot'
}

@test "no command reads what the mode bits deny, by any name" {
    as bob 'ln -s ann/secret link'
    ln ann/secret hard
    for name in ann/secret link hard "$PWD/ann/secret" bob/../ann/secret; do
        for line in "copy $name bob/out" "png $name bob/out" "transpose $name bob/out" "compile $name" \
            "points $name bob/out where 1" "run faults.cu:late_copy grid=1 block=1 $name bob/mine 0"; do
            denied tell bob "$line"
        done
    done
    denied tell bob 'run faults.cu:bump over=ann/secret bob/mine'
    denied tell bob 'map bob/out = link'
    denied tell bob 'map bob/mine = hard(0,0)'
    denied tell bob 'copy ann/group bob/out'
    same "$(ls bob)" mine
    tell cy 'copy ann/group shared'
    same "$(cat shared)" 'ann!ann!'
}

@test "no command changes what the mode bits deny" {
    for line in 'fill ann/public 0' 'resize ann/public 1x1' 'reshape ann/public u8 8' 'reserve ann/public 9x9' \
        'shrink ann/public' 'copy bob/mine ann/public' 'map ann/public = 0' 'alloc ann/new u8 1' 'copy bob/mine ann/new' \
        'png bob/mine ann/new' 'run faults.cu:bump grid=1 block=1 ann/public' 'run faults.cu:bump grid=1 block=1 ptr:ann/public'; do
        denied tell bob "$line"
    done
    denied as bob 'cp bob/.as/mine.npy ann/.as/public.npy'
    denied as bob 'cp bob/.as/mine.npy ann/.as/new.npy'
    untouched
    tell bob 'run faults.cu:bump grid=1 block=1 ann/open'
    same "$(cat ann/open)" 'bnn!ann!'
}

@test "a closed directory hides its buffers from commands and views" {
    chmod 700 ann
    denied tell bob 'copy ann/public bob/out'
    denied as bob 'cat ann/.as/public.npy'
    denied as bob 'echo sync >ann/.ctl'
    denied as bob 'cat .as/ann.safetensors'
}

@test "no view shows what the mode bits deny" {
    as bob 'ln -s ../ann/secret bob/link'
    for view in ann/.as/secret.{npy,png,txt,stats} .as/ann.safetensors; do
        denied as bob "cat $view"
    done
    fails_with "Permission denied|No such file" as bob 'cat bob/.as/link.npy'
    as bob 'cat ann/.as/public.txt'
    chmod 600 ann/public
    denied as bob 'cat ann/.as/public.txt'
}

@test "links, renames, chmod and chown follow the usual rules" {
    for attempt in 'mv ann/secret bob/' 'chmod 666 ann/secret' 'chown 60002 ann/secret' 'chown 60001 bob/mine' \
        'chmod 666 ann/.as/secret.npy; cat ann/.as/secret.npy' 'ln ann/secret bob/hard; cat bob/hard'; do
        denied as bob "$attempt"
    done
    same "$(stat -c '%a %u' ann/secret)" "600 60001"
}

@test "commands have the rights of whoever opened .ctl" {
    as bob "echo 'copy ann/secret by-root' >&5" 5>.ctl
    same "$(stat -c %u by-root)" 0
    py <<'PY'
os.seteuid(60002)
with opened(".ctl", os.O_WRONLY) as control:
    os.seteuid(0)
    with raises(EACCES):
        os.write(control, b"copy ann/secret by-bob\n")
PY
}

@test "a kernel that casts const away cannot change what its user may only read" {
    tell bob 'run faults.cu:scribble grid=1 block=1 ann/public bob/mine' sync
    same "$(head -c 4 bob/mine)" 'ann!'
    untouched
}

@test "a graph does not keep a right that was taken away" {
    tell bob 'begin g' 'fill ann/open 0' end
    chmod 644 ann/open
    denied tell bob 'replay g'
    same "$(cat ann/open)" 'ann!ann!'
}

@test "logs, events and graphs are each user's own" {
    tell ann 'note for ann alone' 'record mark' 'begin private' 'note replayed' end sync
    tell bob 'note for bob' sync
    same "$(as ann 'cat .log')|$(as bob 'cat .log')" "for ann alone|for bob"
    fails_with "No such file" tell bob 'wait mark'
    fails_with "No such file" tell bob 'replay private'
}

@test "workers have their user's rights alone, and none of the server's descriptors" {
    tell cy 'alloc counter u32 1' 'run faults.cu:bump grid=1 block=1 counter' sync
    py "$(as cy 'cat .info' | value_of worker -)" <<'PY'
mine = [pid for pid in children(server()) if re.search(rb"Uid:\s+60003", read(f"/proc/{pid}/status"))]
assert int(sys.argv[1]) in mine
for pid in mine:
    facts = {key: value.split() for key, _, value in (line.partition(":") for line in read(f"/proc/{pid}/status").decode().splitlines())}
    assert facts["Uid"] == facts["Gid"] == ["60003"] * 4 and set(facts["Groups"]) <= {"60001", "60003"}, facts
    assert int(facts["CapEff"][0], 16) == int(facts["CapPrm"][0], 16) == 0
    held = list(links(pid))
    assert "/dev/fuse" not in held and os.environ["SERVER_LOG"] not in held, held
PY
}

@test "the compiler cannot include what its user cannot read" {
    host=$(mktemp)
    echo 'classified_words' | tee "$host" >ann/private.h
    chmod 600 "$host" ann/private.h
    for header in "$host" ann/private.h "$PWD/ann/private.h"; do
        as bob "echo '#include \"$header\"' >k.cu"
        fails_with . tell bob 'compile k.cu'
    done
    same "$(as bob 'cat .log' | grep -c classified_words)" 0
}

@test "one user's fault, reset, flood and full log never fail another's work" {
    tell ann 'run faults.cu:hold grid=1 block=1 ann/open 4000 1094795585' 'note finished'
    fails_with "Input/output" tell bob 'run faults.cu:stray grid=1 block=1 bob/mine 16' sync
    tell bob reset 'run faults.cu:hold grid=1 block=1 bob/mine 60000 1' reset
    as bob "yes note $(printf %0200d 0) | head -n 5000 >.ctl"
    tell ann sync
    same "$(cat ann/open) $(as ann 'cat .log')" 'AAAAann! finished'
}

@test "a full queue holds up its own user alone" {
    tell bob 'run faults.cu:hold grid=1 block=1 bob/mine 60000 1'
    as bob 'yes note waiting | head -n 1500 >.ctl' &
    is_full() { as bob "grep -x 'pending 1024' .info"; }
    eventually is_full
    tell ann 'run faults.cu:bump grid=1 block=1 ann/open' sync
    is_full
    tell bob reset
    wait $! || true
}

@test "user_size caps each user, and leaves the others their room" {
    tell ann 'alloc ann/large u8 50000000'
    fails_with user_size tell ann 'alloc ann/more u8 50000000'
    fails_with "No space left" as ann 'head -c 50M /dev/zero >ann/file'
    tell bob 'alloc bob/large u8 50000000'
    as ann 'rm ann/large ann/file'
    tell ann 'alloc ann/more u8 50000000'
}
