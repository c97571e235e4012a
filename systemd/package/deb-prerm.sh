#!/bin/sh
set -e
if [ "$1" = remove ] && [ -d /run/systemd/system ]; then
  deb-systemd-invoke stop berth.service || true
  echo "berth's data is kept, and any pods run on until the next reboot."
fi
