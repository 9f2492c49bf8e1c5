#!/usr/bin/env bats
# make install, the Debian package, fstab, the systemd unit, completion and the set-up scripts.

load ../lib

setup_file() {
    [[ $DEVICE == cpu ]] || return 0
    export ROOT=$TESTS/.. INSTALLED=$BATS_FILE_TMPDIR/prefix
    cd "$ROOT" || return
    # The manual is made beside the programs, which the other tests are using.
    export STAGE=$BATS_FILE_TMPDIR/build
    mkdir "$STAGE"
    cp -r "$BUILD"/{gpufs,libgpufs*,programs} "$STAGE"
    MAKEFLAGS='' make -s BUILD="$STAGE" manual
    tools/packaging/files install "$STAGE" "$INSTALLED"
}

setup() {
    once
    cd "$ROOT" || return
    scratch=$BATS_TEST_TMPDIR
    point=$scratch/gpu
}

teardown() {
    fusermount3 -uz "$point" 2>/dev/null || true
}

# readme_session PREFIX: runs the README's session with nothing but what is installed there.
readme_session() {
    "$1/bin/gpufs" mount "$point" -o devices=cpu
    cd "$1/share/doc/gpufs" || return
    sed -n '/^```sh$/,/^```$/{/^```/d; s|/gpu/|'"$point"'/|g; p}' README.md >"$scratch/session"
    HOME=$scratch PATH=$1/bin:$PATH bash -e "$scratch/session"
    cmp -n 8 "$scratch/edges.png" docs/pictures/edges.png
    "$1/bin/gpufs" umount "$point"
}

# Runs a script in which mount(8) finds the installed helper and a private fstab.
with_fstab() {
    need_root
    unshare -m true || skip "needs a mount namespace"
    mkdir "$point" "$scratch/sbin"
    echo "gpufs $point gpufs $1 0 0" >"$scratch/fstab"
    cp -a "$INSTALLED/sbin/mount.gpufs" "$scratch/sbin"
    run unshare -m env LIBMOUNT_FSTAB="$scratch/fstab" LIBMOUNT_UTAB="$scratch/utab" point="$point" \
        bash -ec "mount --bind '$scratch/sbin' /sbin; $2"
}

# Puts an apt-get and a sudo on PATH that only record their words, and fail.
mock_apt() {
    mkdir "$scratch/bin"
    printf '#!/bin/sh\necho "$*" >>%s/asked\nexit 100\n' "$scratch" >"$scratch/bin/apt-get"
    chmod +x "$scratch/bin/apt-get"
    cp "$scratch/bin/"{apt-get,sudo}
    PATH=$scratch/bin:$PATH
}

@test "an installation runs the README's session" {
    readme_session "$INSTALLED"
}

@test "DESTDIR holds all of an installation, and uninstall leaves only an edited mount.conf" {
    tools/packaging/files install "$STAGE" /usr/local "$scratch/root"
    same "$(readlink "$scratch/root/sbin/mount."{,fuse.}gpufs | xargs)" "/usr/local/bin/gpufs /usr/local/bin/gpufs"
    grep -x 'prefix=/usr/local' "$scratch/root/usr/local/lib/pkgconfig/gpufs.pc"
    echo 'size = 1G' >"$scratch/root/etc/gpufs/mount.conf"
    tools/packaging/files install "$STAGE" /usr/local "$scratch/root"
    MAKEFLAGS='' make -s uninstall BUILD="$STAGE" DESTDIR="$scratch/root"
    same "$(find "$scratch/root" ! -type d)" "$scratch/root/etc/gpufs/mount.conf"
    same "$(<"$scratch/root/etc/gpufs/mount.conf")" 'size = 1G'
}

@test "the package holds the manual, names its libraries, and runs the README's session" {
    need lowdown
    need dpkg-shlibdeps
    dpkg -s liblodepng0 &>/dev/null || skip "needs the libraries installed as packages"
    tools/packaging/deb "$STAGE"
    dpkg-deb -f "$STAGE"/gpufs_*.deb Depends | grep 'libdw.*libfuse3.*liblodepng.*libmicrohttpd.*libseccomp.*libtiff.*libzip.*fuse3'
    dpkg-deb -x "$STAGE"/gpufs_*.deb "$scratch/root"
    ls "$scratch"/root/{etc/gpufs/mount.conf,usr/share/man/{man1/gpufs.1,man5/gpufs-mount.conf.5,man7/gpufs.7}.gz}
    readme_session "$scratch/root/usr"
}

@test "an upgrade of the package restarts root's mounts, and a first installation does not" {
    need dpkg-shlibdeps
    dpkg -s liblodepng0 &>/dev/null || skip "needs the libraries installed as packages"
    need_root
    unshare -m true || skip "needs a mount namespace"
    tools/packaging/deb "$STAGE"
    dpkg-deb -e "$STAGE"/gpufs_*.deb "$scratch/control"
    # Other mounts are taken out of the script's sight.
    run unshare -m env PATH="$INSTALLED/bin:$PATH" point="$scratch/my gpu" postinst="$scratch/control/postinst" bash -ec '
        findmnt -rn -t fuse.gpufs -o TARGET | xargs -r umount -cl || true
        [[ -z $(findmnt -t fuse.gpufs) ]]
        gpufs mount "$point" -o devices=cpu
        trap "gpufs umount \"$point\"" EXIT
        echo kept >"$point/cpu/file"
        for earlier in "" 0.1.0; do
            "$postinst" configure $earlier
            grep ^restarts "$point/cpu/.info"
        done
        cat "$point/cpu/file"'
    same "$status $output" $'0 restarts 0\nrestarts 1\nkept'
}

@test "installing over the system's gpufs restarts root's mounts, and installing elsewhere does not" {
    need_root
    unshare -m true || skip "needs a mount namespace"
    grep -qw overlay /proc/filesystems || skip "needs overlayfs"
    # Other mounts are taken out of the script's sight, and what it installs ends with the namespace.
    run unshare -m env scratch="$scratch" point="$point" bash -ec '
        findmnt -rn -t fuse.gpufs -o TARGET | xargs -r umount -cl || true
        [[ -z $(findmnt -t fuse.gpufs) ]]
        mkdir "$scratch/layers"
        mount -t tmpfs tmpfs "$scratch/layers"
        for top in /etc /usr /var/cache; do
            layer=$scratch/layers$top
            mkdir -p "$layer"/{upper,work}
            mount -t overlay -o "lowerdir=$top,upperdir=$layer/upper,workdir=$layer/work" overlay "$top"
        done
        tools/packaging/files install "$STAGE" /usr >/dev/null
        /usr/bin/gpufs mount "$point" -o devices=cpu
        trap "/usr/bin/gpufs umount \"$point\"" EXIT
        echo kept >"$point/cpu/file"
        for place in "$scratch/private" "/usr $scratch/root" /usr; do
            tools/packaging/files install "$STAGE" $place >/dev/null
            grep ^restarts "$point/cpu/.info"
        done
        cat "$point/cpu/file"'
    same "$status $output" $'0 restarts 0\nrestarts 0\nrestarts 1\nkept'
}

@test "pkg-config finds the library, which exports just what its header declares" {
    exported=$(nm -D --defined-only "$INSTALLED/lib/libgpufs.so" | awk '{ print $3 }' | sort)
    same "$exported" "$(cc -E "$INSTALLED/include/gpufs.h" | grep -oP '\bgpufs_\w+(?=\()' | sort -u)"
    read -ra flags < <(PKG_CONFIG_PATH=$INSTALLED/lib/pkgconfig pkg-config --cflags --libs gpufs)
    printf '#include <gpufs.h>\nvoid *used = (void *)%s;\nint main() { return 0; }\n' "${exported%%$'\n'*}" >"$scratch/use.c"
    for compiler in cc g++; do
        "$compiler" -Wall -Werror -o "$scratch/use" "$scratch/use.c" "${flags[@]}" -Wl,--allow-shlib-undefined
    done
}

@test "mount DIR works from an fstab line, with its options" {
    with_fstab devices=cpu,size=64M,noexec,nofail,noauto,user,x-systemd.automount '
        mount "$point"
        trap "umount \"$point\"" EXIT
        findmnt -no OPTIONS "$point" | grep -o noexec
        df -BM --output=size "$point/cpu" | tail -n 1 | xargs'
    same "$status $output" $'0 noexec\n64M'
}

@test "mount -a mounts once, mount -f not at all, and a bad option fails as mount expects" {
    with_fstab devices=cpu '
        mount -f "$point"
        [[ ! -e $point/devices ]]
        mount -a
        mount -a
        umount "$point"
        [[ ! -e $point/devices ]]
        mount -t gpufs -o siez=1G gpufs "$point"'
    same "$status" 32
    [[ $output == *'unknown option "siez"'* ]]
}

@test "the helper compiles kernels with no PATH, which mount takes away for a user line" {
    env -u PATH -u HOME "$INSTALLED/sbin/mount.gpufs" gpufs "$point" -o devices=cpu,noexec,user
    "$GPUFS" ctl "$point/cpu" <<<$'alloc a u8 3\nmap a = 65 + @i'
    same "$(<"$point/cpu/a")" ABC
}

@test "systemd accepts the unit" {
    need systemd-analyze
    run systemd-analyze verify --man=no "$INSTALLED/lib/systemd/system/gpufs.service"
    same "$status $(grep gpufs <<<"$output")" "0 "
}

@test "the manual pages render, each with its subject" {
    need lowdown
    need nroff
    for page in 1/gpufs.1:doctor 5/gpufs-mount.conf.5:kernel_timeout 7/gpufs.7:safetensors; do
        nroff -t -man -ww "$INSTALLED/share/man/man${page%:*}" 2>"$scratch/warnings" >"$scratch/text"
        sed 's/.\x08//g' "$scratch/text" | grep "${page#*:}"
        same "$(grep -i error "$scratch/warnings")" ""
    done
}

@test "bash completes subcommands, options and a mount's commands" {
    # shellcheck source=/dev/null
    source "$INSTALLED/share/bash-completion/completions/gpufs"
    completions() {
        COMP_WORDS=("$GPUFS" "$@") COMP_CWORD=$#
        _gpufs "$GPUFS" "${COMP_WORDS[COMP_CWORD]}" "${COMP_WORDS[COMP_CWORD - 1]}"
        printf '%s\n' "${COMPREPLY[@]}" | sort | xargs
    }
    "$GPUFS" mount "$point" -o devices=cpu
    same "$(completions d)" "devices diff doctor"
    same "$(completions exec --k) $(completions exec --keep fusermount3 | cut -d' ' -f1)" "--keep fusermount3"
    same "$(completions mount -o k)" kernel_timeout
    same "$(completions mount -o r) $(completions ps -)" "remount "
    same "$(completions ls -) / $(completions put -)" "$(printf '%s\n' -l -R | sort | xargs) / $(printf '%s\n' -L -r | sort | xargs)"
    same "$(completions ctl "$point/cpu" res)" "reserve reset reshape resize"
}

@test "set-up leaves the package manager alone when nothing is missing" {
    mock_apt
    tools/setup/packages build
    [[ ! -e $scratch/asked ]]
}

@test "set-up names and asks for just the package that is missing" {
    mock_apt
    ln -s "$(pkg-config --path hdf5)" "$scratch/hdf5.pc"
    fails_with "Installing missing packages: libfuse3-dev$" \
        env PKG_CONFIG_PATH= PKG_CONFIG_LIBDIR="$scratch" tools/setup/packages build
    grep -E 'install -y --no-install-recommends libfuse3-dev$' "$scratch/asked"
}

@test "set-up goes on without a tool that is optional" {
    mock_apt
    ln -s "$(command -v bash)" "$(command -v cat)" "$(command -v env)" "$scratch/bin"
    env PATH="$scratch/bin" tools/setup/packages manual 2>&1 | grep "Going on without lowdown"
}

@test "the mounting step of make mount shows the devices, and may be repeated" {
    tools/setup/mount "$GPUFS" "$point" 2>&1 | grep '^cpu '
    echo kept >"$point/cpu/file"
    tools/setup/mount "$GPUFS" "$point" | grep 'already mounted'
    same "$(<"$point/cpu/file")" kept
}

@test "a PREFIX that starts with ~ is under the home folder in any shell" {
    HOME=/home/someone MAKEFLAGS='' sh -c 'make -n uninstall PREFIX=~/.local' | grep -F "'/home/someone/.local'"
}

@test "a PREFIX may have a blank in it" {
    need systemd-analyze
    tools/packaging/files install "$STAGE" "$scratch/my tools"
    eval "flags=($(PKG_CONFIG_PATH="$scratch/my tools/lib/pkgconfig" pkg-config --cflags --libs gpufs))"
    # shellcheck disable=SC2154
    same "$(printf '%s|' "${flags[@]}")" "-I$scratch/my tools/include|-L$scratch/my tools/lib|-lgpufs|"
    run systemd-analyze verify --man=no "$scratch/my tools/lib/systemd/system/gpufs.service"
    same "$status $(grep gpufs <<<"$output")" "0 "
    MAKEFLAGS='' make -s uninstall BUILD="$STAGE" PREFIX="$scratch/my tools"
    same "$(find "$scratch/my tools" ! -type d)" ""
}
