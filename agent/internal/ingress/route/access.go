package route

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// isGuarded reports whether a rule may turn a client away.
func (r *Rule) isGuarded() bool {
	return r.Refusal != nil || r.Access.BasicAuth != nil || len(r.Access.Allow)+len(r.Access.Deny) > 0
}

// admit returns the answer to a request that may not use a rule, or nil. The redirect comes before the
// password is asked for, so that a browser does not send it in the clear.
func (m *Matcher) admit(req *request, r *rule) *Answer {
	access := &r.Access
	switch {
	case r.Refusal != nil:
		return r.Refusal.answer()
	case !access.admits(req.client.Addr):
		return refuse(http.StatusForbidden, "this route is not open to your address")
	case access.HTTPSOnly && req.client.Scheme != "https":
		toHTTPS := &Redirect{Status: http.StatusPermanentRedirect, Scheme: "https"}
		return m.redirect(req, toHTTPS, req.path.escaped, req.URL.RawQuery)
	case r.passwords != nil:
		return r.askForPassword(req)
	}
	return nil
}

func (a *Access) admits(client netip.Addr) bool {
	if len(a.Allow)+len(a.Deny) == 0 {
		return true
	}
	hasClient := func(prefix netip.Prefix) bool { return prefix.Contains(client) }
	isAllowed := len(a.Allow) == 0 || slices.ContainsFunc(a.Allow, hasClient)
	return client.IsValid() && isAllowed && !slices.ContainsFunc(a.Deny, hasClient)
}

func (r *rule) askForPassword(req *request) *Answer {
	if user, password, given := req.BasicAuth(); given {
		correct, err := r.passwords.check(req.Context(), user, password)
		if err != nil {
			return refuse(http.StatusTooManyRequests, "too many passwords are being checked")
		}
		if correct {
			return nil
		}
	}
	realm := strings.ReplaceAll(strings.ReplaceAll(r.Access.BasicAuth.Realm, `\`, `\\`), `"`, `\"`)
	header := http.Header{"Www-Authenticate": {`Basic realm="` + realm + `"`}}
	return &Answer{http.StatusUnauthorized, "this route asks for a password", header}
}
