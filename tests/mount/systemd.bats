#!/usr/bin/env bats
# The Debian package under a real systemd, in a container. DEBS may name a folder of more packages for it, such as
# needrestart and what that needs.
# bats file_tags=slow
# shellcheck disable=SC2016
load ../lib

inside() { timeout 120 nsenter --target "$INIT" --all env -i PATH=/usr/sbin:/usr/bin HOME=/root bash -euc "$1" 3>&-; }

booted_or_gone() {
    is_gone "$STARTER" || { INIT=$(pgrep -xP "$STARTER" systemd) && [[ -S /proc/$INIT/root/run/dbus/system_bus_socket ]]; }
}

boot() {
    local hierarchy
    hierarchy=$(findmnt -rn -t cgroup2 -o TARGET | head -n 1)
    [[ -n $hierarchy && -L /bin && -x /usr/lib/systemd/systemd ]] || return
    CGROUP=$(mktemp -d "$hierarchy$(sed -n 's/^0:://p' /proc/self/cgroup)/gpufs-test.XXXXXX") || return
    chmod 755 "$CGROUP"
    "$TESTS/support/container" "$SHARE" "$CGROUP" </dev/null >"$SHARE/boot.log" 2>&1 3>&- 4>&- &
    export CGROUP STARTER=$! INIT
    eventually booted_or_gone && ! is_gone "$STARTER"
}

setup_file() {
    export SHARE=$BATS_FILE_TMPDIR/share LACKS=
    [[ $DEVICE == cpu && $EUID == 0 && -z ${SANITIZE:-} ]] || return 0
    mkdir "$SHARE"
    if ! dpkg -s dbus dpkg-dev liblodepng0 &>/dev/null; then
        LACKS="dbus, dpkg-dev and the libraries installed as packages"
    elif ! boot; then
        LACKS="systemd, and the right to make a container. $(tail -n 1 "$SHARE/boot.log" 2>/dev/null || true)"
    else
        cp -r "$BUILD"/{gpufs,libgpufs.so.0,programs} "$SHARE"
        (cd "$TESTS/.." && MAKEFLAGS='' make -s BUILD="$SHARE" manual && tools/packaging/deb "$SHARE")
        [[ -z ${DEBS:-} ]] || find "$DEBS" -maxdepth 1 -name '*.deb' -exec cp -t "$SHARE" {} +
        inside 'dpkg --install --no-triggers /share/*.deb'
    fi
}

teardown_file() {
    [[ -n ${CGROUP:-} ]] || return 0
    kill -KILL "$STARTER" 2>/dev/null || true
    eventually find "$CGROUP" -depth -type d -delete 2>/dev/null
}

setup() {
    once
    need_root
    [[ -z ${SANITIZE:-} ]] || skip "a package is not sanitized"
    [[ -z $LACKS ]] || skip "needs $LACKS"
    inside 'mkdir -p /etc/systemd/system/gpufs.service.d'
}

teardown() {
    unmount_gpufs
    [[ -n ${STARTER:-} ]] && ! is_gone "$STARTER" || return 0
    inside 'journalctl --no-pager -n 15 || true
        systemctl stop gpufs
        gpufs umount 2>/dev/null || true
        rm -rf /etc/systemd/system/gpufs.service.d /var/lib/gpufs
        systemctl daemon-reload
        systemctl reset-failed'
}

drop_in() { inside 'cat >/etc/systemd/system/gpufs.service.d/test.conf && systemctl daemon-reload'; }
manual_drop_in() { sed -n '/^```ini/,/^```$/{/^```/!p}' "$TESTS/../docs/saving.md" | drop_in; }
fact() { inside "awk '\$1 == \"$1\" { print \$2 }' /gpu/cpu/.info"; }
start_with_file() { inside 'systemctl start gpufs && echo kept >/gpu/cpu/file'; }
is_kept() { same "$(inside 'systemctl is-active gpufs; cat /gpu/cpu/file' | xargs)" "active kept"; }
has_ended() { same "$(inside 'findmnt -n /gpu; pgrep -x -r D,R,S gpufs; true')" ""; }

@test "restart and reload replace the server and keep the data, and stop ends a mount that is in use" {
    start_with_file
    inside 'exec 5</gpu/cpu/file; systemctl restart gpufs; systemctl try-restart gpufs; systemctl reload gpufs; grep kept <&5'
    is_kept
    same "$(fact restarts)" 3
    inside 'cd /gpu/cpu; systemctl stop gpufs'
    has_ended
    same "$(inside 'systemctl show -P Result gpufs')" success
}

@test "the unit outlives its server, a worker and its keeper, and ends with an unmount" {
    start_with_file
    same "$(inside 'systemctl show -P OOMPolicy gpufs')" continue
    inside 'printf "%s\n" "alloc /gpu/cpu/a u8 1" "map a = 7" sync >/gpu/cpu/.ctl'
    for process in worker server keeper; do
        inside "kill -KILL $(fact $process)"
        is_kept
    done
    inside 'systemctl restart gpufs'
    is_kept
    inside 'gpufs umount'
    eventually inside '[[ $(systemctl is-active gpufs) == inactive ]]'
}

@test "an upgrade of the package keeps the data" {
    start_with_file
    inside 'dpkg --install --no-triggers /share/gpufs_*.deb'
    is_kept
    inside "test /proc/$(fact server)/exe -ef /usr/bin/gpufs"
}

@test "after an upgrade of libc, needrestart gives the unit a new server and empties no mount" {
    inside 'command -v needrestart' || skip "needs needrestart"
    start_with_file
    inside 'systemd-run --scope --unit by-hand gpufs mount /other && echo kept >/other/cpu/file'
    inside 'libc=$(realpath /usr/lib/*-linux-gnu/libc.so.6 | head -n 1); cp "$libc" "$libc.new"; mv "$libc.new" "$libc"'
    inside 'echo "\$nrconf{override_rc}{qr(^systemd)} = 0;" >/etc/needrestart/conf.d/test.conf; needrestart -r a -l'
    is_kept
    same "$(fact restarts) $(inside 'cat /other/cpu/file && gpufs umount /other')" "1 kept"
    inside "! grep 'libc.*deleted' /proc/$(fact server)/maps"
}

@test "the manual's drop-in saves at a stop, restores at a start, and leaves a restart's data alone" {
    manual_drop_in
    start_with_file
    inside 'systemctl stop gpufs'
    has_ended
    inside 'systemctl start gpufs'
    is_kept
    inside 'systemctl restart gpufs'
    is_kept
    same "$(fact restarts)" 1
}

@test "a start that fails ends the mount that it made, and no other" {
    start_with_file
    printf '[Service]\nExecStartPost=/bin/false\nRestart=no\n' | drop_in
    fails_with failed inside 'systemctl restart gpufs'
    same "$(inside 'cat /gpu/cpu/file')" kept
    inside 'gpufs umount'
    fails_with failed inside 'systemctl start gpufs'
    has_ended
}

@test "a stop ends the mount although its save fails" {
    printf '[Service]\nExecStop=/bin/false\n' | drop_in
    start_with_file
    inside 'systemctl restart gpufs'
    is_kept
    inside 'systemctl stop gpufs'
    has_ended
}

@test "the unit waits for a GPU whose driver is not ready" {
    [[ -e $BUILD/stand-in/libcuda.so.1 ]] || skip "needs the CUDA Toolkit"
    mkdir "$SHARE/driver"
    : >"$SHARE/driver/libcuda.so.1"
    cp "$BUILD/stand-in/libcuda.so.1" "$SHARE"
    printf '[Service]\nEnvironment=LD_LIBRARY_PATH=/share/driver\n' | drop_in
    inside 'mount -t tmpfs cards /sys/bus/pci/devices
        mkdir /sys/bus/pci/devices/card && echo 0x10de >/sys/bus/pci/devices/card/vendor
        cp /share/libcuda.so.1 /usr/lib && ldconfig
        systemctl start --no-block gpufs'
    eventually inside 'systemctl status gpufs | grep -q "sleep 1"'
    inside 'mv /share/libcuda.so.1 /share/driver; systemctl start gpufs'
    same "$(inside 'readlink /gpu/default; umount /sys/bus/pci/devices; rm /usr/lib/libcuda.so.1')" 0
}

@test "root's mount outlives the scope of the terminal that it was made in" {
    inside 'systemd-run --scope --unit terminal bash -c "gpufs mount; sleep 1000 &>/dev/null &"
        echo kept >/gpu/cpu/file
        systemctl stop terminal.scope'
    same "$(inside 'cat /gpu/cpu/file')" kept
    inside "systemctl stop gpufs-$(fact keeper).scope"
    has_ended
}

@test "a user's mount outlives the scope of the terminal that it was made in" {
    inside 'test -e /usr/lib/systemd/user/dbus.socket' || skip "needs dbus-user-session"
    inside 'useradd --create-home --uid 60001 ann; systemctl start user@60001'
    same "$(inside 'setpriv --reuid ann --regid ann --clear-groups env HOME=/home/ann XDG_RUNTIME_DIR=/run/user/60001 bash -ec "
        systemctl --user start dbus.socket
        systemd-run --user --scope --unit terminal bash -c \"gpufs mount ~/gpu; sleep 1000 &>/dev/null &\"
        echo kept >~/gpu/cpu/file
        systemctl --user stop terminal.scope
        cat ~/gpu/cpu/file
        gpufs umount ~/gpu"')" kept
}

# The container ends here.
@test "the manual's drop-in saves at a shutdown" {
    manual_drop_in
    inside 'mkdir /share/state /var/lib/gpufs && mount --bind /share/state /var/lib/gpufs'
    start_with_file
    inside 'systemctl --no-block poweroff' || true
    eventually is_gone "$STARTER"
    mount_gpufs
    "$GPUFS" restore "$SHARE/state/saved" "$DEV/again"
    same "$(<"$DEV/again/file")" kept
}
