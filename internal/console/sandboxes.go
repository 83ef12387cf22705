package console

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/ids"
)

// recentEvents is how many events the overview shows at a time.
const recentEvents = 12

func sandboxPage(id string) string { return home + "sandboxes/" + url.PathEscape(id) }

func showSandboxes(v *visit) error {
	filter := apiv1.SandboxFilter{Status: strings.Fields(v.query("status"))}
	switch search := strings.TrimSpace(v.query("q")); {
	case ids.Has("sbx", search):
		http.Redirect(v.w, v.r, sandboxPage(search), http.StatusSeeOther)
		return nil
	case strings.Contains(search, "="):
		filter.Metadata = []string{search}
	default:
		filter.Name = search
	}
	list, err := v.Manager.ListSandboxes(v.caller, filter, v.page(pageSize))
	running := map[string]*charts{}
	for _, sb := range list.Data {
		if sb.Status == apiv1.Running {
			running[sb.ID] = v.chartsOf(sb.ID)
		}
	}
	return v.show("sandboxes", data{"List": list, "Charts": running}, err)
}

// showTab shows one of a sandbox's pages, to whose data fill adds.
func (v *visit) showTab(page string, fill func(apiv1.Sandbox, data) error) error {
	sb, err := v.Manager.GetSandbox(v.caller, v.id)
	if err != nil {
		return err
	}
	live := sb.Status != apiv1.Deleting && sb.Status != apiv1.Gone && sb.Status != apiv1.Failed
	with := data{"Sandbox": sb, "Base": sandboxPage(sb.ID), "Live": live, "MayChange": live && !v.caller.Key().ReadOnly}
	return v.show(page, with, fill(sb, with))
}

// showStatus keeps the heading fresh on the pages that are too costly to poll.
func showStatus(v *visit) error {
	return v.showTab("status", func(apiv1.Sandbox, data) error { return nil })
}

func showOverview(v *visit) error {
	return v.showTab("overview", func(sb apiv1.Sandbox, with data) error {
		events, err := v.Manager.ListEvents(v.caller, sb.ID, apiv1.EventFilter{}, v.page(recentEvents))
		ports, portsErr := v.Manager.ListPorts(v.caller, sb.ID, apiv1.Page{Limit: 1000}, func(label string) string { return v.Previews.URL(v.r, label) })
		with["Events"], with["Ports"], with["Charts"] = events, ports.Data, v.chartsOf(sb.ID)
		return cmp.Or(err, portsErr)
	})
}

func suspendSandbox(v *visit) error {
	_, err := v.api.Suspend(v.ctx, v.id)
	return v.then("", err)
}

func resumeSandbox(v *visit) error {
	_, err := v.api.Resume(v.ctx, v.id)
	return v.then("", err)
}

func forkSandbox(v *visit) error {
	copies, err := v.api.Fork(v.ctx, v.id, apiv1.Fork{})
	if err != nil {
		return err
	}
	return v.then(sandboxPage(copies[0].ID), nil)
}

func deleteSandbox(v *visit) error {
	_, err := v.api.DeleteSandbox(v.ctx, v.id)
	return v.then(home, err)
}
