#!/usr/bin/env bats
# A remount: each option takes effect or is refused.
load ../lib

setup() {
    export HOME=$BATS_TEST_TMPDIR
    mount_gpufs size=64M,noexec,worker_idle=7
    head -c 16M /dev/urandom | tee "$HOME/kept" >"$DEV/kept"
}

teardown() { unmount_gpufs; }

remount() { "$GPUFS" mount "$MNT" -o "remount,$1"; }
size() { df -BM --output=size "$DEV" | tail -n 1 | xargs; }
flags() { findmnt -no OPTIONS "$MNT" | sed 's/,user_id.*//'; }
alloc() { "$GPUFS" ctl "$DEV" alloc "$1" u8 $(($2 << 20)); }

# Runs a script in which mount(8) finds the helper by both of its names, and this fstab. Its namespace stands for the
# host, and so has a mount of its own.
# shellcheck disable=SC2016
with_helper() {
    need_root
    unshare -m true || skip "needs a mount namespace"
    mkdir "$HOME/sbin"
    ln -s "$GPUFS" "$HOME/sbin/mount.gpufs"
    ln -s "$GPUFS" "$HOME/sbin/mount.fuse.gpufs"
    echo "$1" >"$HOME/fstab"
    export -f size flags
    run unshare -m env LIBMOUNT_FSTAB="$HOME/fstab" LIBMOUNT_UTAB="$HOME/utab" \
        bash -ec '
            umount -l "$MNT"
            "$GPUFS" mount "$MNT" -o "devices=$DEVICE,size=64M,noexec,worker_idle=7" 3>&-
            trap "umount $MNT" EXIT
            mount --bind "$HOME/sbin" /sbin; '"$2"
}

@test "a remount raises and lowers size, and keeps the buffers and the other options" {
    fails_with "no room" alloc large 100
    before=$(grep -v '^size' "$MNT/.options" && flags)
    remount size=128M
    same "$(size)" 128M
    alloc large 100
    rm "$DEV/large"
    remount size=32M
    same "$(size)" 32M
    fails_with "no room" alloc medium 30
    cmp "$DEV/kept" "$HOME/kept"
    same "$(grep -v '^size' "$MNT/.options" && flags)" "$before"
    grep -x "size = $((32 << 20))" "$MNT/.options"
    grep -x "worker_idle = 7" "$MNT/.options"
}

@test "a remount changes user_size, and reads a mount.conf only if it names one" {
    mkdir -p "$HOME/.config/gpufs"
    echo 'size = 96M' | tee "$HOME/named" >"$HOME/.config/gpufs/mount.conf"
    remount user_size=8M
    same "$(size)" 64M
    fails_with user_size alloc more 4
    cmp "$DEV/kept" "$HOME/kept"
    remount "user_size=100%,config=$HOME/named"
    same "$(size)" 96M
    alloc more 4
}

@test "a size below what buffers hold is refused, and so is all that came with it" {
    before=$(cat "$MNT/.options" && flags)
    flag=
    ((EUID != 0)) || flag=ro
    fails_with "buffers hold [0-9]+ bytes of device $DEVICE" remount "size=8M,user_size=1G,$flag"
    same "$(size)" 64M
    same "$(cat "$MNT/.options" && flags)" "$before"
}

@test "a change of any other option is refused by name, and its present value is accepted" {
    before=$(<"$MNT/.options")
    keys=$(sed 's/^# //; s/ .*//' "$MNT/.options" | grep -vxE 'mountpoint|size|user_size|spill')
    for key in $keys; do
        changed=
        for value in on off 12345 /a/path; do
            "$GPUFS" config -o "$key=$value" 2>/dev/null | grep "^$key = " | grep -qvxFf "$MNT/.options" || continue
            fails_with "$key cannot change" remount "size=128M,$key=$value"
            changed=yes
        done
        same "$key $changed" "$key yes"
    done
    fails_with "dirsync cannot change" remount size=128M,dirsync
    fails_with 'unknown option "siez"' remount siez=1G
    fails_with "already mounted: add .-o remount" "$GPUFS" mount "$MNT" -o size=128M
    fails_with "no gpufs is serving there" "$GPUFS" mount "$HOME" -o remount
    echo "$before" >"$HOME/same"
    remount "config=$HOME/same,noexec"
    same "$(size) $(<"$MNT/.options")" "64M $before"
}

@test "a remount sets and clears the kernel's flags, and a read-only mount can be resized" {
    need_root
    remount ro,exec,noatime
    same "$(flags)" ro,nosuid,nodev,noatime
    fails_with read-only touch "$DEV/new"
    remount size=128M
    same "$(size) $(flags)" "128M ro,nosuid,nodev,noatime"
    remount rw,atime
    exec 7>"$DEV/new"
    fails_with busy remount ro,size=64M
    exec 7>&-
    same "$(size) $(flags)" "128M rw,nosuid,nodev,relatime"
}

@test "another user cannot remount" {
    need_root
    need setpriv
    fails_with "only root and the user who mounted" \
        setpriv --reuid=60001 --regid=60001 --clear-groups /proc/self/fd/7 mount "$MNT" -o remount,size=1G 7<"$GPUFS"
    same "$(size)" 64M
}

@test "mount -o remount reaches the server of a mount that fstab does not list" {
    # shellcheck disable=SC2016
    with_helper "" '
        mount -o remount,size=128M "$MNT"; size; flags
        mount -o remount,exec,suid "$MNT"; size; flags
        mount -f -o remount,size=96M "$MNT"; size
        mount -o remount,worker_idle=1 "$MNT"'
    same "$status ${lines[*]:0:5}" "32 128M rw,nosuid,nodev,noexec,relatime 128M rw,nodev,relatime 128M"
    [[ ${lines[5]} == *"worker_idle cannot change from 7"* ]]
}

@test "mount -o remount applies an fstab line, and keeps nosuid and nodev" {
    # shellcheck disable=SC2016
    with_helper "gpufs $MNT gpufs size=96M,worker_idle=7,nofail 0 0" '
        mount -o remount "$MNT"; size; flags
        mount -o remount,size=128M,noexec "$MNT"; size; flags'
    same "$status ${lines[*]}" "0 96M rw,nosuid,nodev,relatime 128M rw,nosuid,nodev,noexec,relatime"
}
