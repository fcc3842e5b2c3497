# Completion for meshcast. The commands, options and ops are those that the program itself lists.
_meshcast() {
    local program=${1/#\~\//$HOME/} word=$2 words=
    if ((COMP_CWORD == 1)); then
        words="--help --version $("$program" --help | sed -n 's/^  \([a-z][a-z-]*\)   *.*/\1/p')"
    elif [[ $word == -* ]]; then
        words="--help $("$program" "${COMP_WORDS[1]}" --help 2>/dev/null |
            sed -n 's/^  \(-.*\)/\1/p' | sed 's/  .*//' | grep -o -e '--[a-z][a-z0-9-]*')"
    elif [[ $3 == call || $3 == describe || $word == *.* && ${COMP_WORDS[1]} =~ ^(call|describe)$ ]]; then
        words=$("$program" describe --builtin | awk '/^[a-z]/ { actor = $1 } /^  [a-z]/ { print actor "." $1 }')
    fi
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}
# With no match, file names are offered.
complete -o default -F _meshcast meshcast
