#!/usr/bin/env bats
# The manual against the program. In a page, `sh` blocks must succeed, and `console` blocks must also print
# what they show. `shell` blocks change the machine, and are not run.

load ../lib

setup_file() { mount_gpufs; }
teardown_file() { unmount_gpufs; }

setup() {
    export HOME=$BATS_TEST_TMPDIR
    cd "$TESTS/.." || return
}

run_page() {
    awk -v script="$HOME/script" -v expected="$HOME/expected" '
        BEGIN { printf "" >expected }
        /^```/ { if (kind == "sh") print "} >/dev/null" >script; kind = substr($0, 4)
                 if (kind == "sh") print "{" >script; next }
        kind == "sh" || (kind == "console" && sub(/^\$ /, "")) { print >script; next }
        kind == "console" { print >expected }' "$1"
    sed -i "s|/gpu/|$MNT/|g" "$HOME/script"
    mkdir "$HOME/bin"
    ln -s "$GPUFS" "$HOME/bin/gpufs"
    PATH=$HOME/bin:$PATH bash -e -o pipefail "$HOME/script" >"$HOME/printed"
    diff "$HOME/expected" "$HOME/printed"
}

# The first cell of each row of the table under a heading, as it was before Markdown's escapes.
first_cells() {
    sed -n "/^## $2\$/,/^## /"'s/^| `\([^`]*\)` |.*/\1/p' "$1" | sed 's/\\|/|/g' | sort
}

@test "the README's session makes the picture that the README shows, which NumPy agrees with" {
    run_page README.md
    "$PYTHON" - "$HOME/edges.png" <<'END'
import sys
import numpy
from PIL import Image
photo, shown, made = (numpy.array(Image.open(path), int)
                      for path in ("docs/pictures/photo.png", "docs/pictures/edges.png", sys.argv[1]))
edges = 4 * abs(numpy.diff(photo, axis=1, append=photo[:, -1:]))
assert numpy.array_equal(made, edges.clip(0, 255))
assert numpy.array_equal(made, shown)
END
}

@test "the examples of the tree's page run" { run_page docs/tree.md; }
@test "the examples of the commands' page run" { run_page docs/commands.md; }
@test "the examples of the slices' page run" { run_page docs/slices.md; }
@test "the example of the kernels' page runs" { run_page docs/kernels.md; }
@test "the examples of the analysis page run" { run_page docs/analysis.md; }
@test "the examples of the views' page run" { run_page docs/views.md; }
@test "the examples of the seeing page run" { run_page docs/seeing.md; }
@test "the examples of the command's page run" { run_page docs/command.md; }
@test "the examples of the saving page run" { run_page docs/saving.md; }
@test "the example of the restarts' page runs" { run_page docs/restarts.md; }
@test "the examples of the options' page run" { run_page docs/options.md; }

@test "the examples' own page runs" {
    ln -s "$PWD" "$HOME/gpufs"
    cp docs/pictures/photo.png "$HOME"
    run_page docs/examples/README.md
}

@test "--help and the manual list the same subcommands, with the same arguments" {
    once
    same "$(first_cells docs/command.md Subcommands)" "$("$GPUFS" --help | sed -n 's/^  \(gpufs .*\)/\1/p' |
        sed 's/  .*//' | sort)"
}

@test ".ctl, help and the manual list the same commands, with the same arguments" {
    once
    usages=$(grep '^[a-z]' "$DEV/.ctl" | sort)
    same "$(first_cells docs/commands.md 'The commands')" "$usages"
    same "$(grep -oFf <(echo "$usages") "$MNT/help" | sort -u)" "$usages"
}

@test "the program and the manual list the same options" {
    once
    same "$(first_cells docs/options.md Options)" "$("$GPUFS" config | sed 's/^# //; s/ .*//' | sort)"
}

@test "every link in the manual leads somewhere, and the README lists every page" {
    once
    for page in README.md docs/*.md; do
        while read -r link; do
            ls -d "$(dirname "$page")/$link"
        done < <(grep -oP '\]\(\K[^)#:]+(?=[)#])' "$page")
        [[ $page == README.md ]] || grep -F "($page)" README.md
    done
}
