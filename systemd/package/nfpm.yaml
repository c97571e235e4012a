# "make deb" and "make rpm" set the variables.
name: berth
arch: ${PACKAGE_ARCH}
version: ${PACKAGE_VERSION}
version_schema: none
section: admin
maintainer: The berth maintainers
description: |-
  Kubernetes applications on one containerd host, without Kubernetes
  berth takes Kubernetes manifests, rolls them out by Kubernetes' rules
  and reports Kubernetes' status, with one daemon beside containerd.
umask: 0o022

contents:
  - {src: "bin/${PACKAGE_ARCH}/berth", dst: /usr/bin/berth, expand: true, file_info: {mode: 0o755}}
  - {src: systemd/berth.service, dst: /usr/lib/systemd/system/berth.service}
  - {src: systemd/berth-.scope.d/shutdown.conf, dst: /usr/lib/systemd/system/berth-.scope.d/shutdown.conf}
  - {src: systemd/berth.default, dst: /etc/default/berth, type: config|noreplace, packager: rpm}
  - {src: systemd/berth.default, dst: /usr/share/berth/default, packager: deb} # deb-postinst.sh copies it
  - {dst: /etc/berth, type: dir}
  - {dst: /etc/berth/manifests, type: dir, file_info: {mode: 0o750}} # they may hold Secrets
  - {src: cmd/berth/completions/bash, dst: /usr/share/bash-completion/completions/berth}
  - {src: cmd/berth/completions/fish, dst: /usr/share/fish/vendor_completions.d/berth.fish}
  - {src: cmd/berth/completions/zsh, dst: /usr/share/zsh/vendor-completions/_berth, packager: deb}
  - {src: cmd/berth/completions/zsh, dst: /usr/share/zsh/site-functions/_berth, packager: rpm}
  - {src: docs/*.md, dst: /usr/share/doc/berth/}

overrides:
  deb:
    depends:
      - containerd (>= 1.6) | containerd.io (>= 1.6)
      - runc | containerd.io
      - init-system-helpers
      - passwd
    recommends: [ca-certificates]
    suggests: [crun]
    scripts:
      postinstall: systemd/package/deb-postinst.sh
      preremove: systemd/package/deb-prerm.sh
      postremove: systemd/package/deb-postrm.sh
  rpm:
    depends:
      - (containerd >= 1.6 or containerd.io >= 1.6)
      - (runc or containerd.io)
      - /usr/sbin/groupadd
      - /usr/bin/systemctl
    scripts:
      postinstall: systemd/package/rpm-post.sh
      preremove: systemd/package/rpm-preun.sh
