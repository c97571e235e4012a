#!/bin/bash
# Writes an overlay for Go's text/template into DIR, and prints the build flag that uses it: template-overlay.sh DIR
#
# A template can call any method by its name, so the linker keeps every exported method of every type in a program that
# runs one. For berth that is a seventh of the binary, and the only templates that call methods are urfave/cli's help
# pages. The overlay looks up those methods by constant names, which lets the linker remove the rest as dead code.
set -euo pipefail

dir=$1
methods=(Flags Name Names String VisibleCategories VisibleCommands VisibleFlagCategories VisibleFlags)
original=$(go env GOROOT)/src/text/template/exec.go

# Go allows no overlay on a toolchain that it has downloaded itself. The binary is then larger, and works the same.
[[ $original != "$(go env GOMODCACHE)"/* ]] || exit 0

patched() {
  local method
  sed 's/ptr\.MethodByName(fieldName)/knownMethod(ptr, fieldName)/' "$original"
  printf '\nfunc knownMethod(v reflect.Value, name string) reflect.Value {\n'
  for method in "${methods[@]}"; do
    printf '\tif name == "%s" {\n\t\treturn v.MethodByName("%s")\n\t}\n' "$method" "$method"
  done
  printf '\treturn reflect.Value{}\n}\n'
}

# save FILE replaces a file in one step, since another build may be reading it.
save() {
  cat >"$1.$$"
  mv "$1.$$" "$1"
}

mkdir -p "$dir"
patched | save "$dir/exec.go.txt"
printf '{"Replace": {"%s": "%s"}}\n' "$original" "$dir/exec.go.txt" | save "$dir/overlay.json"
echo "'-overlay=$dir/overlay.json'"
