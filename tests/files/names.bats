#!/usr/bin/env bats
# Plain buffers are POSIX files: their names, attributes and locks, and the programs that rely on them.
load ../lib
load ../support/mounted

@test "hard links share bytes and count each other" {
    echo one >a
    mkdir folder
    ln a folder/b
    echo two >>folder/b
    same "$(stat -c '%i %h %s' a)" "$(stat -c %i folder/b) 2 8"
    rm a
    same "$(stat -c %h folder/b) $(xargs <folder/b)" "1 one two"
}

@test "symbolic links resolve, dangle and loop as usual" {
    echo data >file
    ln -s file link
    ln -s missing dangling
    ln -s loop loop
    same "$(cat link) $(readlink dangling) $(stat -c %s dangling)" "data missing 7"
    fails_with "No such file" cat dangling
    fails_with "Too many levels" cat loop
}

@test "rename and rmdir follow the POSIX rules" {
    py <<'PY'
import ctypes
os.makedirs("a/inner")
os.makedirs("full/inner")
os.mkdir("empty")
write("file", "1")
write("other", "2")
for source, target, code in (("a", "full", ENOTEMPTY), ("a", "file", ENOTDIR), ("file", "a", EISDIR),
                             ("a", "a/inner/a", EINVAL), ("missing", "b", ENOENT), ("file", "x" * 256, ENAMETOOLONG)):
    with raises(code):
        os.rename(source, target)
with raises(ENOTEMPTY):
    os.rmdir("full")
os.rename("a", "empty")
os.rename("empty/inner", "full/moved")
assert [os.stat(name).st_nlink for name in (".", "empty", "full")] == [4, 2, 4]
assert os.path.samefile("full/moved/..", "full")
renameat2, here, no_replace, exchange = ctypes.CDLL(None).renameat2, -100, 1, 2
assert renameat2(here, b"file", here, b"other", no_replace) == -1
assert renameat2(here, b"file", here, b"other", exchange) == 0
assert (read("file"), read("other")) == (b"2", b"1")
PY
}

@test "modes and times are kept, and writing moves the time" {
    (umask 027 && touch file && mkdir folder)
    same "$(stat -c %a file folder | xargs)" "640 750"
    chmod 604 file
    touch -d '2001-02-03 04:05:06.123456789 UTC' file folder
    same "$(TZ=UTC stat -c '%a %y' file)" "604 2001-02-03 04:05:06.123456789 +0000"
    touch -d 2002-01-01 stamp
    echo more >>file
    touch folder/new
    [ ./file -nt stamp ]
    [ folder -nt stamp ]
}

@test "owners are kept, and a setgid directory hands down its group" {
    need_root
    mkdir folder
    chown 1234:5678 folder
    chmod g+s folder
    touch folder/file
    same "$(stat -c %u:%g folder folder/file | xargs)" "1234:5678 0:5678"
}

@test "any byte but / and NUL may be in a name, and a large directory lists each name once" {
    py <<'PY'
names = {bytes([byte]) + b"x" for byte in range(1, 256) if byte != 47} | {b"n" * 255}
names |= {b"file%d" % i for i in range(3000)}
for name in names:
    os.close(os.open(name, os.O_CREAT))
assert sorted(os.listdir(b".")) == sorted(names)
for entry in os.scandir(b"."):
    os.unlink(entry.name)
assert os.listdir() == []
PY
}

@test "flock and fcntl locks keep other processes out" {
    py <<'PY'
import fcntl
write("file", bytes(100))
def contend():
    with opened("file") as file:
        with raises(EAGAIN):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with raises(EAGAIN, EACCES):
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 10, 5)
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 10, 10)
with opened("file") as file:
    fcntl.flock(file, fcntl.LOCK_EX)
    fcntl.lockf(file, fcntl.LOCK_EX, 10, 0)
    join(fork(contend))
PY
    flock -n file true
}

@test "programs and scripts execute" {
    cp /bin/echo program
    printf '#!/bin/sh\necho script\n' >script
    fails_with "Permission denied" ./script
    chmod +x script
    same "$(./program binary) $(./script)" "binary script"
}

@test "git clones, commits, packs and checks a repository" {
    need git
    export GIT_CONFIG_GLOBAL=/dev/null GIT_{AUTHOR,COMMITTER}_NAME=test GIT_{AUTHOR,COMMITTER}_EMAIL=test@example.invalid
    origin=$BATS_TEST_TMPDIR/origin
    cp -r "$TESTS" "$origin"
    git -C "$origin" init -q
    git -C "$origin" add .
    git -C "$origin" commit -qm first
    git clone -q "$origin" clone
    cmp clone/lib.bash "$origin/lib.bash"
    same "$(git -C clone status --porcelain)" ""
    git -C clone mv run walk
    git -C clone commit -qm second
    git -C clone gc -q
    git -C clone fsck --strict
}

@test "tar and rsync carry a tree with its links, modes and times" {
    need rsync
    tree=$BATS_TEST_TMPDIR/tree
    cp -r "$TESTS" "$tree"
    ln "$tree/run" "$tree/hard"
    ln -s run "$tree/soft"
    tar -cf "$tree.tar" -C "$tree" .
    mkdir untarred
    tar -xpf "$tree.tar" -C untarred
    tar -df "$tree.tar" -C untarred
    rsync -aH "$tree/" synced
    same "$(rsync -aHci "$tree/" synced)" ""
    diff -r untarred synced
}

@test "make builds a program, and again only what changed" {
    need make
    need cc
    unset MAKEFLAGS MFLAGS MAKELEVEL
    printf 'program: program.c\n\tcc -o program program.c\n' >Makefile
    echo 'int main(void) { return 0; }' >program.c
    make
    ./program
    make -q
    sleep 0.05
    echo 'int main(void) { return 3; }' >program.c
    make
    run ./program
    same "$status" 3
}
