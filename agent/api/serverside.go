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

// configuration is the body of a server-side apply. It has only the fields that its manager cares about.
type configuration struct {
	json   []byte
	object specs.Object
}

func (c call) configuration() (configuration, error) {
	data, err := c.yamlBody()
	if err != nil {
		return configuration{}, err
	}
	// The library's errors name one mistake at a time, and quote a Secret's values.
	obj, errs := c.key.Kind.Decode(data)
	if len(errs) > 0 {
		return configuration{}, c.undecodable(errs)
	}
	return configuration{data, obj}, nil
}

// isManifest reports whether the configuration could create its object. If not, it is an edit of some fields.
func (a configuration) isManifest(namespace string) bool {
	a.object.SetNamespace(namespace)
	specs.Default(a.object)
	errs, _ := specs.Validate(a.object)
	return len(errs) == 0
}

// applier returns the edit that a server-side apply asks for. It takes nil for an object that does not exist.
func (c call) applier(manager fieldmanager.Manager, applied configuration) editFunc {
	return func(stored specs.Object) (specs.Object, error) {
		next, err := manager.Apply(stored, applied.json, c.flag("force"))
		if err != nil {
			return nil, err
		}
		return next, c.place(next)
	}
}

// serverSideApply creates or changes an object.
func (s *server) serverSideApply(c call) error {
	manager, err := c.manager("")
	if err != nil {
		return err
	}
	applied, err := c.configuration()
	if err != nil {
		return err
	}
	admit := s.admit
	if applied.isManifest(c.key.Namespace) {
		admit = s.admitApplied
	}
	current, _ := s.Store.Get(c.key)
	apply := precomputed(c.applier(manager, applied), current.Object)
	code := http.StatusOK
	obj, err := s.writeWith(c, func(tx *store.Tx) (written, error) {
		record, exists := tx.Get(c.key)
		if !exists && applied.object.GetUID() != "" { // it is about an object that has been deleted
			return written{}, apierrors.NewConflict(c.key.Kind.GroupResource(), c.key.Name, errNoSuchUID)
		}
		if !exists {
			code = http.StatusCreated
		}
		next, err := apply(record.Object)
		if err != nil {
			return written{}, err
		}
		return admit(tx, next)
	})
	return c.respond(code, obj, err)
}
