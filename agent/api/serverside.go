package api

import (
	"cmp"
	"errors"
	"net/http"
	"strings"
	"unicode"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth/agent/internal/fieldmanager"
	"berth/specs"
	"berth/store"
)

var errNoSuchUID = errors.New("the applied object has a UID, but there is no such object")

// isServerSideApply reports whether a request is a PATCH with an applied configuration.
func (c call) isServerSideApply() bool {
	return c.Method == http.MethodPatch && c.mediaType() == string(types.ApplyYAMLPatchType)
}

// manager returns who makes a write. Without the option fieldManager, that is the program in the User-Agent.
func (c call) manager(subresource string) (fieldmanager.Manager, error) {
	name := c.param("fieldManager")
	errs := validation.ValidateFieldManager(name, field.NewPath("fieldManager"))
	if c.Method == http.MethodPatch {
		options := metav1.PatchOptions{FieldManager: name}
		if c.URL.Query().Has("force") {
			options.Force = new(c.flag("force"))
		}
		errs = validation.ValidatePatchOptions(&options, types.PatchType(c.mediaType()))
	}
	if len(errs) > 0 {
		options := schema.GroupKind{Group: metav1.GroupName, Kind: optionsKinds[c.Method]}
		return fieldmanager.Manager{}, apierrors.NewInvalid(options, "", errs)
	}
	name = cmp.Or(name, programOf(c.UserAgent()), "unknown")
	return fieldmanager.Manager{Name: name, Kind: c.key.Kind, Version: c.version, Subresource: subresource}, nil
}

var optionsKinds = map[string]string{
	http.MethodPost:  "CreateOptions",
	http.MethodPut:   "UpdateOptions",
	http.MethodPatch: "PatchOptions",
}

// programOf makes a manager's name of a User-Agent such as "kubectl/v1.34.0 (linux/amd64)".
func programOf(userAgent string) string {
	program, _, _ := strings.Cut(userAgent, "/")
	program = strings.ToValidUTF8(program[:min(len(program), validation.FieldManagerMaxLength)], "")
	return strings.Join(strings.FieldsFunc(program, func(r rune) bool { return !unicode.IsPrint(r) }), "")
}

// applier reads a server-side apply, and returns how it turns the stored object, or nil, into the one that it asks for.
func (c call) applier(manager fieldmanager.Manager) (editFunc, error) {
	configuration, err := c.yamlBody()
	if err != nil {
		return nil, err
	}
	// The library's errors name one mistake at a time, and quote a Secret's values.
	if _, errs := c.key.Kind.Decode(configuration); len(errs) > 0 {
		return nil, c.undecodable(errs)
	}
	return func(stored specs.Object) (specs.Object, error) {
		next, err := manager.Apply(stored, configuration, c.flag("force"))
		if err != nil {
			return nil, err
		}
		return next, c.place(next)
	}, nil
}

// serverSideApply creates or changes an object.
func (s *server) serverSideApply(c call) error {
	wanted, err := c.wantedObject("")
	if err != nil {
		return err
	}
	code := http.StatusOK
	obj, err := s.writeWith(c, func(tx *store.Tx) (written, error) {
		record, exists := tx.Get(c.key)
		next, err := wanted(record.Object)
		if err != nil {
			return written{}, err
		}
		if !exists {
			code = http.StatusCreated
		}
		if !exists && next.GetUID() != "" { // it names an object that has been deleted
			return written{}, apierrors.NewConflict(c.key.Kind.GroupResource(), c.key.Name, errNoSuchUID)
		}
		return s.admitApplied(tx, next)
	})
	return c.respond(code, obj, err)
}
