#!/bin/bash
# Takes the program out of Debian's nginx package, for a test's image: fetch-nginx.sh FILE
# Installing the package would start a web server on this machine.
set -euo pipefail

file=$(realpath -m "$1")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
chmod 755 . # apt downloads as a user of its own
mkdir -p lists/partial
apt-get -qq -o Dir::State::Lists="$scratch/lists" update
apt-get -qq -o Dir::State::Lists="$scratch/lists" download nginx
dpkg-deb --extract nginx_*.deb .
install -D usr/sbin/nginx "$file"
