package api

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
)

// replyOptions keep a file name that is not UTF-8 from failing a whole reply.
var replyOptions = json.JoinOptions(jsontext.AllowInvalidUTF8(true), json.Deterministic(true))

// errorReply is an apiv1.Error as huma sends it.
type errorReply struct {
	Cause *apiv1.Error `json:"error"`
}

func (e *errorReply) Error() string  { return e.Cause.Message }
func (e *errorReply) Unwrap() error  { return e.Cause }
func (e *errorReply) GetStatus() int { return e.Cause.Status }

// GetHeaders implements huma.HeadersError.
func (e *errorReply) GetHeaders() http.Header {
	switch e.Cause.Status {
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		return http.Header{"Retry-After": {"1"}}
	case http.StatusUnauthorized:
		return http.Header{"Www-Authenticate": {"Bearer"}}
	}
	return nil
}

// public is fault.Report for huma.
func (d *door) public(err error) *errorReply { return &errorReply{fault.Report(d.log, err)} }

// WriteError answers with err, which must come from package fault.
func WriteError(w http.ResponseWriter, err error) {
	e := &errorReply{fault.Public(err)}
	for name, values := range e.GetHeaders() {
		w.Header()[name] = values
	}
	writeJSON(w, e.GetStatus(), e)
}

func init() {
	huma.ValidateStrictCasing = true
	huma.NewError = refusal
}

// refusal is the error for a request that huma could not read. It leaves out
// the offending values, which may be env values or secrets.
func refusal(status int, message string, details ...error) huma.StatusError {
	const shown = 5
	var causes []string
	for _, err := range details[:min(len(details), shown)] {
		if detail, ok := errors.AsType[*huma.ErrorDetail](err); ok {
			causes = append(causes, explain(detail))
		} else if fault.Is(err, apiv1.ErrRateLimited) { // too many bodies wait for their turn
			return &errorReply{fault.Public(err)}
		}
	}
	if len(causes) > 0 {
		message = strings.Join(causes, "; ")
	}
	errType := apiv1.ErrInvalidRequest
	if status == http.StatusRequestEntityTooLarge {
		errType = apiv1.ErrTooLarge
	}
	return &errorReply{fault.Public(fault.New(errType, "%s", message))}
}

func explain(d *huma.ErrorDetail) string {
	field := strings.TrimPrefix(d.Location, "body.")
	switch {
	case strings.Contains(field, "rules["):
		return fmt.Sprintf(`%.200s: write a rule as "api.example.com", {"host":"api.example.com","protocol":"http"} or {"cidr":"198.51.100.0/24","ports":[443]}`, field)
	case d.Message == "unexpected property":
		return fmt.Sprintf("unknown field %.200q; the fields are in /v1/openapi.json", field)
	}
	return fmt.Sprintf("%.200s: %.300s", field, d.Message)
}

// unmarshal reads a request's JSON. Its errors quote none of it.
func unmarshal(data []byte, v any) error {
	err := json.Unmarshal(data, v, json.RejectUnknownMembers(true))
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		if errors.Is(err, jsontext.ErrDuplicateName) {
			return fmt.Errorf("the field %s is given twice", syntax.JSONPointer)
		}
		return fmt.Errorf("not valid JSON in UTF-8, at byte %d", syntax.ByteOffset)
	}
	if semantic, ok := errors.AsType[*json.SemanticError](err); ok {
		if errors.Is(err, json.ErrUnknownName) {
			return fmt.Errorf("unknown field %s", semantic.JSONPointer)
		}
		return fmt.Errorf("%s has the wrong type or form; see /v1/openapi.json", semantic.JSONPointer)
	}
	return err
}

// describeErrors documents that any operation may fail.
func (d *door) describeErrors(o huma.Operation) {
	schema := d.huma.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[apiv1.ErrorBody](), true, "")
	d.registered(o).Responses["default"] = &huma.Response{Description: "Error", Content: map[string]*huma.MediaType{apiv1.MediaJSON: {Schema: schema}}}
}
