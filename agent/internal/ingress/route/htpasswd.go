package route

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"berth/internal/routespec"
	"berth/specs"
)

const maxUsers = 1000

// hashFormat has the formats that isPassword knows, up to a cost of about a second.
var hashFormat = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(?:` + strings.Join([]string{
		`\$2[aby]\$(?:0[4-9]|1[0-4])\$[./A-Za-z0-9]{53}`,
		`\$(?:apr1|1)\$[^$]{0,8}\$[./A-Za-z0-9]{22}`,
		`\$[56]\$(?:rounds=[0-9]{4,6}\$)?[^$=]{0,16}\$[./A-Za-z0-9]{43,86}`,
		`\{SHA\}[+/A-Za-z0-9]{27}=`,
	}, "|") + `)$`)
})

// basicAuth reads the users from an Ingress's Secret. Those that it returns can sign in, even if there is an error,
// which never quotes the Secret.
func (c *compiler) basicAuth(namespace string, settings routespec.Settings) (users map[string]string, err error) {
	name := settings.AuthSecret
	secret, ok := c.get(specs.Secrets.Key(namespace, name)).(*corev1.Secret)
	if !ok {
		return nil, fmt.Errorf("there is no Secret %q with its passwords", name)
	}
	users, where := parseHtpasswd(string(secret.Data["auth"])), `the key "auth" of the Secret `+name
	if settings.AuthIsMap {
		users, where = map[string]string{}, "the Secret "+name
		for user, hash := range secret.Data {
			users[user] = strings.TrimSpace(strings.TrimPrefix(string(hash), "\uFEFF"))
		}
	}
	given := len(users)
	if given == 0 || given > maxUsers {
		return nil, fmt.Errorf("%s must have 1 to %d users, as htpasswd writes them", where, maxUsers)
	}
	maps.DeleteFunc(users, func(_, hash string) bool { return !hashFormat().MatchString(hash) })
	if len(users) < given {
		const format = "%d of the %d users in %s cannot sign in: berth knows the hashes bcrypt (up to cost 14), " +
			"MD5, SHA-1, SHA-256 and SHA-512"
		err = fmt.Errorf(format, given-len(users), given, where)
	}
	return users, err
}

// parseHtpasswd reads lines of "user:hash" or "user:hash:comment". A user's first line counts.
func parseHtpasswd(text string) map[string]string {
	users := map[string]string{}
	for _, line := range slices.Backward(strings.Split(strings.TrimPrefix(text, "\uFEFF"), "\n")) {
		line = strings.TrimSpace(line)
		if line != "" && line[0] != '#' {
			user, rest, _ := strings.Cut(line, ":")
			users[user], _, _ = strings.Cut(rest, ":")
		}
	}
	return users
}
