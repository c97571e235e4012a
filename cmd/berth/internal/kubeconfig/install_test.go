package kubeconfig_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	config "k8s.io/client-go/tools/clientcmd/api/v1"

	"berth/cmd/berth/internal/kubeconfig"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newHome(t *testing.T) (configPath string) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("KUBECONFIG", "")
	t.Setenv("SUDO_UID", "")
	return filepath.Join(home, ".kube", "config")
}

func install(t *testing.T, authority, token string) (context string) {
	t.Helper()
	file, err := kubeconfig.Open()
	must(t, err)
	context, err = file.Install(config.Config{
		APIVersion: "v1", Kind: "Config",
		Clusters:  []config.NamedCluster{{Name: "box", Cluster: config.Cluster{CertificateAuthorityData: []byte(authority)}}},
		AuthInfos: []config.NamedAuthInfo{{AuthInfo: config.AuthInfo{Token: token}}},
	})
	must(t, err)
	return context
}

func wantPrivate(t *testing.T, path string) {
	t.Helper()
	info, err := os.Stat(path)
	must(t, err)
	if info.Mode().Perm() != 0o600 {
		t.Errorf("%s has the mode %v", path, info.Mode())
	}
}

func TestInstallReplacesOnlyTheSameNodesEntries(t *testing.T) {
	path := newHome(t)
	first := install(t, "one", "stale")
	must(t, os.Chmod(path, 0o644))
	other := install(t, "two", "foreign")
	again := install(t, "one", "fresh")
	if got := [3]string{first, other, again}; got != [3]string{"box", "box-2", "box"} {
		t.Errorf("the contexts are %q", got)
	}
	text, err := os.ReadFile(path)
	must(t, err)
	for part, want := range map[string]int{"stale": 0, "foreign": 1, "fresh": 1, "- context:": 2, "current-context: box\n": 1} {
		if strings.Count(string(text), part) != want {
			t.Errorf("want %d of %q in:\n%s", want, part, text)
		}
	}
	wantPrivate(t, path)
}

func TestAFileThatWouldLoseSomethingIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config")
	newHome(t)
	t.Setenv("KUBECONFIG", path+":other")
	must(t, os.WriteFile(path, []byte("kind: Config\nunheard: of\n"), 0o600))
	if _, err := kubeconfig.Open(); err == nil || !strings.Contains(err.Error(), path) {
		t.Errorf("got %v", err)
	}
}

func TestALinkIsFollowedAndNeverReplaced(t *testing.T) {
	path, target := newHome(t), filepath.Join(t.TempDir(), "dotfile")
	must(t, os.Mkdir(filepath.Dir(path), 0o700))
	must(t, os.Symlink(target, path))
	if _, err := kubeconfig.Open(); err == nil || !strings.Contains(err.Error(), "does not exist") {
		t.Errorf("a dangling link: got %v", err)
	}
	must(t, os.WriteFile(target, nil, 0o644))
	install(t, "one", "token")
	wantPrivate(t, target)
}

func TestUnderSudoOnlyTheCallersFileIsWritten(t *testing.T) {
	if os.Getuid() != 0 {
		t.Skip("needs root")
	}
	path := newHome(t)
	t.Setenv("SUDO_UID", "1234567") // as if from LDAP
	t.Setenv("SUDO_GID", "7654321")
	if _, err := kubeconfig.Open(); err == nil || !strings.Contains(err.Error(), "KUBECONFIG=") {
		t.Errorf("without a home: got %v", err)
	}
	t.Setenv("KUBECONFIG", path)
	install(t, "one", "first")
	install(t, "one", "second")
	for _, made := range []string{path, filepath.Dir(path)} {
		var stat syscall.Stat_t
		must(t, syscall.Stat(made, &stat))
		if stat.Uid != 1234567 || stat.Gid != 7654321 {
			t.Errorf("%s belongs to %d:%d", made, stat.Uid, stat.Gid)
		}
	}
	must(t, os.Chown(path, 0, 0))
	if _, err := kubeconfig.Open(); err == nil || !strings.Contains(err.Error(), "another user") {
		t.Errorf("root's file: got %v", err)
	}
}

func TestARedirectedConfigIsKeptPrivate(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "config"))
	must(t, err)
	must(t, file.Chmod(0o644))
	must(t, kubeconfig.KeepPrivate(file))
	must(t, file.Close())
	wantPrivate(t, file.Name())
}
