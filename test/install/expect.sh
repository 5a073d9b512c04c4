# shellcheck shell=bash
# What the install tests share.

fail() {
    printf 'FAILED: %s\n' "$@" >&2
    exit 1
}

# run STATUS COMMAND...: fails unless COMMAND exits with STATUS. Leaves all that it printed in $output.
run() {
    local status=0
    echo "[$SECONDS s] ${*:2}" >&2
    output=$(timeout 120 "${@:2}" 2>&1 </dev/null) || status=$?
    ((status == $1)) || fail "exit status $status, not $1" "$output"
}

# printed PATTERN [COUNT]: that many lines of $output (one, unless given) match.
printed() {
    (($(grep -cE -- "$1" <<<"$output") == ${2:-1})) || fail "expected ${2:-1} lines with /$1/" "$output"
}

# install_and_move BUILD PREFIX: a prefix that is not where it was installed.
install_and_move() {
    run 0 cmake --install "$1" --prefix "$2.first"
    mv "$2.first" "$2"
}
