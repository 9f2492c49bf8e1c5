#!/usr/bin/env bats
# Mounting and unmounting from the command line, and mount.conf.

load ../lib

setup() {
    export HOME=$BATS_TEST_TMPDIR
    cd "$HOME" || return
    point=$HOME/gpu
}

teardown() {
    cd /
    fusermount3 -uz "$point" 2>/dev/null || true
}

mount_here() { "$GPUFS" mount "$point" -o "devices=$DEVICE" "$@"; }
keeper_pid() { pgrep -f "^$GPUFS mount $point"; }
is_unmounted() { ! is_mounted "$point"; }
option() { "$GPUFS" config "${@:2}" | sed -n "s/^$1 = //p"; }

# Runs a script where it can cover parts of the filesystem unseen.
in_private_namespace() {
    need_root
    unshare -m true || skip "needs a mount namespace"
    run unshare -m bash -ec "$1"
}

@test "mount returns once it serves, and umount once the server has exited" {
    mount_here
    echo hello >"$point/$DEVICE/file"
    same "$(findmnt -no SOURCE,FSTYPE "$point" | xargs)" "gpufs fuse.gpufs"
    pid=$(keeper_pid)
    server=$(pgrep -P "$pid")
    "$GPUFS" umount "$point"
    is_gone "$pid"
    is_gone "$server"
    is_unmounted
    mount_here
    same "$(ls "$point/$DEVICE")" ""
}

@test "the daemon keeps nothing of its caller's: no session, directory or descriptor" {
    mount_here 7>held 2>&1 | cat
    keeper=$(keeper_pid)
    for pid in "$keeper" "$(pgrep -P "$keeper")"; do
        same "$(ps -o sid= -p "$pid" | xargs)" "$keeper"
        same "$(readlink "/proc/$pid/cwd" "/proc/$pid/fd/"[012] | xargs)" "/ /dev/null /dev/null /dev/null"
        same "$(find "/proc/$pid/fd" -lname "$HOME/held")" ""
    done
}

@test "a caller with its standard descriptors closed can mount" {
    mount_here <&- >&- 2>&-
    echo hello >"$point/$DEVICE/file"
    same "$(<"$point/$DEVICE/file")" hello
}

@test "a relative mountpoint with a blank, a symlink and a trailing slash works" {
    once
    point="$HOME/my gpu"
    mkdir "$point"
    ln -s "my gpu" link
    "$GPUFS" mount link/ -o devices=cpu
    [[ -d $point/cpu ]]
    "$GPUFS" umount link/
    [[ ! -d $point/cpu ]]
}

@test "a second mount on a live one is refused and harms nothing" {
    once
    mount_here
    echo kept >"$point/cpu/file"
    fails_with "already mounted" mount_here
    same "$(<"$point/cpu/file")" kept
}

@test "mount and umount each clear a mount whose keeper and server were killed" {
    mount_here
    for next in mount_here "$GPUFS umount $point/"; do
        pid=$(pgrep -P "$(keeper_pid)")
        kill -KILL "$(keeper_pid)" "$pid"
        eventually is_gone "$pid"
        fails_with "not connected" cat "$point/devices"
        $next
        ls "$point"
    done
    is_unmounted
}

@test "umount of a busy mount fails and leaves it serving" {
    once
    mount_here
    cd "$point/cpu"
    fails_with busy "$GPUFS" umount "$point"
    echo still >file
}

@test "umount refuses what is not a gpufs mount" {
    once
    fails_with "not a gpufs mount" "$GPUFS" umount "$HOME"
}

@test "a mountpoint that is a file, or has no parent, is named" {
    once
    touch file
    fails_with "file is not a directory" "$GPUFS" mount file
    fails_with "no/such: No such file" "$GPUFS" mount no/such
}

@test "a named device that is missing fails the mount" {
    once
    fails_with "device 63 is missing" mount_here -o devices=63:cpu
    fails_with 'bad devices "gpu"' mount_here -o devices=gpu
    is_unmounted
}

@test "with no GPU the default serves cpu and says why" {
    once
    CUDA_VISIBLE_DEVICES=-1 "$GPUFS" mount "$point" 2>said
    grep "serving cpu alone, because" said
    same "$(readlink "$point/default")" cpu
}

@test "a missing /dev/fuse gets one sentence that says what to do" {
    once
    in_private_namespace "mount -t tmpfs none /dev; '$GPUFS' mount '$point'"
    same "$status ${#lines[@]}" "1 1"
    [[ $output == *"/dev/fuse is missing"*"modprobe fuse"* ]]
}

@test "ro and noexec reach the kernel, and fstab's other words are accepted" {
    once
    mount_here -o ro,noexec,nofail,noauto,user,defaults,_netdev,x-systemd.automount,x-systemd.idle-timeout=1
    findmnt -no OPTIONS "$point" | grep -E '^ro,.*noexec'
    fails_with "read-only" touch "$point/cpu/file"
}

@test "the user's mount.conf gives the mountpoint and the size" {
    mkdir -p .config/gpufs
    printf 'mountpoint = %s\ndevices = %s\nsize = 64M\n' "$point" "$DEVICE" >.config/gpufs/mount.conf
    "$GPUFS" mount
    same "$(df -B1 --output=size "$point/$DEVICE" | tail -n 1 | xargs)" $((64 << 20))
    "$GPUFS" umount
    is_unmounted
}

@test "the system's file, the user's, config= and -o override each other in that order" {
    once
    mkdir -p etc/gpufs .config/gpufs
    printf '%s = 1\n' size kernel_timeout compile_timeout worker_idle >etc/gpufs/mount.conf
    printf '%s = 2\n' kernel_timeout compile_timeout worker_idle >.config/gpufs/mount.conf
    printf '%s = 3\n' compile_timeout worker_idle >named
    in_private_namespace "mount --bind etc /etc; '$GPUFS' config -o worker_idle=4,config=named"
    same "$(grep ' = [0-9]$' <<<"$output" | xargs)" "size = 1 kernel_timeout = 2 compile_timeout = 3 worker_idle = 4"
}

@test "sizes may be spelled in the usual ways" {
    once
    for size in 8G 8g 8GB 8GiB 8gib "8 GiB" 8192M 8589934592 0.0078125T; do
        same "$(option size -o "size=$size")" 8589934592
    done
    same "$(option size -o size=12.5%)" 12.5%
    for size in "" 0 1.5 -1G 8X 8GG 101% 0% 1e9 0x10 nan 99999999999T; do
        fails_with "bad size \"$size\": expected" "$GPUFS" config -o "size=$size"
    done
}

@test "mount.conf reads the same with CRLF, a BOM, tabs, comments and no last newline" {
    once
    printf 'size = 8G\nallow_other = off\nkernel_timeout = 2.5\n' >plain
    printf '\xef\xbb\xbf# note\r\n\tsize\t=\t8G  # eight\r\n\r\n  allow_other=off \r\nkernel_timeout  = 2.5' >untidy
    same "$(option kernel_timeout -o config=untidy)" 2.5
    same "$("$GPUFS" config -o config=untidy)" "$("$GPUFS" config -o config=plain)"
}

@test "what config prints can be read back" {
    once
    "$GPUFS" config -o size=25%,user_size=1G,ro,devices=0:cpu,worker_idle=0.5 >printed
    same "$("$GPUFS" config -o config=printed)" "$(<printed)"
}

@test "a bad mount.conf names its line and mounts nothing" {
    once
    printf 'size = 1G\n\nsiez = 2G\n' >bad
    fails_with 'bad:3: unknown option "siez"' mount_here -o config=bad
    printf 'allow_other = maybe\n' >bad
    fails_with 'bad:1: bad allow_other "maybe": expected on or off' mount_here -o config=bad
    printf 's\0i\0z\0e\0' >bad
    fails_with "bad:1: .*UTF-8" mount_here -o config=bad
    printf 'mountpoint = \xc2\xa0/gpu\n' >bad
    fails_with "bad:1: .*no-break space" mount_here -o config=bad
    head -c 100000 /dev/zero | tr '\0' x >bad
    fails_with "bad:1: a line is at most" mount_here -o config=bad
    fails_with "absent: No such file" mount_here -o config=absent
    is_unmounted
}

@test "the shipped mount.conf names every option, and changes none" {
    once
    same "$("$GPUFS" config -o "config=$TESTS/../mount.conf")" "$("$GPUFS" config)"
    same "$(sed -n 's/^# \([a-z_]*\) = .*/\1/p' "$TESTS/../mount.conf" | sort)" \
        "$("$GPUFS" config | sed 's/^# //; s/ .*//' | sort)"
}

@test "a mountpoint in mount.conf may start with ~/, or hold a # in quotes" {
    once
    echo 'mountpoint = ~/gpu' >home
    echo 'mountpoint = "/a #b" # a "comment"' >quoted
    same "$(option mountpoint -o config=home)" "$HOME/gpu"
    same "$(option mountpoint -o config=quoted)" "/a #b"
}

@test "config and mount agree on a list of devices, in any letter case" {
    once
    for list in CPU cpu:Cpu All; do
        "$GPUFS" config -o devices=$list >/dev/null
        mount_gpufs devices=$list
        unmount_gpufs
    done
    for list in gpu cpu: :cpu 0,1 cpu0 all:cpu -1 ''; do
        fails_with 'bad devices|unknown option' "$GPUFS" config -o "devices=$list"
    done
}
