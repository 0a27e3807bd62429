# shellcheck shell=bash
# Completes cld and cldctl from their own --help, and otherwise with file names.

_cld() {
    local word=${COMP_WORDS[COMP_CWORD]} choices='' command=()
    [[ $1 != *cldctl || $COMP_CWORD -eq 1 ]] || command=("${COMP_WORDS[1]}")
    if [[ ${COMP_WORDS[COMP_CWORD - 1]} == --after ]]; then
        compopt +o default 2>/dev/null # Only the daemon knows the passes, and none is a file.
    elif [[ $word == -* ]]; then
        choices=$("$1" "${command[@]}" --help 2>/dev/null | grep -oE '^  --[a-z-]+')
    elif [[ $1 == *cldctl && $COMP_CWORD -eq 1 ]]; then
        choices=$("$1" --help | grep -oE '^  [a-z]+')
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

complete -o default -F _cld cld cldctl
