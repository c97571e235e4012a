// Package kubeconfig puts a node's config where kubectl, Helm and k9s look for one.
package kubeconfig

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	config "k8s.io/client-go/tools/clientcmd/api/v1"
	"sigs.k8s.io/yaml"
)

// File is a user's kubeconfig, which need not exist yet.
type File struct {
	Path     string
	config   config.Config
	uid, gid int // the owner once it is written
}

// Open reads the first file in $KUBECONFIG, or else ~/.kube/config. Under sudo, the user is the one who ran sudo.
func Open() (*File, error) {
	f := &File{uid: os.Getuid(), gid: os.Getgid()}
	home := os.Getenv("HOME")
	if id := os.Getenv("SUDO_UID"); id != "" && f.uid == 0 {
		f.uid, _ = strconv.Atoi(id) // sudo sets both to numbers
		f.gid, _ = strconv.Atoi(os.Getenv("SUDO_GID"))
		home = ""
		if caller, err := user.LookupId(id); err == nil { // a directory's users are not in /etc/passwd
			home = caller.HomeDir
		}
	}
	listed := slices.DeleteFunc(filepath.SplitList(os.Getenv("KUBECONFIG")), func(p string) bool { return p == "" })
	switch {
	case len(listed) > 0:
		f.Path = listed[0]
	case home == "":
		return nil, errors.New("the user's home folder is not known; " +
			"name the file, as in 'sudo KUBECONFIG=$HOME/.kube/config berth kubeconfig --install'")
	default:
		f.Path = filepath.Join(home, ".kube", "config")
	}
	return f, f.read(home)
}

func (f *File) read(home string) error {
	target, err := filepath.EvalSymlinks(f.Path)
	if errors.Is(err, fs.ErrNotExist) {
		if missing, err := os.Readlink(f.Path); err == nil {
			return fmt.Errorf("%s is a link to %s, which does not exist", f.Path, missing)
		}
		return nil
	}
	if err != nil {
		return err
	}
	f.Path = target
	info, err := os.Stat(f.Path)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", f.Path)
	}
	// An earlier sudo may have left a file of root's in the user's home. Any other owner would lose their file.
	if owner := int(info.Sys().(*syscall.Stat_t).Uid); owner != f.uid && !isWithin(home, f.Path) {
		return fmt.Errorf("%s is left as it is, because it belongs to another user; name another file in KUBECONFIG",
			f.Path)
	}
	text, err := os.ReadFile(f.Path)
	if err != nil {
		return err
	}
	if err := yaml.UnmarshalStrict(text, &f.config); err != nil { // strict, since what is not read would be lost
		return fmt.Errorf("%s is left as it is, because it cannot be read as a kubeconfig: %w", f.Path, err)
	}
	return nil
}

// isWithin reports whether a path without links is below a folder.
func isWithin(folder, path string) bool {
	resolved, err := filepath.EvalSymlinks(folder)
	return err == nil && strings.HasPrefix(path, resolved+"/")
}

// Install adds a config with one context, and makes that the current one. It returns the context's name, which has
// a number added if the file gives that name to something else. Only the user may read the file afterwards.
func (f *File) Install(node config.Config) (context string, err error) {
	cluster, account := node.Clusters[0], node.AuthInfos[0]
	name := f.nameFor(cluster)
	cluster.Name = name
	account.Name = name
	c := &f.config
	c.APIVersion, c.Kind, c.CurrentContext = node.APIVersion, node.Kind, name
	c.Clusters = slices.DeleteFunc(c.Clusters, func(old config.NamedCluster) bool { return old.Name == name })
	c.Clusters = append(c.Clusters, cluster)
	c.AuthInfos = slices.DeleteFunc(c.AuthInfos, func(old config.NamedAuthInfo) bool { return old.Name == name })
	c.AuthInfos = append(c.AuthInfos, account)
	if !slices.ContainsFunc(c.Contexts, func(old config.NamedContext) bool { return old.Name == name }) {
		both := config.Context{Cluster: name, AuthInfo: name}
		c.Contexts = append(c.Contexts, config.NamedContext{Name: name, Context: both})
	}
	return name, f.write()
}

// nameFor returns a name that is free, or that an earlier Install gave to the same node.
func (f *File) nameFor(cluster config.NamedCluster) string {
	for n := 1; ; n++ {
		name := cluster.Name
		if n > 1 {
			name += "-" + strconv.Itoa(n)
		}
		if f.mayUse(name, cluster.Cluster.CertificateAuthorityData) {
			return name
		}
	}
}

func (f *File) mayUse(name string, authority []byte) bool {
	c := f.config
	i := slices.IndexFunc(c.Clusters, func(old config.NamedCluster) bool { return old.Name == name })
	j := slices.IndexFunc(c.Contexts, func(old config.NamedContext) bool { return old.Name == name })
	if i < 0 || j < 0 {
		hasUser := slices.ContainsFunc(c.AuthInfos, func(old config.NamedAuthInfo) bool { return old.Name == name })
		return i < 0 && j < 0 && !hasUser
	}
	context := c.Contexts[j].Context
	return context.Cluster == name && context.AuthInfo == name &&
		slices.Equal(c.Clusters[i].Cluster.CertificateAuthorityData, authority)
}

// write replaces the file whole, so that a failure loses none of the user's other contexts.
func (f *File) write() error {
	text, err := yaml.Marshal(f.config)
	if err != nil {
		return err
	}
	folder := filepath.Dir(f.Path)
	err = os.Mkdir(folder, 0o700)
	if err == nil {
		err = os.Lchown(folder, f.uid, f.gid)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	next, err := os.CreateTemp(folder, ".berth-*") // with the mode 0600
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(next.Name()) }()
	_, err = next.Write(text)
	if err := errors.Join(err, next.Chown(f.uid, f.gid), next.Sync(), next.Close()); err != nil {
		return err
	}
	return os.Rename(next.Name(), f.Path)
}

// KeepPrivate closes a file to other users, since a shell's redirection makes one that all may read.
// It leaves a terminal or a pipe as it is.
func KeepPrivate(file *os.File) error {
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	return file.Chmod(info.Mode().Perm() & 0o700)
}
