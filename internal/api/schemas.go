package api

import (
	"reflect"

	"github.com/danielgtaylor/huma/v2"

	"github.com/amberbox/amberbox/apiv1"
)

func init() {
	huma.DefaultArrayNullable = false // A nil slice is written as [].
}

// describeCustomTypes says what huma cannot tell from the routes' Go types.
func describeCustomTypes(doc *huma.OpenAPI) {
	doc.OnAddOperation = append(doc.OnAddOperation, describeEvents)
	r := doc.Components.Schemas
	r.RegisterTypeAlias(reflect.TypeFor[apiv1.Expiry](), reflect.TypeFor[expirySchema]())
	r.RegisterTypeAlias(reflect.TypeFor[apiv1.Rule](), reflect.TypeFor[ruleSchema]())
	r.RegisterTypeAlias(reflect.TypeFor[apiv1.PolicyField](), reflect.TypeFor[nullablePolicySchema]())
	r.RegisterTypeAlias(reflect.TypeFor[errorReply](), reflect.TypeFor[apiv1.ErrorBody]())

	group := r.Schema(reflect.TypeFor[apiv1.Group](), false, "")
	for _, name := range []string{"network_ceiling", "default_network_policy"} {
		group.Properties[name] = nullablePolicySchema{}.Schema(r)
	}
}

// describeEvents gives an operation's stream the schemas of its events' data.
func describeEvents(doc *huma.OpenAPI, o *huma.Operation) {
	var events []reflect.Type
	switch o.OperationID {
	case "exec", "getExecution":
		events = []reflect.Type{reflect.TypeFor[apiv1.Output](), reflect.TypeFor[apiv1.Execution]()}
	case "pullImage":
		events = []reflect.Type{reflect.TypeFor[apiv1.Progress](), reflect.TypeFor[apiv1.Image]()}
	default:
		return
	}
	data := &huma.Schema{}
	for _, event := range append(events, reflect.TypeFor[apiv1.ErrorBody]()) {
		data.OneOf = append(data.OneOf, doc.Components.Schemas.Schema(event, true, ""))
	}
	o.Responses["200"].Content[apiv1.MediaEventStream].Schema = data
}

type nullablePolicySchema struct{}

// Schema returns a copy, since a reference cannot be nullable and a failed anyOf does not say what is wrong.
func (nullablePolicySchema) Schema(r huma.Registry) *huma.Schema {
	policy := *r.Schema(reflect.TypeFor[apiv1.NetworkPolicy](), false, "")
	policy.Title, policy.Nullable = "NetworkPolicy", true
	return &policy
}

type expirySchema struct{}

func (expirySchema) Schema(huma.Registry) *huma.Schema {
	return &huma.Schema{Type: huma.TypeString, Format: "date-time", Nullable: true}
}

type ruleSchema struct{}

func (ruleSchema) Schema(r huma.Registry) *huma.Schema {
	type rule apiv1.Rule
	return &huma.Schema{OneOf: []*huma.Schema{{Type: huma.TypeString}, r.Schema(reflect.TypeFor[rule](), true, "")}}
}
