package api

import (
	"net/http"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/control"
)

func (d *door) registerGroups() {
	handleCreate(d, op("createGroup", "POST /groups", "Create a group"), d.m.CreateGroup)
	handleList(d, op("listGroups", "GET /groups", "List groups"), d.m.ListGroups)
	handleID(d, op("getGroup", "GET /groups/{id}", "Get a group by id or name"), d.m.GetGroup)
	handleChange(d, op("updateGroup", "PATCH /groups/{id}", "Change a group, and its running sandboxes' ceiling"), http.StatusOK, d.m.UpdateGroup)
	handleID(d, op("deleteGroup", "DELETE /groups/{id}", "Delete an empty group"), d.m.DeleteGroup)

	handleChange(d, op("putSecret", "POST /groups/{id}/secrets", "Create or replace a secret"), http.StatusCreated, d.m.PutSecret)
	handleJSON(d, op("listSecrets", "GET /groups/{id}/secrets", "List secrets, without their values"), http.StatusOK,
		func(c control.Caller, in *pageOf) (apiv1.List[apiv1.Secret], error) {
			return d.m.ListSecrets(c, in.ID, in.Page)
		})
	handleJSON(d, op("deleteSecret", "DELETE /groups/{id}/secrets/{name}", "Delete a secret"), http.StatusOK, d.deleteSecret)
}

// pageOf selects a page of what one resource holds.
type pageOf struct {
	ByID
	apiv1.Page
}

func (d *door) deleteSecret(c control.Caller, in *struct {
	ByID
	Name string `path:"name"`
}) (apiv1.Deleted, error) {
	return d.m.DeleteSecret(c, in.ID, in.Name)
}
