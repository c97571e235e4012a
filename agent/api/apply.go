package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/agent/internal/fieldmanager"
	"berth/specs"
	"berth/store"
)

// ApplyPath takes a list of Sources and applies all their manifests in one commit, or none.
// Kubernetes has no such call: kubectl writes one object at a time, and may stop halfway.
const ApplyPath = "/berth/v1/apply"

// Source is a manifest, and the name by which problems refer to it.
type Source struct {
	Name     string          `json:"name"`
	Manifest json.RawMessage `json:"manifest"`
}

// Applied is the response for one object.
type Applied[T any] struct {
	Outcome  Outcome  `json:"outcome"`
	Object   T        `json:"object"`
	Warnings []string `json:"warnings,omitempty"`
}

func (s *server) apply(c call) error {
	reader, err := c.readSources()
	if err != nil {
		return err
	}
	applied := map[string]bool{}
	for _, manifest := range reader.Manifests {
		applied[manifest.Place.Object] = true
	}
	var results []Applied[specs.Object]
	areStored := c.param("dryRun") == ""
	var services []specs.Record
	servicePlaces := map[int]specs.Problem{}
	err = s.transact(c, nil, func(tx *store.Tx) error {
		services = tx.List(specs.Services, "")
		problems := reader.Problems
		for manifest := range drain(reader.Manifests) {
			w, err := s.applyOne(tx, manifest)
			problems = append(problems, problemsIn(manifest.Place, err)...)
			if len(problems) > specs.MaxProblems {
				break
			}
			if err != nil {
				continue
			}
			if stored, _ := tx.Get(specs.KeyOf(w.object)); w.outcome == Unchanged {
				w.object = stored.Object // so as not to hold it twice
			}
			result := Applied[specs.Object]{Outcome: w.outcome, Object: specs.AsApplied(w.object)}
			for _, warning := range w.warnings {
				result.Warnings = append(result.Warnings, manifest.Place.WithMessage("", warning).String())
			}
			if specs.KindOf(w.object) == specs.Services {
				servicePlaces[len(results)] = manifest.Place
			}
			results = append(results, result)
		}
		return refusal(problems)
	})
	if err != nil {
		return err
	}
	s.warnOfPortConflicts(c, results, servicePlaces, services)
	for _, warning := range slices.Concat(reader.Warnings, reader.Notes) {
		if !applied[warning.Object] {
			c.warn(warning.String()) // about a document that was skipped, and so has no result
		}
	}
	sendItems(c, []Applied[specs.Object]{}, results, areStored)
	return nil
}

// readSources reads the manifests in a list of Sources, one Source at a time.
func (c call) readSources() (*specs.Reader, error) {
	data, err := c.body(maxApplyBody)
	if err != nil {
		return nil, err
	}
	const expected = "expected a list of {name, manifest}"
	sources := json.NewDecoder(bytes.NewReader(data))
	if opening, _ := sources.Token(); !json.Valid(data) || opening != json.Delim('[') && opening != nil {
		return nil, apierrors.NewBadRequest(expected)
	}
	var reader specs.Reader
	for n := 0; sources.More(); n++ {
		if n == specs.MaxApplyObjects {
			return nil, fmt.Errorf("%w: one apply may have %d objects", specs.ErrTooLarge, n)
		}
		var source Source
		if err := sources.Decode(&source); err != nil {
			return nil, apierrors.NewBadRequest(expected + ": " + err.Error())
		}
		reader.Read(source.Name, bytes.NewReader(source.Manifest))
	}
	return &reader, nil
}

// drain yields each manifest and drops its reference to it, so that the memory is free for the commit.
func drain(manifests []specs.Manifest) iter.Seq[specs.Manifest] {
	return func(yield func(specs.Manifest) bool) {
		for i, manifest := range manifests {
			manifests[i] = specs.Manifest{}
			if !yield(manifest) {
				return
			}
		}
	}
}

// Apply does with one manifest what ApplyPath does. If there are problems, the transaction must be rolled back.
func (p Parts) Apply(tx *store.Tx, manifest specs.Manifest) (warnings, problems specs.Problems) {
	w, err := p.applyOne(tx, manifest)
	for _, warning := range w.warnings {
		warnings = append(warnings, manifest.Place.WithMessage("", warning))
	}
	return warnings, problemsIn(manifest.Place, err)
}

func (p Parts) applyOne(tx *store.Tx, manifest specs.Manifest) (written, error) {
	current, _ := tx.Get(specs.KeyOf(manifest.Object))
	next, err := specs.Merge(current.Object, manifest)
	if err != nil {
		return written{}, err
	}
	fieldmanager.UpdateAsApplied(current.Object, next)
	return p.admitApplied(tx, next)
}

// admitApplied is admit for an object that somebody has applied, on either side.
func (p Parts) admitApplied(tx *store.Tx, next specs.Object) (written, error) {
	key := specs.KeyOf(next)
	w, err := p.admit(tx, next)
	if record, _ := tx.Get(key); err == nil && (record.Held || record.Followed) { // even if nothing else changes
		record.Object = specs.Copy(record.Object)
		record.Held, record.Followed = false, false
		tx.Put(record)
	}
	if next.GetDeletionTimestamp() != nil {
		w.warnings = append(w.warnings, "it is being deleted; apply it again once it has gone")
	}
	return w, err
}

func problemsIn(place specs.Problem, err error) (problems specs.Problems) {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok && apierrors.IsInvalid(err) {
		for _, cause := range status.Status().Details.Causes {
			problems = append(problems, place.WithMessage(cause.Field, cause.Message))
		}
	} else if err != nil {
		problems = append(problems, place.WithMessage("", err.Error()))
	}
	return problems
}

// refusal makes each problem a cause, with its place written into the message.
func refusal(problems specs.Problems) error {
	if len(problems) == 0 {
		return nil
	}
	err := failure(http.StatusUnprocessableEntity, metav1.StatusReasonInvalid, problems.Error())
	err.ErrStatus.Details = &metav1.StatusDetails{}
	for _, p := range problems {
		err.ErrStatus.Details.Causes = append(err.ErrStatus.Details.Causes,
			metav1.StatusCause{Type: metav1.CauseTypeFieldValueInvalid, Field: p.Field, Message: p.String()})
	}
	return err
}
