# shellcheck shell=bash
# A private daemon for the length of one command.

stop_daemon() {
    trap '' INT TERM HUP
    local pids
    mapfile -t pids < <(jobs -pr)
    [ ${#pids[@]} -eq 0 ] || kill "${pids[@]}" 2>/dev/null || true
    wait
    rm -rf "$daemon_folder"
}

# with_daemon CLD COMMAND [ARG...]: the daemon stops when this shell exits, however it does.
with_daemon() {
    daemon_folder=$(mktemp -d /tmp/cld.XXXXXX) # A socket's path must be short.
    export CLD_SOCKET=$daemon_folder/cld.sock
    trap stop_daemon EXIT
    trap 'exit 129' HUP
    trap 'exit 130' INT
    trap 'exit 143' TERM

    local log=$daemon_folder/log status=0
    : >"$log"
    setpriv --pdeathsig TERM "$1" 2>>"$log" &
    until grep -q 'listening on' "$log"; do
        if ! kill -0 $! 2>/dev/null; then
            cat "$log" >&2
            return 1
        fi
        sleep 0.05
    done

    # In the background, because a shell acts on signals only between foreground commands.
    setpriv --pdeathsig TERM "${@:2}" <&0 &
    wait $! || status=$?
    grep -v -e '^cld: device ' -e '^cld: listening on' "$log" >&2 || true
    return "$status"
}
