package main

import (
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"berth/cmd/berth/internal/target"
	"berth/specs"
)

func createJobCommand() *cli.Command {
	return &cli.Command{
		Name: "job", Usage: "Create a Job from a CronJob or an image",
		UsageText: "berth create job NAME --from=cronjob/NAME | --image=REFERENCE [options] [-- COMMAND...]",
		Description: `berth create job now --from=cronjob/backup
berth create job migrate --image=app:v2 -- app migrate`,
		Flags: objectFlags(
			stringFlag("from", "take the Job's template from the CronJob `TYPE/NAME`"),
			stringFlag("image", "run one container of `IMAGE`"),
			dryRunFlag(), objectOutputFlag(),
		),
		Action: action(createJob),
	}
}

func createJob(s *session) error {
	name, command := s.Args().First(), s.Args().Tail()
	from, image := s.String("from"), s.String("image")
	switch {
	case name == "":
		return usageError(s.Context, "a NAME is required")
	case (from == "") == (image == ""):
		return usageError(s.Context, "give either --image or --from")
	case from != "" && len(command) > 0:
		return usageError(s.Context, "--from does not go with a command")
	case from != "":
		cron, err := s.cronJob(from)
		if err != nil {
			return err
		}
		return s.create(specs.JobFromCronJob(cron, name))
	}
	job := specs.Jobs.New().(*batchv1.Job)
	job.Name = name
	job.Spec.Template.Spec = corev1.PodSpec{
		RestartPolicy: corev1.RestartPolicyNever,
		Containers:    []corev1.Container{{Name: name, Image: image, Command: command}},
	}
	return s.create(job)
}

func (s *session) cronJob(ref string) (*batchv1.CronJob, error) {
	word, name, _ := strings.Cut(ref, "/")
	if kind, _ := target.KindNamed(word); kind != specs.CronJobs || name == "" {
		return nil, fmt.Errorf("--from must name a CronJob, as in cronjob/backup, not %q", ref)
	}
	obj, err := s.agent.Get(s.ctx, specs.CronJobs.Key(s.namespace(), name))
	if err != nil {
		return nil, err
	}
	return obj.(*batchv1.CronJob), nil
}
