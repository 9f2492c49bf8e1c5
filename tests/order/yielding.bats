#!/usr/bin/env bats
# The model tests and the races again, against a server that lets other threads in at every drop of its lock.
# bats file_tags=slow
load ../lib

again() {
    once
    run env GPUFS="$BUILD/gpufs-yielding" DEVICES=cpu JOBS=1 FILTER="${2:-}" "$TESTS/run" "$TESTS"/*/"$1.bats" 3>&-
    [[ $status == 0 && ${lines[-1]} =~ ^([0-9]+)\ passed,\ 0\ failed,\ ([0-9]+) ]]
    ((BASH_REMATCH[1] + BASH_REMATCH[2] > 0))
}

@test "plain files agree with their model" { again files 'random'; }
@test "shaped buffers agree with their model" { again reshaping 'random'; }
@test "several processes over several streams agree with a serial order" { again serial; }
@test "a mapping undoes no one's change" { again mapping; }
@test "a look waits for a read" { again looks 'has not ended'; }
@test "the soak passes" { again soak; }
@test "rights hold" { again rights; }
@test "users who share buffers agree with their model" { again sharing; }
@test "readers of a file that is replaced keep no memory" { again replace 'keeps no memory'; }
@test "an attach during publishes gets one version" { again republish 'during publishes'; }
@test "packs keep their bytes and their rights" { again packs; }
@test "eviction is invisible" { again managed_models 'serial|soak'; }
@test "a save takes each buffer at one moment" { again saving 'one moment|in its turn'; }
