#!/usr/bin/env bats
# put -L and get -L, which follow symlinks.
load ../lib
load ../support/mounted

# Links into a store outside the folder, as in the Hugging Face hub's cache.
make_source() {
    HOST=$BATS_TEST_TMPDIR
    mkdir -p "$HOST"/{blobs/folder,source/sub}
    head -c 100000 /dev/urandom >"$HOST/blobs/one"
    echo two >"$HOST/blobs/folder/two"
    ln -s ../blobs/one "$HOST/source/weights"
    ln -s ../../blobs/folder "$HOST/source/sub/first"
    ln -s ../../blobs/folder "$HOST/source/sub/second"
}
listing() { find "$1" -printf '%y %P\n' | sort; }

@test "put -rL and get -rL copy what cp -rL copies, and without -L a symlink stays one" {
    make_source
    cp -rL "$HOST/source" "$HOST/expected"
    "$GPUFS" put -rL "$HOST/source" followed
    same "$(listing followed)" "$(listing "$HOST/expected")"
    diff -r followed "$HOST/expected"
    "$GPUFS" put -r "$HOST/source" plain
    same "$(listing plain)" "$(listing "$HOST/source")"
    "$GPUFS" put -L "$HOST/source/weights" single
    cmp single "$HOST/blobs/one"
    fails_with "add -r" "$GPUFS" put -L "$HOST/source" other
    mkdir links
    ln -s ../single links/a
    "$GPUFS" get -rL links "$HOST/back"
    [[ ! -L $HOST/back/a ]]
    cmp "$HOST/back/a" single
}

@test "with -L a loop or a dangling symlink is an error that names it, and the rest is copied" {
    make_source
    cp -rL "$HOST/source" "$HOST/expected"
    ln -s .. "$HOST/source/sub/up"
    ln -s self "$HOST/source/self"
    ln -s nowhere "$HOST/source/dangling"
    ln -s "$PWD/copy/sub" "$HOST/source/sub/into"
    LC_ALL=C run "$GPUFS" put -rL "$HOST/source" copy
    same "$status $(LC_ALL=C sort <<<"$output")" "1 gpufs: $HOST/source/dangling is a symlink to nothing
gpufs: $HOST/source/self: Too many levels of symbolic links
gpufs: $HOST/source/sub/up makes a loop: it leads back to $HOST/source
gpufs: cannot copy a directory into itself, copy"
    diff -r copy "$HOST/expected"
}
