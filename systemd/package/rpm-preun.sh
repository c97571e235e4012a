#!/bin/sh
# $1 is how many versions will be left: 0, or 1 in an upgrade.
if [ "$1" = 0 ]; then
  systemctl disable berth.service || true
  if [ -d /run/systemd/system ]; then
    systemctl stop berth.service || true
    echo "berth's data is kept, and any pods run on until the next reboot."
  fi
fi
