package console

import (
	"cmp"
	"time"

	"github.com/amberbox/amberbox/apiv1"
)

// usageDays is how many days the usage chart spans.
const usageDays = 30

func showKeys(v *visit) error {
	keys, err := v.Manager.ListKeys(v.caller, v.page(pageSize))
	groups, groupsErr := v.Manager.ListGroups(v.caller, apiv1.Page{Limit: 1000})
	names := map[string]string{}
	for _, g := range groups.Data {
		names[g.ID] = g.Name
	}
	groupOf := func(k apiv1.Key) string { return cmp.Or(names[*k.GroupID], *k.GroupID) }
	return v.show("keys", data{"List": keys, "Groups": groups.Data, "GroupOf": groupOf}, cmp.Or(err, groupsErr))
}

// createKey gives the key to the page's script, so that no reload or history shows it again.
func createKey(v *visit) error {
	key, err := v.api.Keys().Create(v.ctx, apiv1.CreateKey{Name: v.form("name"), GroupID: v.form("group"), ReadOnly: v.form("read_only") != ""})
	if err == nil {
		reply(v.w, data{"secret": key.Key})
	}
	return err
}

func deleteKey(v *visit) error { return v.then("", v.api.Keys().Delete(v.ctx, v.id)) }

// A bar is one day of the usage chart. Its height is in percent.
type bar struct {
	Day     string
	Seconds int64
	Height  float64
}

func showUsage(v *visit) error {
	first := time.Now().UTC().AddDate(0, 0, 1-usageDays)
	account, accountErr := v.Manager.OwnAccount(v.caller)
	list, listErr := v.Manager.ListUsage(v.caller, apiv1.UsageFilter{}, v.page(pageSize))
	days, err := v.Manager.DailyUsage(v.caller, first.Format(time.DateOnly))
	var total, cost, peak int64
	seconds := map[string]int64{}
	for _, d := range days {
		seconds[d.Day], total, cost, peak = d.Seconds, total+d.Seconds, cost+d.CostMicros, max(peak, d.Seconds)
	}
	bars := make([]bar, usageDays)
	for i := range bars {
		day := first.AddDate(0, 0, i).Format(time.DateOnly)
		bars[i] = bar{Day: day, Seconds: seconds[day], Height: 100 * float64(seconds[day]) / float64(max(peak, 1))}
	}
	return v.show("usage", data{"Own": account, "List": list, "Bars": bars, "Total": total, "Cost": cost, "Peak": peak}, cmp.Or(accountErr, listErr, err))
}
