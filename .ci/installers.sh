# Functions that install from Debian and from conda-forge. What is already there is kept.

kbuild_as_root() {
    if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

kbuild_install_debian() {
    for package in "$@"; do
        if ! dpkg-query --show --showformat='${Status}' "$package" 2>/dev/null | grep -q 'ok installed'; then
            kbuild_as_root apt-get update -qq &&
                kbuild_as_root env DEBIAN_FRONTEND=noninteractive \
                    apt-get install -qq --yes --no-install-recommends "$@"
            return
        fi
    done
}

# The first argument is the prefix. An install that was cut short has no record of its last package.
kbuild_install_conda() {
    prefix="$1"
    shift
    for package in "$@"; do
        if ! ls "$prefix/conda-meta/${package%%=*}"-[0-9]*.json >/dev/null 2>&1; then
            if ! command -v micromamba >/dev/null; then
                echo "$package comes from conda-forge; install micromamba" >&2
                return 1
            fi
            if [ -d "$prefix/conda-meta" ]; then action=install; else action=create; fi
            micromamba "$action" --quiet --yes --prefix "$prefix" --channel conda-forge "$@"
            return
        fi
    done
}
