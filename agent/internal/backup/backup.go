// Package backup is the format of a backup with the data. Later releases must keep reading it.
//
// It is a plain tar with these entries, in this order:
//
//	berth-backup              the format's version
//	berth.db                  the store
//	claims/NAMESPACE/NAME/    a claim's folder with all that is in it, for each claim that has data
//	checksum                  in hex, the SHA-256 of all bytes before it, up to and including its own header
package backup

import (
	"archive/tar"
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"path"
	"strings"
	"time"

	"berth/agent/internal/treecopy"
	"berth/specs"
)

const (
	versionEntry  = "berth-backup"
	storeEntry    = "berth.db"
	claimsEntry   = "claims"
	checksumEntry = "checksum"

	version = "1\n"
)

// Writer writes a backup.
type Writer struct {
	archive *tar.Writer
	sum     hash.Hash
}

// NewWriter begins a backup with a snapshot of the store.
func NewWriter(to io.Writer, store *os.File) (*Writer, error) {
	info, err := store.Stat()
	if err != nil {
		return nil, err
	}
	w := &Writer{sum: sha256.New()}
	w.archive = tar.NewWriter(io.MultiWriter(to, w.sum))
	if err := w.add(versionEntry, int64(len(version)), strings.NewReader(version)); err != nil {
		return nil, err
	}
	return w, w.add(storeEntry, info.Size(), store)
}

func headerOf(name string, size int64) *tar.Header {
	return &tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: time.Now().Truncate(time.Second)}
}

func (w *Writer) add(name string, size int64, content io.Reader) error {
	if err := w.archive.WriteHeader(headerOf(name, size)); err != nil {
		return err
	}
	_, err := io.Copy(w.archive, content)
	return err
}

// AddClaim adds a copy of a claim's folder.
func (w *Writer) AddClaim(ctx context.Context, claim specs.Key, folder string) error {
	return treecopy.Pack(ctx, w.archive, folder, path.Join(claimsEntry, claim.Namespace, claim.Name))
}

// Finish ends the backup. Without this, it cannot be restored.
func (w *Writer) Finish() error {
	if err := w.archive.WriteHeader(headerOf(checksumEntry, 2*sha256.Size)); err != nil {
		return err
	}
	if _, err := io.WriteString(w.archive, hex.EncodeToString(w.sum.Sum(nil))); err != nil {
		return err
	}
	return w.archive.Close()
}

// HasData tells a backup of this format from one that has only the store. It consumes nothing.
func HasData(content *bufio.Reader) bool {
	const firstName = versionEntry + "\x00"
	start, _ := content.Peek(len(firstName)) // the next read fails too
	return string(start) == firstName
}

// Unpack reads a whole backup. It gives the store to saveStore, and makes the folder that folderFor names for each
// claim. None of that may be used unless it returns nil.
func Unpack(content io.Reader, saveStore func(io.Reader) error, folderFor func(specs.Key) string) error {
	err := unpack(content, saveStore, folderFor)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("it is cut short")
	}
	return err
}

func unpack(content io.Reader, saveStore func(io.Reader) error, folderFor func(specs.Key) string) error {
	sum := sha256.New()
	archive := tar.NewReader(io.TeeReader(content, sum)) // it reads nothing ahead
	if err := skipTo(archive, versionEntry); err != nil {
		return err
	}
	found, err := readShort(archive)
	if err != nil {
		return err
	}
	if found != version {
		return fmt.Errorf("it has the format %q, which needs a later berth", strings.TrimSpace(found))
	}
	if err := skipTo(archive, storeEntry); err != nil {
		return err
	}
	if err := saveStore(archive); err != nil {
		return err
	}
	header, err := archive.Next()
	for err == nil && header.Name != checksumEntry {
		claim, ok := claimOf(header.Name)
		if !ok {
			return fmt.Errorf("the entry %.200q is not in a claim", header.Name)
		}
		header, err = treecopy.Unpack(archive, header, folderFor(claim))
	}
	if err != nil {
		return err
	}
	return checkEnd(archive, hex.EncodeToString(sum.Sum(nil)))
}

func skipTo(archive *tar.Reader, name string) error {
	header, err := archive.Next()
	if err == nil && header.Name != name {
		return fmt.Errorf("it has the entry %.200q in the place of %s", header.Name, name)
	}
	return err
}

func readShort(entry io.Reader) (string, error) {
	text, err := io.ReadAll(io.LimitReader(entry, 100))
	return string(text), err
}

func claimOf(entry string) (specs.Key, bool) {
	parts := strings.Split(entry, "/")
	if len(parts) != 4 || parts[0] != claimsEntry || parts[3] != "" {
		return specs.Key{}, false
	}
	return specs.Claims.Key(parts[1], parts[2]), specs.IsClaimName(parts[1], parts[2])
}

func checkEnd(archive *tar.Reader, sum string) error {
	recorded, err := readShort(archive)
	if err != nil {
		return err
	}
	if recorded != sum {
		return errors.New("its checksum is wrong, so it is damaged or has been edited")
	}
	if _, err := archive.Next(); !errors.Is(err, io.EOF) {
		return errors.New("it does not end after its checksum")
	}
	return nil
}
