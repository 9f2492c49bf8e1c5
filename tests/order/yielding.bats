#!/usr/bin/env bats
# The model tests and the races again, against a server that lets other threads in at every drop of its lock.
load ../lib

again() {
    once
    run env GPUFS="$BUILD/gpufs-yielding" DEVICES=cpu JOBS=1 FILTER="${2:-}" "$TESTS/run" "$TESTS"/*/"$1.bats" 3>&-
    [[ $status == 0 && ${lines[-1]} =~ ^([0-9]+)\ passed,\ 0\ failed,\ ([0-9]+) ]]
    ((BASH_REMATCH[1] + BASH_REMATCH[2] > 0))
}

# bats test_tags=slow
@test "plain files agree with their model" { again files 'random'; }
@test "shaped buffers agree with their model" { again reshaping 'random'; }
@test "several processes over several streams agree with a serial order" { again serial; }
# bats test_tags=slow
@test "a mapping undoes no one's change" { again mapping; }
# bats test_tags=slow
@test "the soak passes" { again soak; }
# bats test_tags=slow
@test "rights hold" { again rights; }
# bats test_tags=slow
@test "users who share buffers agree with their model" { again sharing; }
@test "readers of a file that is replaced keep no memory" { again replace 'keeps no memory'; }
# bats test_tags=slow
@test "an attach during publishes gets one version" { again republish 'during publishes'; }
# bats test_tags=slow
@test "packs keep their bytes and their rights" { again packs; }
# bats test_tags=slow
@test "eviction is invisible" { again managed_models 'serial|soak'; }
# bats test_tags=slow
@test "a save takes each buffer at one moment" { again saving 'one moment|in its turn'; }
