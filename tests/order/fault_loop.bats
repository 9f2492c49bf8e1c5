#!/usr/bin/env bats
# Faults leak nothing.
# bats file_tags=last,slow
load ../lib
load ../support/busy
# A busy GPU may take several seconds to report a trap, which must not count as a timeout.
export MOUNT_OPTIONS=kernel_timeout=20

@test "100 faults in a row leave no growth in memory, descriptors or processes" {
    py <<'PY'
import faults
kept = put("kept", noise("u8", 3 * MIB))
quick = [faults.illegal_address, faults.trap, faults.killed_worker]
for fault in quick + [faults.reset]:
    faults.survive(fault)
held, open_files, heap = used(), descriptors(server()), proc_bytes(server(), "RssAnon")
for number in range(100):
    faults.survive(faults.timeout if number == 50 else faults.reset if number % 10 == 9 else quick[number % 3])
eventually(lambda: used() <= held and descriptors(server()) <= open_files + 4 and len(children(server())) <= 2, 10)
assert sanitized() or proc_bytes(server(), "RssAnon") - heap < 16 * MIB
equal(get("kept"), kept)
PY
}
