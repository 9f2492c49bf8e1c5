#!/usr/bin/env bats
# How lines written to .ctl are split, and what a bad one does.
load ../lib
load ../support/mounted

@test "words split at blanks and tabs, and quotes hold them together" {
    printf '  alloc \t a   u8\t4  \nalloc "b c" u8 4\nalloc %s u8 "4"\n' "'d\"e'" >.ctl
    same "$(printf '%s|' *)" 'a|b c|d"e|'
}

@test "a TEXT is the raw rest of the line" {
    echo "note it's  \"raw\" # \$text" >.ctl
    ctl sync
    same "$(cat .log)" "it's  \"raw\" # \$text"
}

@test "blank lines, comments, CRLF, a BOM and a missing last newline change nothing" {
    printf '\xef\xbb\xbfalloc a u8 2\r\n\r\n# fill a 1\r\n   # indented\n\n\tfill a 65\r\nnote done\r\nsync' >.ctl
    same "$(cat a) $(cat .log)" "AA done"
}

@test "a script with CR line ends runs, though it starts with a comment" {
    printf '# two letters\ralloc a u8 2\r\rfill a 65\r# the end\r' >.ctl
    printf '# one more\ralloc b u8 1\rfill b 66' | "$GPUFS" ctl .
    same "$(cat a b .log)" AAB
}

@test "a line may span writes, and the last one runs at close" {
    py <<'PY'
with opened(".ctl", os.O_WRONLY) as control:
    for byte in b"\xef\xbb\xbfalloc a u8 4\r\nalloc b u8 1":
        os.write(control, bytes([byte]))
    assert os.listdir() == ["a"]
    os.write(control, b"0")
assert os.path.getsize("b") == 10
PY
}

@test "a child that inherits .ctl does not run an unfinished line" {
    {
        printf 'alloc a u8 1'
        /bin/true
        printf '00\n'
    } >.ctl
    same "$(stat -c %s a)" 100
}

@test "two writers' unfinished lines do not mix" {
    py <<'PY'
with opened(".ctl", os.O_WRONLY) as one, opened(".ctl", os.O_WRONLY) as two:
    for control, piece in ((one, b"alloc a "), (two, b"alloc b "), (one, b"u8 1\n"), (two, b"u8 2\n")):
        os.write(control, piece)
assert (read("a"), read("b")) == (bytes(1), bytes(2))
PY
}

@test "cat, cp, tee, dd and >> all send commands" {
    script=$BATS_TEST_TMPDIR/script
    echo 'note sent' >"$script"
    cat "$script" >.ctl
    cat "$script" >>.ctl
    cp "$script" .ctl
    tee .ctl <"$script"
    dd if="$script" of=.ctl bs=3 status=none
    ctl sync
    same "$(grep -c '^sent$' .log)" 5
}

@test "a name is relative or absolute, and follows symlinks inside the mount" {
    mkdir -p sub/deep
    ln -s sub/deep near
    ln -s "$PWD/sub" far
    printf '%s\n' 'alloc sub/a u8 1' "alloc $PWD/b u8 2" 'alloc near/c u8 3' 'alloc far/d u8 4' 'alloc near/../e u8 5' >.ctl
    echo 'alloc ../f u8 6' >sub/.ctl
    same "$(stat -c %s sub/a b sub/deep/c sub/d sub/e f | xargs)" "1 2 3 4 5 6"
}

@test "a name never leads out of the mount" {
    py <<'PY'
write(TMP / "host", "host bytes")
os.symlink(TMP / "host", "link")
os.symlink(TMP, "folder")
ctl("alloc a u8 2x2")
for line in (f"copy {TMP}/host b", "copy link b", f"copy {os.path.relpath(TMP)}/host b", f"png a {TMP}/new",
             "alloc folder/new u8 1", "copy a link", f"compile {TMP}/host"):
    with raises(EINVAL, ENOENT, EACCES, EXDEV):
        ctl(line)
assert os.listdir(TMP) == ["host"] and read(TMP / "host") == b"host bytes" and not os.path.exists("b")
PY
}

@test "a name on the host is refused with advice that fits an output too" {
    ctl alloc a u8 2x2
    fails_with "only under $MNT, so use a name there, and cp to or from it" ctl png a "$BATS_TEST_TMPDIR/a.png"
}

@test "a message to standard error does not end a block's refusal, and the end of a command does" {
    for shell in bash sh; do
        "$shell" -c '{ echo "note one"; echo bad || echo failed >&2; echo "alloc a u8 1"; } >.ctl
            exec 3>.ctl; echo bad >&3; echo "alloc $0 u8 1" >&3' "$shell"
    done
    same "$(echo *)" "bash sh"
}

@test "a bad line is logged in the documented form" {
    ctl alloc img u8 4x4
    fails_with "Invalid argument" bash -c "echo 'resize img 0x' >.ctl"
    same "$(cat .log)" 'error: resize img 0x: bad shape "0x": expected W, WxH, WxHxD or N,N,…'
}

@test "a bad line gets the fitting errno, names its cause and changes nothing" {
    py <<'PY'
image = put("img", noise("u8", (3, 4)), "layout=pitched")
os.mkdir("folder")
for line, code, cause in (
    ("frobnicate img", EINVAL, "frobnicate"), ("alloc", EINVAL, "NAME"), ("alloc a u8", EINVAL, "SHAPE"),
    ("alloc a u9 4", EINVAL, "u9"), ("alloc a u8x5 4", EINVAL, "u8x5"), ("alloc a u8 -4", EINVAL, "shape"),
    ("alloc a u8 1x2x3x4", EINVAL, "shape"), ("alloc a u8 1,1,1,1,1,1,1,1,1", EINVAL, "8 axes"),
    ("alloc a u8 4 layout=tiled", EINVAL, "tiled"), ("alloc a u8 4 colour=red", EINVAL, "colour"),
    ("alloc a u8 4 extra", EINVAL, "extra|usage|expected"), ("alloc a u8 4 memory=unified", EINVAL, "managed or pinned"),
    ('alloc "a u8 4', EINVAL, "quot"), ("alloc img u8 4", EEXIST, "img"), ("alloc folder u8 4", EEXIST, "folder"),
    ("alloc missing/a u8 4", ENOENT, "missing"), ("fill missing 1", ENOENT, "missing"), ("fill img one", EINVAL, "one"),
    ("fill img 1,2", EINVAL, "channel|value"), ("resize img 4", EINVAL, "ax[ei]s"), ("reshape img u16 4x3", EINVAL, "bytes"),
    ("copy missing a", ENOENT, "missing"), ("sync everything", EINVAL, "device"), ("wait never", ENOENT, "never"),
    ("replay never", ENOENT, "never"), ("end", EINVAL, "begin"), ("run missing.cu:k threads=1", ENOENT, "missing.cu"),
):
    refused(line, code, cause)
assert sorted(os.listdir()) == ["folder", "img"] and status()["state"] == "idle"
equal(get("img"), image)
PY
}

@test "nothing after a bad line runs until the writer closes" {
    fails_with Invalid bash -c "printf 'alloc a u8 1\nbad\nalloc b u8 1\n' >.ctl"
    fails_with Invalid bash -c "{ echo bad; echo 'alloc c u8 1'; } >.ctl"
    py <<'PY'
with raises(EINVAL), open(".ctl", "w") as control:
    control.write("note once\nbad\nalloc d u8 1\nalloc e u8 1")
ctl("alloc f u8 1", "sync")
assert log().count("once") == 1 and len(errors()) == 3, log()
PY
    same "$(echo *)" "a f"
}

@test "a bad last line with no newline fails the close" {
    py <<'PY'
control = os.open(".ctl", os.O_WRONLY)
os.write(control, b"fill missing 1")
with raises(ENOENT):
    os.close(control)
assert len(errors()) == 1
PY
}

@test "a NUL in a line is refused, and does not cut the line short" {
    fails_with Invalid bash -c "printf 'alloc a u8 1\0 junk\n' >.ctl"
    [ ! -e a ]
}

@test "another process's close does not let the lines after a bad one run, but the bad line's writer's does" {
    fails_with Invalid bash -c '{ echo bad; /bin/true; echo "alloc a u8 $(echo 1)"; } >.ctl'
    bash -c '{ /bin/echo bad; /bin/echo "alloc b u8 1"; } >.ctl'
    same "$(echo *)" b
}

@test "a line that a shell writes in parts to a descriptor that it keeps runs once, whole" {
    bash -ec 'exec 4>.ctl
        printf "alloc a u8 1" >&4; printf "0\nalloc b u8 2" >&4; printf 0 >&4
        [ ! -e b ]
        exec 4>&-
        [ -e b ]'
    same "$(stat -c %s a b | xargs)" "10 20"
}

@test "the opener's close does not end a line that its child is still writing" {
    py <<'PY'
control = os.open(".ctl", os.O_WRONLY)
child = subprocess.Popen([sys.executable, "-c", """
import os
os.write(1, b"alloc a u8 1")
os.write(2, b".")
os.read(0, 1)
os.write(1, b"0\\n")
"""], stdin=subprocess.PIPE, stdout=control, stderr=subprocess.PIPE, bufsize=0)
child.stderr.read(1)
os.close(control)
child.stdin.write(b".")
child.wait()
assert os.listdir() == ["a"] and os.path.getsize("a") == 10, log()
PY
}

@test "a new copy is open to no one whom its source is closed to" {
    umask 022
    printf secret | tee private shared frozen >/dev/null
    chmod 600 private
    chmod 400 frozen
    ctl <<'CTL'
copy private whole
copy private[:3] part
copy frozen thawed
copy shared open
copy private shared
CTL
    [[ $(stat -c %a whole part thawed open shared | xargs) == "600 600 600 644 644" ]]
}
