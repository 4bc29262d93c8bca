#!/bin/sh
# Copies the package $1 to $2, with the version $3, after the script $4 has run among its files.
set -eu

files=$(mktemp -d)
trap 'rm -rf "$files"' EXIT
dpkg-deb --raw-extract "$1" "$files/root"
cd "$files/root"
sed -i "s/^Version: .*/Version: $3/" DEBIAN/control
sh -ec "$4"
dpkg-deb -Znone --root-owner-group --build . "$2"
