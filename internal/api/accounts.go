package api

import (
	"net/http"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/control"
)

func (d *door) registerAccounts() {
	handleJSON(d, op("getOwnAccount", "GET /account", "Get the plan, limits and balance"), http.StatusOK,
		func(c control.Caller, _ *struct{}) (apiv1.Account, error) { return d.m.OwnAccount(c) })
	handleJSON(d, op("listUsage", "GET /usage", "List metered seconds and cost by sandbox and day"), http.StatusOK, d.listUsage)
	handleCreate(d, op("createKey", "POST /keys", "Create a key"), d.m.CreateKey)
	handleList(d, op("listKeys", "GET /keys", "List keys"), d.m.ListKeys)
	handleID(d, op("deleteKey", "DELETE /keys/{id}", "Revoke a key"), d.m.DeleteKey)

	handleCreate(d, op("createAccount", "POST /admin/accounts", "Create an account"), d.m.CreateAccount)
	handleList(d, op("listAccounts", "GET /admin/accounts", "List accounts"), d.m.ListAccounts)
	handleID(d, op("getAccount", "GET /admin/accounts/{id}", "Get an account"), d.m.GetAccount)
	handleChange(d, op("updateAccount", "PATCH /admin/accounts/{id}", "Rename an account or change its plan"), http.StatusOK, d.m.UpdateAccount)
	handleChange(d, op("addCredit", "POST /admin/accounts/{id}/credit", "Add credit"), http.StatusOK, d.m.AddCredit)

	handleChange(d, op("createAccountKey", "POST /admin/accounts/{id}/keys", "Create a key for an account"), http.StatusCreated,
		func(c control.Caller, id string, req apiv1.CreateKey) (apiv1.Key, error) {
			return actFor(d, c, id, d.m.CreateKey, req)
		})
	handleJSON(d, op("listAccountKeys", "GET /admin/accounts/{id}/keys", "List an account's keys"), http.StatusOK,
		func(c control.Caller, in *pageOf) (apiv1.List[apiv1.Key], error) {
			return actFor(d, c, in.ID, d.m.ListKeys, in.Page)
		})
	handleJSON(d, op("deleteAccountKey", "DELETE /admin/accounts/{id}/keys/{key_id}", "Revoke an account's key"), http.StatusOK, d.deleteAccountKey)
	handleJSON(d, op("updateAccountGroup", "PATCH /admin/accounts/{id}/groups/{group_id}", "Change an account's group, such as its open_cidrs"),
		http.StatusOK, d.updateAccountGroup)
}

// actFor makes the admin's call within another account.
func actFor[A, T any](d *door, c control.Caller, accountID string, call func(control.Caller, A) (T, error), arg A) (none T, _ error) {
	c, err := d.m.ActFor(c, accountID)
	if err != nil {
		return none, err
	}
	return call(c, arg)
}

func (d *door) listUsage(c control.Caller, in *struct {
	apiv1.UsageFilter
	apiv1.Page
}) (apiv1.List[apiv1.Usage], error) {
	return d.m.ListUsage(c, in.UsageFilter, in.Page)
}

func (d *door) deleteAccountKey(c control.Caller, in *struct {
	ByID
	KeyID string `path:"key_id"`
}) (apiv1.Deleted, error) {
	return actFor(d, c, in.ID, d.m.DeleteKey, in.KeyID)
}

func (d *door) updateAccountGroup(c control.Caller, in *struct {
	ByID
	GroupID string `path:"group_id"`
	Body    apiv1.GroupFields
}) (apiv1.Group, error) {
	return actFor(d, c, in.ID, func(c control.Caller, req apiv1.GroupFields) (apiv1.Group, error) {
		return d.m.UpdateGroup(c, in.GroupID, req)
	}, in.Body)
}
