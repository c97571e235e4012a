// Package editor has the user change an object in a text editor, and turns the change into a patch.
package editor

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"

	"berth/agent/client"
	"berth/cmd/berth/internal/manifest"
	"berth/cmd/berth/internal/printer"
	"berth/specs"
)

// Cancelled is the outcome of an edit in which the user has asked for nothing. It is no failure.
type Cancelled string

func (c Cancelled) Error() string { return "Edit cancelled, " + string(c) + "." }

// mistake is a failure that another try in the editor can fix.
type mistake struct{ error }

const instructions = "# Save your changes and quit to apply them. To cancel, quit without saving, or empty the file.\n"

// header matches the comments at the top of a file, with any byte order mark.
var header = regexp.MustCompile(`\A\x{FEFF}?(#.*\n?)*`)

// Edit opens an object in the user's editor, as YAML or JSON, until the agent accepts it or the user gives up.
// Only what the user has changed is sent, so that others' changes meanwhile are kept.
func Edit(ctx context.Context, agent *client.Client, obj specs.Object, format printer.Format) error {
	obj = specs.Copy(obj)
	obj.SetManagedFields(nil)
	var original bytes.Buffer
	if err := format.One(&original, obj); err != nil {
		return err
	}
	file, err := os.CreateTemp("", "berth-edit-*."+format.Name) // 0600, for it may be a Secret
	if err != nil {
		return err
	}
	_ = file.Close()
	text, comments := original.Bytes(), ""
	if format.Name == "yaml" {
		comments = instructions
	}
	var refusal error
	for {
		saved, err := open(ctx, file.Name(), append([]byte(comments), text...))
		if err == nil && refusal != nil && bytes.Equal(saved, text) {
			err = fmt.Errorf("%w\nEdit cancelled, no valid changes were saved", refusal)
		}
		if err == nil {
			err = submit(ctx, agent, obj, original.Bytes(), saved)
		}
		if fixable, ok := err.(mistake); ok { //nolint:errorlint // a wrapped one has had its other try
			text, refusal = saved, fixable.error
			comments = instructions + asComment(refusal)
			continue
		}
		_, cancelled := errors.AsType[Cancelled](err)
		if err != nil && !cancelled {
			return fmt.Errorf("%w; your text is in %s", err, file.Name())
		}
		_ = os.Remove(file.Name())
		return err
	}
}

func asComment(err error) string {
	comment := "#\n"
	for line := range strings.SplitSeq(err.Error(), "\n") {
		comment += "# " + specs.Printable(line) + "\n"
	}
	return comment
}

// open shows text in the editor, and returns what was saved, without its header.
func open(ctx context.Context, path string, text []byte) ([]byte, error) {
	if err := os.WriteFile(path, text, 0o600); err != nil {
		return nil, err
	}
	editor := cmp.Or(os.Getenv("KUBE_EDITOR"), os.Getenv("EDITOR"), "vi")
	command := exec.CommandContext(ctx, "sh", "-c", editor+` "$0"`, path)
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
	if err := command.Run(); err != nil {
		return nil, fmt.Errorf("the editor %q, which KUBE_EDITOR or EDITOR chooses, has failed: %w", editor, err)
	}
	saved, err := os.ReadFile(path)
	return header.ReplaceAll(saved, nil), err
}

func submit(ctx context.Context, agent *client.Client, obj specs.Object, original, saved []byte) error {
	before, err := manifest.ToJSON(original)
	if err != nil {
		return err
	}
	after, err := manifest.ToJSON(saved)
	if err != nil {
		return mistake{err}
	}
	if string(after) == "null" {
		return Cancelled("saved file was empty")
	}
	edited, errs := specs.KindOf(obj).DecodeStored(after)
	if len(errs) > 0 {
		return mistake{specs.FirstErrors(errs).ToAggregate()}
	}
	if specs.KeyOf(edited) != specs.KeyOf(obj) || specs.VersionOf(edited) != specs.VersionOf(obj) {
		return mistake{errors.New("an edit cannot change apiVersion, metadata.name or metadata.namespace")}
	}
	patch, err := strategicpatch.CreateTwoWayMergePatch(before, after, obj)
	if err != nil {
		return mistake{err}
	}
	if string(patch) == "{}" {
		return Cancelled("no changes made")
	}
	_, err = agent.Patch(ctx, obj, types.StrategicMergePatchType, patch)
	if apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
		return mistake{err}
	}
	return err
}
