package main

import (
	"cmp"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/urfave/cli/v2"
	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

func createCommand() *cli.Command {
	text := func(name, usage string) cli.Flag { return &cli.StringFlag{Name: name, Usage: usage} }
	return &cli.Command{
		Name: "create", Usage: "Create a ConfigMap, a Secret or a Namespace",
		Description: "berth create configmap web --from-file=conf/",
		Subcommands: []*cli.Command{
			creator("configmap", specs.ConfigMaps, "Create a ConfigMap from files and values", "web --from-file=nginx.conf --from-literal=MODE=edge", fillConfigMap, entryFlags()...),
			creator("namespace", specs.Namespaces, "Create a Namespace", "shop", func(*session, *corev1.Namespace) error { return nil }),
			{Name: "secret", Usage: "Create a Secret", Description: "berth create secret generic db --from-env-file=.env", Subcommands: []*cli.Command{
				creator("secret generic", specs.Secrets, "Create a Secret from files and values", "db --from-env-file=.env", fillGeneric,
					append(entryFlags(), text("type", "give the Secret a `TYPE` other than Opaque"))...),
				creator("secret docker-registry", specs.Secrets, "Create a Secret for imagePullSecrets", `hub --from-file="$HOME/.docker/config.json"`, fillRegistry,
					&cli.StringFlag{Name: "docker-server", Value: "https://index.docker.io/v1/", Usage: "the registry's `HOST`"},
					text("docker-username", "log in as `USER`"), text("docker-password", "log in with `PASSWORD`"), text("docker-email", "the user's `ADDRESS`"),
					text("from-file", "take the logins from Docker's config.json at `PATH`")),
				creator("secret tls", specs.Secrets, "Create a Secret from a certificate and its key", "site --cert=site.crt --key=site.key", fillTLS,
					text("cert", "read the certificate, as PEM, from `PATH`"), text("key", "read its key, as PEM, from `PATH`")),
			}},
		},
	}
}

// creator returns the command at a path below "create". fill completes the new object from the flags.
func creator[T specs.Object](path string, kind *specs.Kind, usage, example string, fill func(*session, T) error, flags ...cli.Flag) *cli.Command {
	return &cli.Command{
		Name: path[strings.LastIndex(path, " ")+1:], Aliases: strings.Fields(kind.ShortName), Usage: usage,
		UsageText: "berth create " + path + " NAME [options]", Description: "berth create " + path + " " + example,
		Flags: objectFlags(append(flags, dryRunFlag(), objectOutputFlag())...),
		Action: action(func(s *session) error {
			if s.NArg() != 1 { // the others are not shown: they may be halves of a password
				return usageError(s.Context, "exactly one NAME is required, got %d", s.NArg())
			}
			obj := kind.New()
			obj.SetName(s.Args().First())
			if err := fill(s, obj.(T)); err != nil {
				return err
			}
			return s.create(obj)
		}),
	}
}

func (s *session) create(obj specs.Object) error {
	f, err := parseFormat(s.String("output"))
	if err != nil {
		return err
	}
	kind, complete := specs.KindOf(obj), specs.Copy(obj)
	complete.SetNamespace(kind.Key(s.namespace(), "").Namespace)
	specs.Default(complete)
	var problems specs.Problems
	errs, _ := specs.Validate(complete)
	for _, err := range errs {
		problems = append(problems, specs.Problem{Object: fmt.Sprintf("%s %q", kind.Kind, obj.GetName()), Field: err.Field, Message: specs.Explain(err)})
	}
	switch {
	case len(problems) > 0:
		return problems
	case s.dryRun == "client": // it is printed as a manifest, which names a namespace only if asked to
		obj.SetNamespace(kind.Key(s.String("namespace"), "").Namespace)
	default:
		if obj, err = s.agent.Create(s.ctx, complete); err != nil {
			return err
		}
	}
	if !f.isTable() {
		return f.print(s, []specs.Object{obj}, true)
	}
	s.done(specs.Ref(obj) + " created")
	return nil
}

func fillConfigMap(s *session, config *corev1.ConfigMap) error {
	data, err := s.entries()
	config.Data, config.BinaryData = map[string]string{}, map[string][]byte{}
	for key, value := range data {
		if utf8.Valid(value) {
			config.Data[key] = string(value)
		} else {
			config.BinaryData[key] = value
		}
	}
	return err
}

func fillGeneric(s *session, secret *corev1.Secret) (err error) {
	secret.Type = corev1.SecretType(s.String("type"))
	secret.Data, err = s.entries()
	return err
}

// login is an entry of Docker's config.json.
type login struct {
	Username string `json:"username"`
	Password string `json:"password"`
	Email    string `json:"email,omitempty"`
	Auth     []byte `json:"auth"`
}

func fillRegistry(s *session, secret *corev1.Secret) (err error) {
	var config []byte
	user, password, server := s.String("docker-username"), s.String("docker-password"), s.String("docker-server")
	switch {
	case s.IsSet("from-file") && !slices.ContainsFunc([]string{"docker-username", "docker-password", "docker-server", "docker-email"}, s.IsSet):
		config, err = readValue(strings.TrimPrefix(s.String("from-file"), corev1.DockerConfigJsonKey+"="))
	case s.IsSet("from-file") || user == "" || password == "" || server == "":
		return usageError(s.Context, "give either --from-file, or --docker-username and --docker-password with their --docker-server")
	default:
		config, err = json.Marshal(struct {
			Auths map[string]login `json:"auths"`
		}{map[string]login{server: {user, password, s.String("docker-email"), []byte(user + ":" + password)}}})
	}
	secret.Type, secret.Data = corev1.SecretTypeDockerConfigJson, entries{corev1.DockerConfigJsonKey: config}
	return err
}

func fillTLS(s *session, secret *corev1.Secret) error {
	if s.String("cert") == "" || s.String("key") == "" {
		return usageError(s.Context, "--cert and --key are both required")
	}
	cert, certErr := readValue(s.String("cert"))
	key, keyErr := readValue(s.String("key"))
	if cmp.Or(certErr, keyErr) != nil {
		return errors.Join(certErr, keyErr)
	}
	if _, err := tls.X509KeyPair(cert, key); err != nil {
		return fmt.Errorf("%s and %s are not a certificate and its key: %w", s.String("cert"), s.String("key"), err)
	}
	secret.Type, secret.Data = corev1.SecretTypeTLS, entries{corev1.TLSCertKey: cert, corev1.TLSPrivateKeyKey: key}
	return nil
}
