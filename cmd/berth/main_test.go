package main

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/urfave/cli/v2"
	"k8s.io/client-go/util/cert"

	"berth/agent/agenttest"
	"berth/agent/pod"
	"berth/cmd/berth/internal/cmdline"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"berth": main})
}

// TestScripts runs the commands in testdata as they would be typed. A script has some more of its own:
//
//	agent [stop]              start, or stop, an agent on a fake runtime
//	eventually REGEXP ARG...  run berth until its output matches
//	exits CODE ARG...         run berth, which must exit with CODE
//	happen WHAT ARG...        make something happen on the node; see happen
//	keypair NAME [bom]        write a certificate and its key to NAME.crt and NAME.key, with a BOM if asked
func TestScripts(t *testing.T) { testscript.Run(t, scriptsIn(t, "testdata")) }

func scriptsIn(t *testing.T, folder string) testscript.Params {
	return testscript.Params{
		Dir: folder, RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			folder, err := os.MkdirTemp("", "berth") // short enough for a socket's path
			if err != nil {
				return err
			}
			node := agenttest.NewNode(folder)
			env.Values["node"] = node
			env.Defer(func() {
				if err := errors.Join(node.Stop(), os.RemoveAll(folder)); err != nil {
					t.Error(err)
				}
			})
			env.Setenv("BERTH_SOCKET", filepath.Join(folder, "socket"))
			env.Setenv("BERTH_STATE_DIR", folder)
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			return os.CopyFS(env.WorkDir, os.DirFS("testdata/manifests"))
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"agent": controlAgent, "eventually": eventually, "exits": exits, "happen": happen, "keypair": keypair,
		},
	}
}

func controlAgent(ts *testscript.TestScript, _ bool, args []string) {
	node := ts.Value("node").(*agenttest.Node)
	if len(args) > 0 {
		ts.Check(node.Stop())
		return
	}
	listener, err := net.Listen("unix", ts.Getenv("BERTH_SOCKET"))
	ts.Check(err)
	ts.Check(node.Start(listener))
}

func eventually(ts *testscript.TestScript, _ bool, args []string) {
	want := regexp.MustCompile("(?m)" + args[0])
	deadline := time.Now().Add(time.Minute)
	for ts.Exec("berth", args[1:]...) != nil || !want.MatchString(ts.ReadFile("stdout")) {
		if time.Now().After(deadline) {
			ts.Fatalf("no match for %s", want)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func exits(ts *testscript.TestScript, _ bool, args []string) {
	code, err := 0, ts.Exec("berth", args[1:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code, err = exit.ExitCode(), nil
	}
	ts.Check(err)
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("berth exited with %d", code)
	}
}

// happen makes one of these happen:
//
//	away                 containerd stops answering
//	warning REASON TEXT  the agent warns about the node
//	problem REASON TEXT  the node has a problem, or without TEXT no longer has it
//	crashes IMAGE        a pod's container of that image exits twice, which is a crash loop
//	exits IMAGE CODE     a container of that image exits
func happen(ts *testscript.TestScript, _ bool, args []string) {
	node := ts.Value("node").(*agenttest.Node)
	switch args[0] {
	case "away":
		node.Runtime.Do(func(w *agenttest.World) { w.Away = true })
	case "warning":
		node.Agent.Warn(nil, args[1], args[2])
	case "problem":
		node.Agent.SetProblem(args[1], args[2:]...)
	case "crashes", "exits":
		left, code := 2, 3
		if args[0] == "exits" {
			var err error
			left = 1
			code, err = strconv.Atoi(args[2])
			ts.Check(err)
		}
		for deadline := time.Now().Add(time.Minute); left > 0; time.Sleep(10 * time.Millisecond) {
			var id string
			node.Runtime.Do(func(w *agenttest.World) {
				for _, c := range w.Containers {
					if c.State == pod.Running && c.Config.Image == args[1] {
						id = c.ID
					}
				}
			})
			if id != "" {
				node.Runtime.Change(id, func(c *agenttest.Container) { c.Exit(int32(code)) })
				left--
			} else if time.Now().After(deadline) {
				ts.Fatalf("no container of %s runs", args[1])
			}
		}
	default:
		ts.Fatalf("%s cannot happen", args[0])
	}
}

func keypair(ts *testscript.TestScript, _ bool, args []string) {
	certificate, key, err := cert.GenerateSelfSignedCertKey(args[0], nil, nil)
	if len(args) > 1 {
		certificate, key = append([]byte("\uFEFF"), certificate...), append([]byte("\uFEFF"), key...)
	}
	ts.Check(errors.Join(err, os.WriteFile(ts.MkAbs(args[0]+".crt"), certificate, 0o600), os.WriteFile(ts.MkAbs(args[0]+".key"), key, 0o600)))
}

func TestFlagsWorkAnywhere(t *testing.T) {
	for line, want := range map[string]string{
		"get pods -o json":                    "get --output=json -- pods",
		"-n a get -ojson pods x":              "get --namespace=a --output=json -- pods x",
		"get -Awl app=web po --output=wide":   "get --all-namespaces=true --watch=true --selector=app=web --output=wide -- po",
		"rollout -n a status deploy -w=false": "rollout status --namespace=a --watch=false -- deploy",
		"apply --dry-run -f - -f=b":           "apply --dry-run=client --filename=- --filename=b --",
		"logs -f p --tail -1":                 "logs --follow=true --tail=-1 -- p",
		"label po p -- -a a-":                 "label -- po p -a a-",
		"exec -it p -- sh -c x":               "exec --stdin=true --tty=true -- p -- sh -c x",
		"image import -":                      "image import -- -",
		"get pods help":                       "get -- pods help",
		"help set image":                      "set image --help",
		"rollout":                             "rollout --help",
	} {
		got, err := cmdline.FlagsFirst(newApp(), objectFlags(), strings.Fields("berth "+line))
		if err != nil || strings.Join(got[1:], " ") != want {
			t.Errorf("%s: got %v, %v; want %s", line, got, err, want)
		}
	}
}

func TestEveryCommandHasAnExampleThatParses(t *testing.T) {
	var check func(path string, commands []*cli.Command)
	check = func(path string, commands []*cli.Command) {
		for _, command := range commands {
			name := path + " " + command.Name
			check(name, command.Subcommands)
			if command.Hidden {
				continue
			}
			examples := regexp.MustCompile(`(?m)(?:^|sudo |[|(] ?)(`+name+`\b[^|>)\n]*)`).FindAllStringSubmatch(command.Description, -1)
			if len(examples) == 0 {
				t.Errorf("the help of %q has no example", name)
			}
			for _, example := range examples {
				if _, err := cmdline.FlagsFirst(newApp(), objectFlags(), strings.Fields(example[1])); err != nil {
					t.Errorf("%s: %v", example[1], err)
				}
			}
		}
	}
	check("berth", newApp().Commands)
}

func TestTheManualHasEveryCommandAndFlag(t *testing.T) {
	var manual string
	for _, page := range []string{"commands.md", "agent.md"} {
		text, err := os.ReadFile("../../docs/" + page)
		if err != nil {
			t.Fatal(err)
		}
		manual += string(text)
	}
	var check func(path string, commands []*cli.Command)
	check = func(path string, commands []*cli.Command) {
		for _, command := range commands {
			check(path+command.Name+" ", command.Subcommands)
			if !command.Hidden && !strings.Contains(manual, path+command.Name) {
				t.Errorf("the manual lacks the command %s%s", path, command.Name)
			}
			for _, flag := range command.Flags {
				if !strings.Contains(manual, "--"+flag.Names()[0]) {
					t.Errorf("the manual lacks --%s of %s%s", flag.Names()[0], path, command.Name)
				}
			}
		}
	}
	check("", newApp().Commands)
}
