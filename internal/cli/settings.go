package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/amberbox/amberbox/apiv1"
)

// settingFlags are what both a create and an update can give.
type settingFlags struct {
	name       string
	labels     []string
	secrets    []string
	env        envFlags
	policy     policyFlags
	timers     apiv1.Restrictions
	onTimeout  string
	autoResume bool
}

// register adds the flags. The runtime limit's is named by timeoutFlag.
func (f *settingFlags) register(cmd *cobra.Command, timeoutFlag string) {
	flags := cmd.Flags()
	flags.StringVar(&f.name, "name", "", "the sandbox's `name`")
	flags.StringArrayVarP(&f.labels, "label", "l", nil, "set metadata `KEY=VALUE` (repeatable)")
	f.env.register(cmd)
	flags.StringSliceVar(&f.secrets, "secret", nil, "let the gateway add the group's secret of this `name` to requests (repeatable)")
	f.policy.register(cmd, "")
	flags.Var(seconds(&f.timers.TimeoutSeconds), timeoutFlag, "limit the sandbox's continuous runtime; 0 for no limit (24h unless inherited)")
	completedFlag(cmd, &f.onTimeout, "on-timeout", "the `action` at that limit: terminate, suspend or shutdown", oneOf(apiv1.OnTimeoutTerminate, apiv1.OnTimeoutSuspend, apiv1.OnTimeoutShutdown))
	flags.Var(seconds(&f.timers.IdleTimeoutSeconds), "idle-timeout", "suspend after this long without activity; 0 for never (15m unless inherited)")
	flags.Var(seconds(&f.timers.RetentionSeconds), "retention", "delete after this long suspended; 0 for never (30d unless inherited)")
	flags.BoolVar(&f.autoResume, "auto-resume", true, "let activity resume it")
}

// read returns the settings that were given, and leaves the others unset.
func (f *settingFlags) read(s *session) (o apiv1.Overrides, err error) {
	o = apiv1.Overrides{Name: f.name, Secrets: f.secrets, Restrictions: f.timers, Metadata: map[string]string{}}
	o.OnTimeout, o.AutoResume = given(s.flags, "on-timeout", f.onTimeout), given(s.flags, "auto-resume", f.autoResume)
	for _, label := range f.labels {
		key, value, _ := strings.Cut(label, "=")
		if key == "" {
			return o, fmt.Errorf("--label %s has no key; write KEY=VALUE", label)
		}
		o.Metadata[key] = value
	}
	if o.Env, err = f.env.read(s); err != nil {
		return o, err
	}
	o.NetworkPolicy, err = f.policy.read(s)
	return o, err
}

// createFlags describe a new sandbox.
type createFlags struct {
	settings                settingFlags
	source                  apiv1.CreateSandbox
	startCommand            string
	inheritEnv, noProcesses bool
}

func (f *createFlags) register(cmd *cobra.Command, timeoutFlag string) {
	completedFlag(cmd, &f.source.Image, "image", "start from a stored `image` or a registry reference (default base)", completeImage)
	completedFlag(cmd, &f.source.SnapshotID, "from", "restore a `snapshot`, with its network policy and timers", completeSnapshot)
	cmd.Flags().BoolVar(&f.inheritEnv, "inherit-env", false, "with --from, add the source's env")
	cmd.Flags().BoolVar(&f.noProcesses, "no-processes", false, "with --from, restore only the disk")
	completedFlag(cmd, &f.source.Size, "size", "the `size`: small (the default), medium, large, or one of the operator's", oneOf("small", "medium", "large"))
	completedFlag(cmd, &f.source.GroupID, "group", "put it in this `group`", completeGroup)
	f.settings.register(cmd, timeoutFlag)
	cmd.Flags().StringVar(&f.startCommand, "start-command", "", "run a shell `command` in the background at each boot from disk")
}

func (f *createFlags) read(s *session) (req apiv1.CreateSandbox, err error) {
	req = f.source
	switch {
	case req.Image != "" && req.SnapshotID != "":
		return req, errors.New("give --image or --from, not both")
	case req.SnapshotID == "" && (f.inheritEnv || f.noProcesses):
		return req, errors.New("--inherit-env and --no-processes need --from")
	}
	req.Overrides, err = f.settings.read(s)
	req.StartCommand = given(s.flags, "start-command", f.startCommand)
	req.InheritEnv, req.Processes = given(s.flags, "inherit-env", f.inheritEnv), given(s.flags, "no-processes", !f.noProcesses)
	return req, err
}
