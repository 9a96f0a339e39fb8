package api

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/validation"

	"github.com/wardwire/wardwire/internal/platform/apperr"
)

// humaErrorCodeTable assigns an error code to each of huma's message formats, since huma has no
// codes. param names the value that the format's one verb prints.
var humaErrorCodeTable = []struct{ code, format, param string }{
	{"validation_failed", "validation failed", ""},
	{"body_required", "request body is required", ""},
	{"body_timeout", "request body read timeout", ""},
	{"upload_too_large", "request body is too large limit=%d bytes", "max_bytes"},
	{"unknown_parameter", "unknown query parameter", ""},
	{"parameter_required", "required %s parameter is missing", "in"},
	{"unknown_field", validation.MsgUnexpectedProperty, ""},
	{"field_required", validation.MsgExpectedRequiredProperty, "field"},
	{"not_one_of", validation.MsgExpectedOneOf, "values"},
	{"number_too_small", validation.MsgExpectedMinimumNumber, "min"},
	{"number_too_large", validation.MsgExpectedMaximumNumber, "max"},
	{"string_too_short", validation.MsgExpectedMinLength, "min"},
	{"string_too_long", validation.MsgExpectedMaxLength, "max"},
	{"too_few_items", validation.MsgExpectedMinItems, "min"},
	{"too_many_items", validation.MsgExpectedMaxItems, "max"},
	{"not_date_time", validation.MsgExpectedRFC3339DateTime, ""},
	{"not_boolean", validation.MsgExpectedBoolean, ""},
	{"not_integer", validation.MsgExpectedInteger, ""},
	{"not_integer", "invalid integer", ""}, // huma's messages for a query parameter differ
	{"not_boolean", "invalid boolean", ""},
	{"not_number", "invalid float", ""},
	{"not_number", validation.MsgExpectedNumber, ""},
	{"not_string", validation.MsgExpectedString, ""},
	{"not_array", validation.MsgExpectedArray, ""},
	{"not_object", validation.MsgExpectedObject, ""},
}

// convertHumaError is a huma.Transformer that turns an error of huma's own into a truncated
// problemDocument. It drops each field error's value, which is part or all of the request and may be
// a password.
func convertHumaError(_ huma.Context, _ string, response any) (any, error) {
	model, isError := response.(*huma.ErrorModel)
	if !isError {
		return response, nil
	}
	problem := &problemDocument{ErrorModel: huma.ErrorModel{Status: model.Status, Title: model.Title, Detail: sanitizeErrorText(model.Detail, maxProblemDetailBytes)}}
	problem.ErrorCode = classifyHumaMessage(problem.Detail)
	if len(model.Errors) > maxFieldErrorCount {
		problem.Detail += fmt.Sprintf("; the first %d of %d errors are listed", maxFieldErrorCount, len(model.Errors))
		problem.Params["error_count"] = len(model.Errors)
	}
	for _, detail := range model.Errors[:min(len(model.Errors), maxFieldErrorCount)] {
		if detail == nil {
			continue
		}
		field := fieldError{ErrorDetail: huma.ErrorDetail{Location: sanitizeErrorText(detail.Location, maxFieldErrorLocationBytes), Message: sanitizeErrorText(detail.Message, maxFieldErrorMessageBytes)}}
		field.ErrorCode = classifyHumaMessage(field.Message)
		if cause, ok := detail.Value.(*apperr.Error); ok {
			field.ErrorCode = ErrorCode{cause.Code, cause.Params}
		}
		problem.Errors = append(problem.Errors, field)
	}
	return problem, nil
}

// classifyHumaMessage returns the code and parameter of the row of humaErrorCodeTable that message
// matches, or else invalid_request.
func classifyHumaMessage(message string) ErrorCode {
	for _, row := range humaErrorCodeTable {
		prefix, rest, hasVerb := strings.Cut(row.format, "%")
		if !hasVerb {
			if message == row.format {
				return ErrorCode{row.code, apperr.Params{}}
			}
			continue
		}
		value, hasPrefix := strings.CutPrefix(message, prefix)
		value, hasSuffix := strings.CutSuffix(value, rest[1:])
		if !hasPrefix || !hasSuffix {
			continue
		}
		if row.format == validation.MsgExpectedOneOf {
			return ErrorCode{row.code, apperr.Params{row.param: strings.Split(value, ", ")}}
		}
		if number, err := strconv.ParseFloat(value, 64); err == nil && rest[0] != 's' {
			return ErrorCode{row.code, apperr.Params{row.param: number}}
		}
		return ErrorCode{row.code, apperr.Params{row.param: value}}
	}
	return ErrorCode{"invalid_request", apperr.Params{"reason": message}}
}
