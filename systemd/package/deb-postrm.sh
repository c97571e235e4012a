#!/bin/sh
# Not even a purge deletes the state folder, which has the claims' data.
set -e
if [ "$1" = purge ]; then
  rm -f /etc/default/berth
  deb-systemd-helper purge berth.service || true
fi
if [ "$1" = remove ] && [ -d /run/systemd/system ]; then
  systemctl daemon-reload || true
fi
