# Completion for gpufs(1). The words come from the program and from the mount, so they cannot go stale.

_gpufs_words() {
    if ((COMP_CWORD == 1)); then
        "$1" --help | awk '$1 == "gpufs" { print $2 }'
    elif [[ $2 == -o ]]; then
        "$1" config | awk '{ print ($1 == "#" ? $2 : $1) } END { print "remount" }'
    elif [[ $3 == -* ]]; then
        "$1" "${COMP_WORDS[1]}" --help | grep -oP '\[\K--?\w+'
    elif [[ ${COMP_WORDS[1]} == exec && $2 == @(exec|--|--keep) ]]; then
        compgen -c -- "$3"
    elif [[ ${COMP_WORDS[1]} == ctl ]] && ((COMP_CWORD == 3)); then
        grep -o '^[a-z]\+' "$2/.ctl"
    fi
} 2>/dev/null

_gpufs() {
    local word
    COMPREPLY=()
    while read -r word; do
        [[ $word != "$2"* ]] || COMPREPLY+=("$word")
    done < <(_gpufs_words "$1" "$3" "$2")
}

complete -o default -F _gpufs gpufs
