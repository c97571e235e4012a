package backup

import (
	"archive/tar"
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"berth/specs"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// write writes a backup whose store is the text "objects".
func write(t *testing.T, to io.Writer, add func(*Writer)) {
	path := filepath.Join(t.TempDir(), "store")
	must(t, os.WriteFile(path, []byte("objects"), 0o600))
	store, err := os.Open(path)
	must(t, err)
	w, err := NewWriter(to, store)
	must(t, err, store.Close())
	add(w)
	must(t, w.Finish())
}

func unpackInto(folder string, content io.Reader) error {
	discard := func(store io.Reader) error { _, err := io.Copy(io.Discard, store); return err }
	return Unpack(content, discard, func(claim specs.Key) string { return filepath.Join(folder, claim.Name) })
}

func TestABackupThatIsCutOrChangedAnywhereIsRefused(t *testing.T) {
	claim := t.TempDir()
	must(t, os.WriteFile(filepath.Join(claim, "orders"), []byte("tea"), 0o600))
	var whole bytes.Buffer
	write(t, &whole, func(w *Writer) { must(t, w.AddClaim(t.Context(), specs.Claims.Key("shop", "db"), claim)) })
	if !HasData(bufio.NewReader(bytes.NewReader(whole.Bytes()))) {
		t.Error("it is not recognized")
	}
	must(t, unpackInto(t.TempDir(), bytes.NewReader(whole.Bytes())))

	const tail = 2*512 + 512 - 64 // the archive's end, and the padding of the checksum
	for at := 0; at < whole.Len()-tail; at += 64 {
		changed := slices.Clone(whole.Bytes())
		changed[at] ^= 1
		for what, content := range map[string][]byte{"cut": whole.Bytes()[:at], "changed": changed} {
			if unpackInto(t.TempDir(), bytes.NewReader(content)) == nil {
				t.Errorf("a backup that is %s at byte %d was accepted", what, at)
			}
		}
	}
}

func TestNoEntryReachesOutsideItsClaim(t *testing.T) {
	const a, b = "claims/shop/a/", "claims/shop/b/"
	folder := func(name string) tar.Header { return tar.Header{Typeflag: tar.TypeDir, Name: name} }
	file := func(name string) tar.Header { return tar.Header{Typeflag: tar.TypeReg, Name: name} }
	link := func(name, to string) tar.Header { return tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: to} }
	root := t.TempDir()
	outside := filepath.Join(root, "outside")
	secret := filepath.Join(outside, "secret")
	must(t, os.Mkdir(outside, 0o700), os.WriteFile(secret, []byte("secret"), 0o600))
	out := tar.Header{Typeflag: tar.TypeSymlink, Name: a + "out", Linkname: outside}
	toSecret := tar.Header{Typeflag: tar.TypeSymlink, Name: a + "out", Linkname: secret}
	for name, entries := range map[string][]tar.Header{
		"sound":                         {folder(a), out, toNamed(toSecret, a+"secret"), link(a+"again", a+"secret")},
		"an absolute path":              {file(outside + "/new")},
		"a path upwards":                {folder(a), file(a + "../../outside/new")},
		"a folder upwards":              {folder(a), folder(a + "../"), file(a + "../new")},
		"a claim named ..":              {folder("claims/shop/../")},
		"a claim that is a symlink":     {toNamed(out, "claims/shop/a")},
		"a claim twice":                 {folder(a), folder(b), folder(a)},
		"a file below a symlink":        {folder(a), out, file(a + "out/new")},
		"a folder over a symlink":       {folder(a), out, folder(a + "out/"), file(a + "out/new")},
		"a file over a symlink":         {folder(a), toSecret, file(a + "out")},
		"a hard link to the host":       {folder(a), link(a+"new", secret)},
		"a hard link upwards":           {folder(a), link(a+"new", a+"../../outside/secret")},
		"a hard link through a symlink": {folder(a), out, link(a+"new", a+"out/secret")},
		"a hard link to another claim":  {folder(a), file(a + "own"), folder(b), link(b+"new", a+"own")},
	} {
		var content bytes.Buffer
		write(t, &content, func(w *Writer) {
			for _, header := range entries {
				header.Mode, header.Uid, header.Gid = 0o777, os.Getuid(), os.Getgid()
				must(t, w.archive.WriteHeader(&header))
			}
		})
		target := filepath.Join(root, name)
		must(t, os.Mkdir(target, 0o700))
		if err := unpackInto(target, &content); (err == nil) != (name == "sound") {
			t.Errorf("%s: %v", name, err)
		}
		files, _ := os.ReadDir(outside)
		info, err := os.Stat(secret)
		must(t, err)
		if got := fmt.Sprint(len(files), info.Size(), info.Mode()); got != "1 6 -rw-------" {
			t.Fatalf("%s: what is outside has changed: %s", name, got)
		}
	}
}

func toNamed(header tar.Header, name string) tar.Header {
	header.Name = name
	return header
}

func TestALaterFormatIsRefused(t *testing.T) {
	var content bytes.Buffer
	write(t, &content, func(*Writer) {})
	content.Bytes()[512] = '2'
	if err := unpackInto(t.TempDir(), &content); !strings.Contains(fmt.Sprint(err), "later berth") {
		t.Error(err)
	}
}

func TestMemoryDoesNotGrowWithAFile(t *testing.T) {
	const size = 64 << 20
	claim := t.TempDir()
	large := filepath.Join(claim, "large")
	must(t, os.WriteFile(large, nil, 0o600), os.Truncate(large, size))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	reader, writer := io.Pipe()
	target, unpacked := t.TempDir(), make(chan error, 1)
	go func() {
		err := unpackInto(target, reader)
		unpacked <- errors.Join(err, reader.Close())
	}()
	write(t, writer, func(w *Writer) { must(t, w.AddClaim(t.Context(), specs.Claims.Key("shop", "db"), claim)) })
	must(t, <-unpacked)
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > size/32 {
		t.Errorf("%d bytes were allocated", allocated)
	}
}
