# shellcheck shell=bash

# expect STATUS PATTERN... -- COMMAND...: the command ends so, and its output matches each pattern.
expect() {
    local wanted=$1 patterns=() pattern output status=0 fault=
    shift
    while [[ $1 != -- ]]; do
        patterns+=("$1")
        shift
    done
    shift
    output=$("$@" 2>&1) || status=$?
    ((status == wanted)) || fault="status $status, not $wanted"
    for pattern in "${patterns[@]}"; do
        [[ $output =~ $pattern ]] || fault="nothing matches '$pattern'"
    done
    if [[ $fault ]]; then
        printf '%s\nFAILED: %s: %s\n' "$output" "$*" "$fault"
        exit 1
    fi
}
