package errlist

import (
	"errors"
	"io"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

func TestEachErrorGetsItsOwnPrefix(t *testing.T) {
	var list List
	list.Add(nil)
	if list.Err() != nil {
		t.Errorf("an empty list is the error %v", list.Err())
	}
	list.Add(errors.New("two\nlines"))
	list.Add(List{apierrors.NewNotFound(corev1.Resource("pods"), "x"), io.EOF})
	var out strings.Builder
	Print(&out, list.Err())
	const want = "error: two\nlines\nError from server (NotFound): pods \"x\" not found\nerror: EOF\n"
	if out.String() != want || len(list) != 3 || !errors.Is(list, io.EOF) {
		t.Errorf("%d errors were printed as %q", len(list), &out)
	}
}
