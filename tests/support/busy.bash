# As mounted.bash, with the slow and failing kernels loaded, two counters `a` and `b`, and a second stream `other`.
load ../support/mounted

setup() {
    fresh_dir
    mkdir other
    cp "$TESTS/kernels/faults.cu" .
    # A GPU loads a kernel only between others, so the ones that must overlap run once first.
    ctl <<'CTL'
alloc a u32 1
alloc b u32 1
run faults.cu:bump grid=1 block=1 a
run faults.cu:late_copy grid=1 block=1 a b 0
run faults.cu:hold grid=1 block=1 a 0 0
fill b 0
sync
CTL
}
