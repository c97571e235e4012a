package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"berth/agent/pod"
	"berth/cmd/berth/internal/diagnose"
	"berth/cmd/berth/internal/errlist"
	"berth/cmd/berth/internal/human"
	"berth/cmd/berth/internal/printer"
	"berth/cmd/berth/internal/workload"
	"berth/specs"
)

func imageCommand() *cli.Command {
	return &cli.Command{
		Name: "image", Usage: "Import, list, pull or remove the node's images",
		Description: "docker save web:v2 | berth image import -",
		Subcommands: []*cli.Command{{
			Name: "import", Usage: "Load images from a Docker or OCI archive",
			UsageText: "berth image import FILE... [options]",
			Description: "An imported image is used as it is, whatever the pull policy.\n\n" +
				"docker save web:v2 | berth image import -",
			Flags:  []cli.Flag{socketFlag()},
			Action: action(forEachArgument("an archive, or - for standard input", importImages)),
		}, {
			Name: "ls", Aliases: []string{"list"}, Usage: "List the images on the node",
			UsageText: "berth image ls [options]", Description: "berth image ls -o name",
			Flags: []cli.Flag{outputFlag("json or name"), socketFlag()}, Action: action(listImages),
		}, {
			Name: "pull", Usage: "Fetch images from their registries",
			UsageText: "berth image pull IMAGE... [options]", Description: "berth image pull nginx:1.27",
			Flags: []cli.Flag{socketFlag()}, Action: action(forEachArgument("an image", pullImage)),
		}, {
			Name: "rm", Usage: "Remove images that no pod, workload or kept revision needs",
			UsageText: "berth image rm IMAGE... [options]", Description: "berth image rm nginx:1.26",
			Flags: []cli.Flag{dryRunFlag(), socketFlag()},
			Action: action(forEachArgument("an image", func(s *session, name string) error {
				return s.printRemoved(s.agent.RemoveImage(s.ctx, name))
			})),
		}, {
			Name: "prune", Usage: "Remove every pulled image that no pod, workload or kept revision needs",
			UsageText: "berth image prune [options]", Description: "berth image prune --all",
			Flags: []cli.Flag{boolFlag("all", "remove imported ones too"), dryRunFlag(), socketFlag()},
			Action: action(func(s *session) error {
				if s.NArg() > 0 {
					return usageError(s.Context, "prune takes no arguments; to remove one image, use 'berth image rm'")
				}
				return s.printRemoved(s.agent.PruneImages(s.ctx, s.Bool("all")))
			}),
		}},
	}
}

func forEachArgument(wanted string, do func(*session, string) error) func(*session) error {
	return func(s *session) error {
		if s.NArg() == 0 {
			return usageError(s.Context, "give %s", wanted)
		}
		var errs errlist.List
		for _, argument := range s.Args().Slice() {
			errs.Add(do(s, argument))
		}
		return errs.Err()
	}
}

// progressBar counts bytes on standard error, if that is a terminal. A total of -1 is unknown.
func progressBar(title string, total int64) *progressbar.ProgressBar {
	return progressbar.NewOptions64(total,
		progressbar.OptionSetVisibility(term.IsTerminal(int(os.Stderr.Fd()))),
		progressbar.OptionSetWriter(os.Stderr),
		progressbar.OptionSetDescription(specs.Printable(title)),
		progressbar.OptionShowBytes(true),
		progressbar.OptionShowCount(),
		progressbar.OptionThrottle(50*time.Millisecond),
		progressbar.OptionFullWidth(),
		progressbar.OptionClearOnFinish())
}

func importImages(s *session, path string) error {
	archive := s.App.Reader
	size := int64(-1)
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		if info, err := file.Stat(); err == nil && info.Size() > 0 {
			size = info.Size()
		}
		archive = file
	}
	bar := progressBar("importing", size)
	images, err := s.agent.Import(s.ctx, io.TeeReader(archive, uncapped{bar}))
	_ = bar.Finish()
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	for _, image := range images {
		s.println(image.Name + " imported")
	}
	s.warnAboutOutdatedPods(images)
	return nil
}

// uncapped keeps a bar's error, about more bytes than were announced, from failing the copy.
type uncapped struct{ bar *progressbar.ProgressBar }

func (u uncapped) Write(p []byte) (int, error) {
	_ = u.bar.Add(len(p))
	return len(p), nil
}

func pullImage(s *session, name string) error {
	bar := progressBar("pulling", 1)
	image, err := s.agent.Pull(s.ctx, name, func(done, total int64) {
		bar.ChangeMax64(total + 1) // never full: more layers may be announced
		_ = bar.Set64(done)
	})
	_ = bar.Finish()
	if err != nil {
		return fmt.Errorf("pulling %s: %w", name, err)
	}
	s.println(fmt.Sprintf("%s pulled (%s)", image.Name, image.Digest))
	s.warnAboutOutdatedPods([]pod.Image{image})
	return nil
}

func (s *session) printRemoved(images []pod.Image, err error) error {
	for _, image := range images {
		s.printDone(image.Name + " removed")
	}
	if len(images) == 0 && err == nil {
		s.notice("No unused images found")
	}
	return err
}

func listImages(s *session) error {
	images, err := s.agent.Images(s.ctx)
	if err != nil {
		return err
	}
	switch output := s.String("output"); output {
	case "json":
		encoder := json.NewEncoder(s)
		encoder.SetIndent("", "    ")
		return encoder.Encode(images)
	case "name":
		for _, image := range images {
			s.println(image.Name)
		}
	case "":
		rows := [][]string{{"NAME", "DIGEST", "SIZE", "SOURCE"}}
		for _, image := range images {
			source := "other"
			if image.Pulled {
				source = "pulled"
			}
			if image.Imported {
				source = "imported"
			}
			digest := fmt.Sprintf("%.19s", image.Digest)
			rows = append(rows, []string{image.Name, digest, human.Bytes(image.Size), source})
		}
		new(printer.Table).Print(s, rows)
	default:
		return usageError(s.Context, "unknown output format %q", output)
	}
	return nil
}

// warnAboutOutdatedPods follows an import or a pull, which has succeeded whatever happens here.
func (s *session) warnAboutOutdatedPods(images []pod.Image) {
	objects, err := workload.List(s.ctx, s.agent)
	if err != nil {
		s.warn("cannot tell which pods run an older build: " + err.Error())
		return
	}
	for _, outdated := range diagnose.FindOutdated(images, workload.Trees(objects)) {
		s.warn(specs.Ref(outdated.Object) + " " + outdated.Message())
	}
}
