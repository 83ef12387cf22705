package api

import (
	"reflect"

	"github.com/danielgtaylor/huma/v2"

	"github.com/amberbox/amberbox/apiv1"
)

// describeCustomTypes gives schemas to the types that read their own JSON.
func describeCustomTypes(r huma.Registry) {
	r.RegisterTypeAlias(reflect.TypeFor[apiv1.Expiry](), reflect.TypeFor[expirySchema]())
	r.RegisterTypeAlias(reflect.TypeFor[apiv1.Rule](), reflect.TypeFor[ruleSchema]())
	r.RegisterTypeAlias(reflect.TypeFor[apiv1.PolicyField](), reflect.TypeFor[apiv1.NetworkPolicy]())
	r.RegisterTypeAlias(reflect.TypeFor[errorReply](), reflect.TypeFor[apiv1.ErrorBody]())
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
