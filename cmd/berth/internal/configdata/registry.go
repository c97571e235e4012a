package configdata

import (
	"encoding/json"
)

// login is an entry of Docker's config.json.
type login struct {
	Username string `json:"username"`
	Password string `json:"password"`
	Email    string `json:"email,omitempty"`
	Auth     []byte `json:"auth"`
}

// DockerConfig returns a config.json of Docker's with one login.
func DockerConfig(server, user, password, email string) ([]byte, error) {
	var config struct {
		Auths map[string]login `json:"auths"`
	}
	config.Auths = map[string]login{server: {user, password, email, []byte(user + ":" + password)}}
	return json.Marshal(config)
}
