# shellcheck shell=sh
# tools.sh PROGRAM PACKAGE FOLDER: unpacks a package, and those that it needs and the host lacks,
# into a folder. Unlike an installation this needs no root, and starts no server.
program=$1 package=$2 tools=$3

give_up() {
    echo "$program is not installed, and $1; install the package $package" >&2
    exit 1
}

missing() {
    apt-get -s -o Debug::NoLocking=1 install --no-install-recommends -- "$package" 2>/dev/null |
        sed -n 's/^Inst \([^ ]*\) .*/\1/p'
}

fetch() {
    names=$(missing)
    # shellcheck disable=SC2086 # one argument for each
    [ -n "$names" ] && apt-get -qq -o APT::Sandbox::User="$(id -un)" download $names 2>/dev/null
}

command -v apt-get >/dev/null || give_up "there is no apt to fetch it"
mkdir -p "$tools"
# Another campaign may be fetching the same.
exec 9>"$tools/.lock"
flock 9
! command -v -- "$program" >/dev/null || exit 0
scratch=$(mktemp -d "$tools/.fetch-XXXXXX")
trap 'rm -rf "$scratch"' EXIT
cd "$scratch" || exit
fetch || { apt-get -qq update >/dev/null 2>&1 || :; fetch; } || give_up "apt cannot fetch it"
for file in *.deb; do
    dpkg -x "$file" root
done
# In one go at the end, so that an interrupted download leaves no program without its libraries.
cp -alf root/. "$tools"
