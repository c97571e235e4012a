package main

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/urfave/cli/v2"
	corev1 "k8s.io/api/core/v1"

	"berth/cmd/berth/internal/configdata"
	"berth/cmd/berth/internal/printer"
	"berth/internal/pemfile"
	"berth/specs"
)

func createCommand() *cli.Command {
	configMap := creator[*corev1.ConfigMap]{
		path: "configmap", usage: "Create a ConfigMap from files and values",
		example: "web --from-file=nginx.conf --from-literal=MODE=edge",
		flags:   entryFlags(),
		fill:    fillConfigMap,
	}
	namespace := creator[*corev1.Namespace]{
		path: "namespace", usage: "Create a Namespace",
		example: "shop",
		fill:    func(*session, *corev1.Namespace) error { return nil },
	}
	return &cli.Command{
		Name: "create", Usage: "Create a ConfigMap, a Secret, a Namespace or a Job",
		Description: "berth create configmap web --from-file=conf/",
		Subcommands: []*cli.Command{configMap.command(), namespace.command(), createSecretCommand(), createJobCommand()},
	}
}

func createSecretCommand() *cli.Command {
	generic := creator[*corev1.Secret]{
		path: "secret generic", usage: "Create a Secret from files and values",
		example: "db --from-env-file=.env",
		flags:   append(entryFlags(), stringFlag("type", "give the Secret a `TYPE` other than Opaque")),
		fill:    fillGeneric,
	}
	registry := creator[*corev1.Secret]{
		path: "secret docker-registry", usage: "Create a Secret for imagePullSecrets",
		example: `hub --from-file="$HOME/.docker/config.json"`,
		flags: []cli.Flag{
			&cli.StringFlag{Name: "docker-server", Value: "https://index.docker.io/v1/", Usage: "the registry's `HOST`"},
			stringFlag("docker-username", "log in as `USER`"),
			stringFlag("docker-password", "log in with `PASSWORD`"),
			stringFlag("docker-email", "the user's `ADDRESS`"),
			stringFlag("from-file", "take the logins from Docker's config.json at `PATH`"),
		},
		fill: fillRegistry,
	}
	keyPair := creator[*corev1.Secret]{
		path: "secret tls", usage: "Create a Secret from a certificate and its key",
		example: "site --cert=site.crt --key=site.key",
		flags: []cli.Flag{
			stringFlag("cert", "read the certificate, as PEM, from `PATH`"),
			stringFlag("key", "read its key, as PEM, from `PATH`"),
		},
		fill: fillTLS,
	}
	return &cli.Command{
		Name: "secret", Usage: "Create a Secret",
		Description: "berth create secret generic db --from-env-file=.env",
		Subcommands: []*cli.Command{generic.command(), registry.command(), keyPair.command()},
	}
}

func entryFlags() []cli.Flag {
	several := func(name, usage string) cli.Flag {
		return &cli.StringSliceFlag{Name: name, KeepSpace: true, Usage: usage}
	}
	return []cli.Flag{
		several("from-literal", "add the entry `KEY=VALUE`"),
		several("from-file", "add the file, or each file of the folder, at `[KEY=]PATH`"),
		several("from-env-file", "add each KEY=VALUE line of the file at `PATH`"),
	}
}

// creator is the command at a path below "create".
type creator[T specs.Object] struct {
	path, usage, example string
	flags                []cli.Flag
	// fill completes the new object from the flags.
	fill func(*session, T) error
}

func (c creator[T]) command() *cli.Command {
	var zero T
	kind := specs.KindOf(zero)
	return &cli.Command{
		Name: c.path[strings.LastIndex(c.path, " ")+1:], Aliases: strings.Fields(kind.ShortName), Usage: c.usage,
		UsageText:   "berth create " + c.path + " NAME [options]",
		Description: "berth create " + c.path + " " + c.example,
		Flags:       objectFlags(append(c.flags, dryRunFlag(), objectOutputFlag())...),
		Action: action(func(s *session) error {
			if s.NArg() != 1 { // the others are not shown: they may be halves of a password
				return usageError(s.Context, "exactly one NAME is required, got %d", s.NArg())
			}
			obj := kind.New()
			obj.SetName(s.Args().First())
			if err := c.fill(s, obj.(T)); err != nil {
				return err
			}
			return s.create(obj)
		}),
	}
}

func (s *session) create(obj specs.Object) error {
	f, err := printer.ParseFormat(s.String("output"))
	if err != nil {
		return err
	}
	kind := specs.KindOf(obj)
	complete := specs.Copy(obj)
	complete.SetNamespace(kind.Key(s.namespace(), "").Namespace)
	specs.Default(complete)
	var problems specs.Problems
	errs, _ := specs.Validate(complete)
	for _, err := range errs {
		problems = append(problems, specs.Problem{
			Object:  fmt.Sprintf("%s %q", kind.Kind, obj.GetName()),
			Field:   err.Field,
			Message: specs.Explain(err),
		})
	}
	switch {
	case len(problems) > 0:
		return problems
	case s.dryRun == "client": // it is printed as a manifest, which names a namespace only if asked to
		obj.SetNamespace(kind.Key(s.String("namespace"), "").Namespace)
	default:
		obj, err = s.agent.Create(s.ctx, complete)
		if err != nil {
			return err
		}
	}
	return s.printOutcome(f, obj, "created")
}

// entries reads what the entryFlags name.
func (s *session) entries() (configdata.Entries, error) {
	sources := configdata.Sources{
		Literals: s.StringSlice("from-literal"),
		Files:    s.StringSlice("from-file"),
		EnvFiles: s.StringSlice("from-env-file"),
	}
	return sources.Read(s.warn)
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

func fillRegistry(s *session, secret *corev1.Secret) (err error) {
	var config []byte
	user, password, server := s.String("docker-username"), s.String("docker-password"), s.String("docker-server")
	loginFlags := []string{"docker-username", "docker-password", "docker-server", "docker-email"}
	switch {
	case s.IsSet("from-file") && !slices.ContainsFunc(loginFlags, s.IsSet):
		config, err = configdata.ReadFile(strings.TrimPrefix(s.String("from-file"), corev1.DockerConfigJsonKey+"="))
	case s.IsSet("from-file") || user == "" || password == "" || server == "":
		return usageError(s.Context,
			"give either --from-file, or --docker-username and --docker-password with their --docker-server")
	default:
		config, err = configdata.DockerConfig(server, user, password, s.String("docker-email"))
	}
	secret.Type = corev1.SecretTypeDockerConfigJson
	secret.Data = configdata.Entries{corev1.DockerConfigJsonKey: config}
	return err
}

func fillTLS(s *session, secret *corev1.Secret) error {
	if s.String("cert") == "" || s.String("key") == "" {
		return usageError(s.Context, "--cert and --key are both required")
	}
	cert, certErr := configdata.ReadFile(s.String("cert"))
	key, keyErr := configdata.ReadFile(s.String("key"))
	if cmp.Or(certErr, keyErr) != nil {
		return errors.Join(certErr, keyErr)
	}
	cert, key = pemfile.Normalize(cert), pemfile.Normalize(key)
	if _, err := tls.X509KeyPair(cert, key); err != nil {
		return fmt.Errorf("%s and %s are not a certificate and its key: %w", s.String("cert"), s.String("key"), err)
	}
	secret.Type = corev1.SecretTypeTLS
	secret.Data = configdata.Entries{corev1.TLSCertKey: cert, corev1.TLSPrivateKeyKey: key}
	return nil
}
