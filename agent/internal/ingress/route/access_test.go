package route_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strings"
	"testing"

	"golang.org/x/crypto/bcrypt"
	networkingv1 "k8s.io/api/networking/v1"
	"pgregory.net/rapid"

	"berth/specs"
)

// These are hashes of "secret".
const (
	apr1   = "$apr1$salt$VEpBc9VHGUKwI9.yg13Iu0"
	sha1   = "{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ="
	sha256 = "$5$salt$kpa26zwgX83BPSR8d7w93OIXbFt/d3UOTZaAu5vsTM6"
	sha512 = "$6$salt$egUxKNxDs8kPfh8iPMNcosMhb2eWah6d3R44JDm5Rj/j/XWR5E33QPd0YmHXoDHOIDR6kL5D3JcQcz0O8FHE00"
)

func secret(name, key, value string) string {
	return manifest(specs.Secrets, name, "", fmt.Sprintf("stringData: {%s: %q}", key, value))
}

func as(credentials string) string {
	return " | Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(credentials))
}

func TestSourceRanges(t *testing.T) {
	newNode(t, ingress("web", `n/whitelist-source-range: "10.0.0.0/8, 2001:db8::/32,192.0.2.9",
		n/denylist-source-range: "::ffff:10.9.0.0/112"`, rules("h Prefix / a"))).want(`
		h/ | From: 10.1.2.3 -> a
		h/ | From: ::ffff:10.1.2.3 -> a
		h/ | From: 2001:db8::1 -> a
		h/ | From: 192.0.2.9 -> a
		h/ | From: 10.9.0.1 -> 403
		h/ | X-Forwarded-For: 10.1.2.3 -> 403`)
}

func TestBasicAuth(t *testing.T) {
	n := newNode(t, secret("other/users", "auth", "a:"+apr1), ingress("open", "", rules("h Prefix / b")),
		ingress("web", `n/auth-type: basic, n/auth-secret: users, n/auth-realm: 'a "b"'`, rules("h Prefix /in a")))
	n.want("h/in" + as("a:secret") + " -> 503")
	n.wantProblems(`it is closed: there is no Secret "users"`)
	n.apply(secret("users", "wrong-key", "a:"+apr1))
	n.want("h/in -> 503")

	hash, err := bcrypt.GenerateFromPassword([]byte("secret"), bcrypt.MinCost)
	n.must(err)
	n.apply(secret("users", "auth", "\uFEFFa:"+apr1+"\r\n# comment\r\nb:"+strings.Replace(string(hash), "$2a", "$2y", 1)+
		":Bea\r\n\r\nc:"+sha1+"\nd:"+sha256+"\ne:"+sha512+"\nplain:secret\nblank:\n"))
	n.wantProblems("2 of the 7 users")
	n.want(`h/in -> 401 | Www-Authenticate: Basic realm="a \"b\""`)
	for _, user := range []string{"a", "b", "c", "d", "e", "a"} {
		n.want("h/in" + as(user+":secret") + " -> a | Got-Authorization:\nh/in" + as(user+":wrong") + " -> 401")
	}
	for _, credentials := range []string{"plain:secret", "blank:", ":", "nobody:secret", "a:" + apr1} {
		n.want("h/in" + as(credentials) + " -> 401")
	}
	n.apply(secret("users", "auth", "b:"+sha1))
	n.want("h/in" + as("a:secret") + " -> 401")

	n.apply(secret("map", "ann", apr1+"\n"), ingress("web",
		`n/auth-secret: default/map, n/auth-secret-type: auth-map, n/force-ssl-redirect: "true"`, rules("h Prefix /in a")))
	n.want("h/in -> 308\nhttps://h/in -> 401\nhttps://h/in" + as("ann:secret") + " -> a")
}

func guardedAdmin(t *testing.T) *node {
	return newNode(t, ingress("open", "", rules("h Prefix / a", "h Prefix /public a")),
		ingress("admin", "n/allowlist-source-range: 10.0.0.0/8", rules("h Prefix /admin a")))
}

func TestNoSpellingOfAPathPassesAnAccessRule(t *testing.T) {
	guardedAdmin(t).want(`
		h/admin -> 403
		h./admin -> 403
		h//admin -> 403
		h/./admin/ -> 403
		h/../admin -> 403
		h/public/../admin -> 403
		h/public/%2e%2E/admin -> 403
		h/%61dmin -> 403
		h/admin%2Fx -> 403
		h/%2fadmin -> 403
		h/admin;v=1/x -> 403
		h/;/admin -> 403
		h/admin\x -> 403
		h/admin%00 -> 400
		h/public/..%2Fadmin -> 400
		h/public/..;/admin -> 400
		h/public\..\admin -> 400
		h/admin/../public//x/. -> a /public/x/
		h/public/a%2Fb|c;d/..e?f=/../ -> a /public/a%2Fb%7Cc;d/..e?f=/../
		h/admin%2Fx | From: 10.0.0.1 -> a /admin%2Fx`)
}

func TestARewriteThatIgnoresCasePassesNoAccessRule(t *testing.T) {
	newNode(t, ingress("open", "n/rewrite-target: /$2", rules("h Specific /shop(/|$)(.*) a")),
		ingress("admin", "n/allowlist-source-range: 10.0.0.0/8, n/rewrite-target: /administration",
			rules("h Prefix /shop/administration a")),
	).want(`
		h/SHOP/cart -> a /cart
		h/shop/administration -> 403
		h/SHOP/administration -> 403
		h/%C5%BFhop/administration -> 403
		h/SHOP/administration;x -> 403
		h/SHOP/administration | From: 10.0.0.1 -> a /administration`)
}

func TestWhatAPodReceivesIsNeverUnderAGuardedPath(t *testing.T) {
	n := guardedAdmin(t)
	parts := rapid.SampledFrom([]string{"/", "/", "admin", "%61dmin", "public", "..", ".", "%2e", "%2F", "%5c", `\`, ";"})
	rapid.Check(t, func(t *rapid.T) {
		response := n.send("h/" + strings.Join(rapid.SliceOfN(parts, 1, 7).Draw(t, "parts"), ""))
		if response.Code != http.StatusOK {
			return
		}
		received, err := url.PathUnescape(strings.TrimPrefix(response.Body.String(), "a "))
		n.must(err)
		for _, reading := range []string{received, strings.ReplaceAll(received, `\`, "/")} {
			if strings.HasPrefix(path.Clean(reading)+"/", "/admin/") {
				t.Fatalf("the pod has received %s", received)
			}
		}
	})
}

func TestAClosedRouteKeepsItsPathsAndHarmsNoOther(t *testing.T) {
	n := newNode(t, ingress("open", "", rules("h Prefix / a")),
		ingress("closed", `n/auth-url: "https://sso.test", berth/closed: "true"`, rules("h Prefix /closed a")),
		ingress("later", "", rules("h Prefix /later a")),
		ingress("pattern", `n/use-regex: "true"`, rules("h Specific /bad a", "h Specific /go+d b")),
		httpRoute("filter", "", "hostnames: [h], rules: [{matches: [{path: {value: /filter}}], "+toA+"}]"))
	// A later release may have stored what this one refuses.
	n.edit(specs.Ingresses, "later").SetAnnotations(map[string]string{"konghq.com/plugins": "jwt"})
	n.edit(specs.HTTPRoutes, "filter").SetAnnotations(map[string]string{"konghq.com/plugins": "jwt"})
	n.edit(specs.Ingresses, "pattern").(*networkingv1.Ingress).Spec.Rules[0].HTTP.Paths[0].Path = "/bad(\x1b"
	n.compile()
	n.want(`
		h/ -> a
		h/closed/x -> 403
		h/later -> 403
		h/filter -> 403
		h/good -> b`)
	n.wantProblems("by the annotation berth/closed", "konghq.com/plugins", `/bad(\x1b is closed`, "konghq.com/plugins")
}

func TestAnIngressThatIsTooLargeIsClosed(t *testing.T) {
	var users strings.Builder
	var paths []string
	for i := range 1000 {
		fmt.Fprintf(&users, "u%d:%s\n", i, sha512)
		paths = append(paths, fmt.Sprintf("h Prefix /%d a", i))
	}
	n := newNode(t, secret("users", "auth", users.String()), ingress("open", "", rules("h Prefix / b")),
		ingress("large", "n/auth-secret: users", rules(paths[:50]...)))
	n.want("h/7 -> 403\nh/x -> b")
	n.wantProblems("come to over 4 MiB")
}
