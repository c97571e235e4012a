package api

import (
	"cmp"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth/agent/internal/fieldmanager"
	"berth/specs"
	"berth/store"
)

// decode reads the object that a request is about. Unknown fields are refused,
// unless the request asks for Kubernetes' leniency with fieldValidation.
func (c call) decode(data []byte) (specs.Object, error) {
	if len(data) > specs.MaxStoredBytes {
		return nil, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("the limit is %d bytes", specs.MaxStoredBytes))
	}
	decode := c.key.Kind.DecodeStored
	if c.Method == http.MethodPost {
		decode = c.key.Kind.Decode
	}
	obj, errs := decode(data)
	mode := c.param("fieldValidation")
	if mode == metav1.FieldValidationWarn || mode == metav1.FieldValidationIgnore {
		errs = slices.DeleteFunc(errs, func(err *field.Error) bool {
			if specs.IsUnknownField(err) && mode == metav1.FieldValidationWarn {
				c.warn(fmt.Sprintf("unknown field %q", err.Field))
			}
			return specs.IsUnknownField(err)
		})
	}
	if len(errs) == 0 && specs.VersionOf(obj) != c.version {
		detail := "must be " + c.apiVersion() + ", as in the URL"
		errs = append(errs, field.Invalid(field.NewPath("apiVersion"), specs.VersionOf(obj), detail))
	}
	if len(errs) > 0 {
		return nil, c.undecodable(errs)
	}
	return obj, c.place(obj)
}

func (c call) undecodable(errs field.ErrorList) error {
	details := specs.FirstErrors(errs).ToAggregate()
	return apierrors.NewBadRequest(fmt.Sprintf("this is not a valid %s: %v", c.key.Kind.Kind, details))
}

// place gives an object the namespace in the URL, and checks that it names no other object than the URL does.
func (c call) place(obj specs.Object) error {
	obj.SetNamespace(c.key.Kind.Key(cmp.Or(obj.GetNamespace(), c.key.Namespace), "").Namespace)
	if obj.GetNamespace() != c.key.Namespace || c.key.Name != "" && obj.GetName() != c.key.Name {
		return apierrors.NewBadRequest(fmt.Sprintf("the object is %s/%s, which is not what the URL names",
			obj.GetNamespace(), obj.GetName()))
	}
	return nil
}

func (c call) object() (specs.Object, error) {
	accepted := []string{runtime.ContentTypeJSON, runtime.ContentTypeYAML, runtime.ContentTypeProtobuf}
	if c.mediaType() != "" && !slices.Contains(accepted, c.mediaType()) {
		return nil, unsupportedMedia(c.mediaType(), accepted...)
	}
	data, err := c.jsonBody(c.key.Kind.New())
	if err != nil {
		return nil, err
	}
	return c.decode(data)
}

func (c call) mediaType() string {
	media, _, _ := mime.ParseMediaType(c.Request.Header.Get("Content-Type"))
	return media
}

func unsupportedMedia[T ~string](got string, accepted ...T) error {
	return failure(http.StatusUnsupportedMediaType, metav1.StatusReasonUnsupportedMediaType,
		fmt.Sprintf("the content type %q is not supported here; use one of %v", got, accepted))
}

// write admits the object that next returns. It passes on the warnings, and leaves the response to its caller.
func (s *server) write(c call, next func(*store.Tx) (specs.Object, error)) (specs.Object, error) {
	return s.writeWith(c, func(tx *store.Tx) (written, error) {
		obj, err := next(tx)
		if err != nil {
			return written{}, err
		}
		return s.admit(tx, obj)
	})
}

// writeWith is write for a caller that admits the object itself.
func (s *server) writeWith(c call, admit func(*store.Tx) (written, error)) (specs.Object, error) {
	var w written
	err := s.transact(c, nil, func(tx *store.Tx) (err error) {
		w, err = admit(tx)
		return err
	})
	c.warn(w.warnings...)
	if err == nil && c.key.Kind == specs.Services {
		others, _ := s.Store.List(specs.Services, "")
		c.warn(s.portConflicts(c, w.object, others)...)
	}
	return w.object, err
}

// An editFunc turns the stored object, which it leaves unchanged, into the one that a request asks for.
// It may be called more than once.
type editFunc func(stored specs.Object) (specs.Object, error)

// precomputed makes an edit before the transaction, since merging a large object takes seconds and would hold up the
// controllers. The edit that it returns does the work again only if the stored object has been replaced meanwhile.
func precomputed(edit editFunc, current specs.Object) editFunc {
	next, err := edit(current)
	return func(stored specs.Object) (specs.Object, error) {
		if stored != current {
			return edit(stored)
		}
		return next, err
	}
}

// editInTransaction returns the step of a transaction that edits the request's object, which has to exist.
// The edit is precomputed.
func (c call) editInTransaction(edit editFunc) func(*store.Tx) (specs.Object, error) {
	if current, ok := c.objects.Get(c.key); ok {
		edit = precomputed(edit, current.Object)
	}
	return func(tx *store.Tx) (specs.Object, error) {
		record, ok := tx.Get(c.key)
		if !ok {
			return nil, c.notFound()
		}
		return edit(record.Object)
	}
}

func (s *server) create(c call) error {
	manager, err := c.manager("")
	if err != nil {
		return err
	}
	obj, err := c.object()
	if err != nil {
		return err
	}
	manager.Update(nil, obj)
	obj, err = s.write(c, func(tx *store.Tx) (specs.Object, error) {
		if obj.GetName() == "" && obj.GetGenerateName() != "" {
			obj.SetName(tx.FreeName(c.key, obj.GetGenerateName()))
		}
		if _, taken := tx.Get(specs.KeyOf(obj)); taken {
			return nil, apierrors.NewAlreadyExists(c.key.Kind.GroupResource(), obj.GetName())
		}
		return obj, nil
	})
	return c.respond(http.StatusCreated, obj, err)
}

// update serves a PUT or a PATCH.
func (s *server) update(c call) error {
	if c.isServerSideApply() {
		return s.serverSideApply(c)
	}
	wanted, err := c.wantedObject("")
	if err != nil {
		return err
	}
	obj, err := s.write(c, c.editInTransaction(wanted))
	return c.respond(http.StatusOK, obj, err)
}

// wantedObject returns the edit that a PUT or a PATCH asks for, with its managedFields.
func (c call) wantedObject(subresource string) (editFunc, error) {
	manager, err := c.manager(subresource)
	if err != nil {
		return nil, err
	}
	if c.isServerSideApply() {
		applied, err := c.configuration()
		return c.applier(manager, applied), err
	}
	edit, err := c.updater()
	return tracked(manager, edit), err
}

// tracked gives a manager the fields that an edit changes.
func tracked(manager fieldmanager.Manager, edit editFunc) editFunc {
	return func(stored specs.Object) (specs.Object, error) {
		next, err := edit(stored)
		if err == nil {
			manager.Update(stored, next)
		}
		return next, err
	}
}

// updater reads a PUT, or a PATCH that is not a server-side apply.
func (c call) updater() (editFunc, error) {
	if c.Method == http.MethodPut {
		obj, err := c.object()
		return func(specs.Object) (specs.Object, error) { return specs.Copy(obj), nil }, err
	}
	patch, err := c.patcher()
	return func(stored specs.Object) (specs.Object, error) {
		patched, err := patch(c.versioned(stored))
		if err != nil {
			return nil, err
		}
		return c.decode(patched)
	}, err
}

// patcher reads a request's patch, which is done before a transaction so that a slow client holds up none.
func (c call) patcher() (func(specs.Patchable) ([]byte, error), error) {
	patchType := types.PatchType(c.mediaType())
	if !slices.Contains(specs.PatchTypes, patchType) {
		return nil, unsupportedMedia(c.mediaType(), append(slices.Clip(specs.PatchTypes), types.ApplyYAMLPatchType)...)
	}
	patch, err := c.body(c.editLimit())
	if err != nil {
		return nil, err
	}
	return func(target specs.Patchable) ([]byte, error) {
		patched, err := specs.Patch(target, patchType, patch)
		if errors.Is(err, specs.ErrTooLarge) {
			return nil, err
		}
		if err != nil {
			if c.key.Kind == specs.Secrets { // the libraries quote the input in their errors
				err = errors.New("it is malformed, or does not fit this Secret")
			}
			return nil, failure(http.StatusUnprocessableEntity, metav1.StatusReasonInvalid,
				"the patch cannot be applied: "+err.Error())
		}
		return patched, specs.CheckJSON(patched)
	}, specs.CheckJSON(patch)
}

func (c call) respond(code int, obj specs.Object, err error) error {
	if err == nil {
		send(c, code, c.versioned(obj))
	}
	return err
}
