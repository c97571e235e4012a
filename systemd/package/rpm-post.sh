#!/bin/sh
# $1 is how many versions are installed now: 1, or 2 in an upgrade.
set -e
groupadd --force --system berth

verb=try-restart
if [ "$1" = 1 ]; then
  systemctl enable berth.service
  verb=start
fi
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload
  systemctl "$verb" berth.service ||
    echo "berth did not start; 'berth doctor' and 'journalctl -u berth' say why." >&2
fi
