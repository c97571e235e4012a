#!/bin/sh
set -e
case $1 in configure | abort-upgrade | abort-remove | abort-deconfigure) ;; *) exit 0 ;; esac

groupadd --force --system berth

# The settings are not a conffile: once they were edited, dpkg would stop an unattended upgrade to ask about them.
if [ ! -e /etc/default/berth ]; then
  install -D -m 644 /usr/share/berth/default /etc/default/berth
fi

# A new unit counts as enabled. One that was disabled by hand stays so, and is not started.
if deb-systemd-helper --quiet was-enabled berth.service; then
  deb-systemd-helper enable berth.service
else
  deb-systemd-helper update-state berth.service
fi
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload
  deb-systemd-invoke restart berth.service ||
    echo "berth did not start; 'berth doctor' and 'journalctl -u berth' say why." >&2
fi
