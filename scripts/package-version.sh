#!/bin/bash
# Prints the checkout's version in a form that dpkg and rpm put in the right order.
#
#   v1.2.0             1.2.0
#   v1.2.0-rc1         1.2.0~rc1
#   v1.2.0-3-gabc1234  1.2.0+3.gabc1234
#   no tag yet         0.0.0+COMMITS.gabc1234
set -euo pipefail

if described=$(git describe --tags --match 'v[0-9]*' 2>/dev/null); then
  sed -E 's/^v//; s/-([0-9]+)-g/+\1.g/; s/-/~/g' <<<"$described"
elif commits=$(git rev-list --count HEAD 2>/dev/null); then
  echo "0.0.0+$commits.g$(git rev-parse --short HEAD)"
else
  echo 0.0.0
fi
