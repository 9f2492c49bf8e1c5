#!/usr/bin/env bats
# Other systems than this one: their compilers' defaults, their /proc, their packages, and doctor's word on them.

load ../lib

setup() {
    once
    scratch=$BATS_TEST_TMPDIR
    mkdir "$scratch/bin"
    export XDG_CACHE_HOME=$scratch/cache ASAN_OPTIONS=verify_asan_link_order=0:${ASAN_OPTIONS:-}
}

teardown() { unmount_gpufs; }

# mount_with_defaults OPTION...: kernels get a g++ that has these unless it is told otherwise.
mount_with_defaults() {
    printf '#!/bin/sh\nexec %s %s "$@"\n' "$(command -v g++)" "$*" >"$scratch/bin/g++"
    chmod +x "$scratch/bin/g++"
    PATH=$scratch/bin:$PATH mount_gpufs
    fresh_dir
}

# doctor_on VARIABLE=VALUE...
doctor_on() { env LD_PRELOAD="$BUILD/old-system.so" "$@" "$GPUFS" doctor | tr -s ' '; }

doctor_on_release() {
    printf '%s\n' "$@" >"$scratch/os-release"
    doctor_on OLD_OS_RELEASE="$scratch/os-release"
}

# make_object CUDA_HOME SOURCE [VARIABLE=VALUE...]
make_object() {
    MAKEFLAGS='' make -C "$TESTS/.." BUILD="$scratch/build" SANITIZE= CUDA_HOME="$1" "${@:3}" "$scratch/build/objects/$2.o"
}

@test "barriers work where thread-local variables are reached by descriptors, as on aarch64" {
    if [[ $(uname -m) == x86_64 ]]; then
        mount_with_defaults -mtls-dialect=gnu2 -fcf-protection -fstack-protector-strong
    else
        mount_with_defaults
    fi
    cp "$TESTS/kernels/shared.cu" .
    py <<'PY'
data = put("a", rng.integers(0, 1000, 128 * 9, "i4"))
ctl("alloc sums i32 9", "run shared.cu:block_sums grid=9 block=128 a sums", "run shared.cu:reverse grid=1 block=96 shared=4608 a count:a")
equal(get("sums"), data.reshape(9, 128).sum(axis=1))
equal(get("a"), data[::-1])
PY
}

@test "a kernel's char is signed where the host's is not" {
    mount_with_defaults -funsigned-char
    py <<'PY'
write("widen.cu", "__global__ void widen(const char *in, char more, int *out) { *out = *in + more; }")
put("in", np.array([-100], "i1"))
ctl("alloc out i32 1", "run widen.cu:widen grid=1 block=1 in -5 out")
equal(get("out"), [-105])
PY
}

@test "compilers for two kinds of machine share no cached kernel" {
    for machine in one other; do
        cat >"$scratch/bin/g++" <<SH
#!/bin/sh
[ "\$1" != -v ] || echo "Target: $machine" >&2
exec $(command -v g++) -DMACHINE=${#machine} "\$@"
SH
        chmod +x "$scratch/bin/g++"
        PATH=$scratch/bin:$PATH mount_gpufs
        fresh_dir
        echo '__global__ void which(int *out) { *out = MACHINE; }' >which.cu
        printf '%s\n' 'alloc out i32 1' 'run which.cu:which grid=1 block=1 out' >.ctl
        same "$(<.as/out.txt)" "${#machine}"
        unmount_gpufs
    done
}

@test "a line written in pieces runs whole where fdinfo has no inode" {
    LD_PRELOAD=$BUILD/old-system.so mount_gpufs
    fresh_dir
    ctl alloc a u8 1
    bash -c 'exec 5>.ctl; printf "fill a 1" >&5; printf "23\n" >&5'
    same "$(<.as/a.txt)" 123
    printf 'fill a 45' >.ctl
    same "$(<.as/a.txt)" 45
}

@test "a buffer that is open for reading alone can be mapped shared, whatever the libfuse" {
    printf '%s\n' 6.6 "$(uname -r)" | sort -CV || skip "needs Linux 6.6"
    mount_gpufs
    fresh_dir
    py <<'PY'
import mmap
data = rng.bytes(MIB + 5)
write("a", data)
with opened("a", os.O_RDONLY) as file, mmap.mmap(file, 0, prot=mmap.PROT_READ) as shared:
    assert shared[:] == data
PY
}

@test "doctor compares Linux and libfuse with the oldest that serve" {
    doctor_on OLD_LINUX=5.4.0-216-generic | grep '^warning Linux: Linux 5.4.0-216-generic is older.*5.10'
    doctor_on OLD_LINUX=5.10.0-32-amd64 | grep '^warning Linux: .*MAP_SHARED.*6.6'
    doctor_on OLD_LINUX=6.12.1 | grep -x 'ok Linux'
    doctor_on OLD_LIBFUSE=3.9.4 | grep '^warning libfuse: libfuse 3.9.4 is older.*3.10'
    doctor_on OLD_LIBFUSE=3.10.5 | grep -x 'ok libfuse'
}

@test "doctor compares the distribution with the oldest that serves" {
    doctor_on_release 'VERSION_ID="11"' ID=debian | grep '^warning distribution: debian 11 is older.*12'
    doctor_on_release ID=ubuntu ID_LIKE=debian 'VERSION_ID="22.04"' | grep '^warning distribution: ubuntu 22.04.*24.04'
    doctor_on_release ID=ubuntu ID_LIKE=debian 'VERSION_ID="24.04"' | grep -x 'ok distribution'
    doctor_on_release ID=debian VERSION_CODENAME=sid | grep -x 'ok distribution'
    doctor_on_release 'ID="rocky"' 'VERSION_ID="9.4"' | grep -x 'ok distribution'
}

@test "C++ compiles when the Toolkit is in /usr, as Debian's is" {
    echo '#include <lodepng.h>' | cc -E -x c - &>/dev/null || skip "needs liblodepng-dev"
    make_object /usr fs/formats/lodepng_glue.cpp toolkit=yes
}

@test "a Toolkit that is too old is refused by name" {
    mkdir "$scratch/include"
    echo '#define CUDA_VERSION 11050' >"$scratch/include/cuda.h"
    fails_with "needs CUDA Toolkit 11.8 or later" make_object "$scratch" gpu/cuda/driver.c
}

@test "set-up says which package this system does not offer" {
    printf '#!/bin/sh\nexit 100\n' | tee "$scratch/bin/"{apt-get,apt-cache,sudo} >/dev/null
    printf '#!/bin/sh\n! grep -q lodepng\n' >"$scratch/bin/cc"
    chmod +x "$scratch/bin/"*
    PATH=$scratch/bin:$PATH fails_with "offers no liblodepng-dev" "$TESTS/../tools/setup/packages" build
}
