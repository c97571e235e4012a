package ingress

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"berth/internal/artifact"
	"berth/specs"
	"berth/store"
)

// An earlier release skipped the routes in the manifest folder. That they are served now is nobody's decision, so on a
// node that such a release has run, the ports stay closed until the operator names one, or adds or changes a route.
// Until then the ClosedMarker exists, since a node that has lost its store would otherwise pass for a new one.

const (
	// consentSetting is granted; or inherited and the digests of the routes that the upgrade found; or empty, until
	// the whole folder has been applied.
	consentSetting = "ingress-consent"
	granted        = "granted"
	inherited      = "inherited"
)

// loadConsent comes before anything else is stored. If it cannot write, a new node counts as an upgraded one.
func (c *Controller) loadConsent() {
	_, err := os.Stat(c.ClosedMarker)
	c.markedClosed = err == nil
	if c.store.IsNew() && !c.markedClosed {
		_ = c.store.Update(func(tx *store.Tx) error {
			tx.SetSetting(consentSetting, granted)
			return nil
		})
	}
}

// FolderApplied says that all of the manifest folder is in the store.
func (c *Controller) FolderApplied() {
	if !c.folderApplied.Swap(true) {
		trySend(c.storeChanged)
	}
}

// checkConsent reports whether the ports may be opened.
func (c *Controller) checkConsent(tx *store.Tx) bool {
	recorded := strings.Fields(tx.Setting(consentSetting))
	if slices.Contains(recorded, granted) {
		return true
	}
	var digests []string // of the manifests in the folder, and empty for a route that has come through the API
	for _, kind := range routeKinds {
		for _, record := range tx.List(kind, "") {
			if c.markedClosed && record.Recovered && record.Filed == "" { // the lost store knew its file
				continue
			}
			if strings.HasPrefix(record.FiledIn, artifact.Scheme) { // no earlier release followed a registry
				record.Filed = ""
			}
			digests = append(digests, record.Filed)
		}
	}
	if len(recorded) == 0 && c.folderApplied.Load() {
		recorded = append([]string{inherited}, digests...)
		tx.SetSetting(consentSetting, strings.Join(recorded, " "))
	}
	isDeliberate := func(digest string) bool {
		return digest == "" || len(recorded) > 0 && !slices.Contains(recorded, digest)
	}
	if !c.Asked && !slices.ContainsFunc(digests, isDeliberate) {
		return false
	}
	tx.SetSetting(consentSetting, granted)
	return true
}

var routeKinds = []*specs.Kind{specs.Ingresses, specs.HTTPRoutes}

// markClosed creates or removes the ClosedMarker.
func (c *Controller) markClosed(closed bool) (err error) {
	switch {
	case closed == c.markedClosed || c.ClosedMarker == "":
		return nil
	case closed:
		err = os.WriteFile(c.ClosedMarker, nil, 0o600)
	default:
		err = os.Remove(c.ClosedMarker)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	c.markedClosed = closed
	return nil
}

func (c *Controller) reportConsent(ok bool) {
	if ok {
		c.node.SetProblem(reasonClosed)
		return
	}
	c.node.SetProblem(reasonClosed, "The manifest folder has routes that an earlier release skipped, and an upgrade "+
		"opens no port. To serve them, restart the agent with --ingress-http=:80 (BERTH_INGRESS_HTTP=:80 in "+
		"/etc/default/berth), or add or change a route. To keep the ports closed, "+
		"set --ingress-http=off and --ingress-https=off")
}
