# shellcheck shell=bash
# What the shell scripts share. Source it; it changes no shell option.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
# shellcheck disable=SC2034
cache=${XDG_CACHE_HOME:-$HOME/.cache}/ibring

say() { echo "${0##*/}: $*" >&2; }

die() {
    say "$@"
    exit 2
}

# Prints the comment at the top of the calling script.
usage() { sed -n '2,/^[^#]/s/^# \?//p' "$0"; }

as_root() {
    if ((EUID == 0)); then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo "$@"
    else
        die "this needs root, and sudo is not installed: $*"
    fi
}

# configure DIR [CMAKE_OPTION...]: shows CMake's output only when it fails.
configure() {
    local directory=$1 first_time=() output
    shift
    if [[ ! -f $directory/CMakeCache.txt ]]; then
        # Most of a compilation goes on the standard headers, so each target is compiled as one file.
        first_time=(-G Ninja -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=30)
        # With paths taken from the checkout, one clone finds what another has compiled. The depend mode
        # spares a miss its second run of the preprocessor.
        ! command -v ccache >/dev/null ||
            first_time+=(-DCMAKE_{C,CXX}_COMPILER_LAUNCHER="env;CCACHE_BASEDIR=$checkout;CCACHE_NOHASHDIR=1;CCACHE_DEPEND=1;ccache")
    fi
    output=$(cmake -S "$checkout" -B "$directory" "${first_time[@]}" "$@" 2>&1) || {
        echo "$output" >&2
        return 1
    }
}

# Open MPI refuses root, and counts cores where a container or a laptop may have one.
allow_small_jobs() {
    export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
}
