// Package apiclient is a client of Wardwire's HTTP API, for the admin commands and tests.
package apiclient

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"net/http"
	"net/url"
	"strings"
)

const (
	apiPrefix = "/api/v1"
	// maxErrorBodyBytes limits how much of an error response is read.
	maxErrorBodyBytes = 1 << 20
)

// A Client calls one server's API with one bearer token.
type Client struct {
	BaseURL     string // scheme and host, without a path
	BearerToken string
	HTTP        *http.Client
}

// A ProblemError is an unsuccessful response, decoded from its RFC 9457 problem document.
type ProblemError struct {
	Status int    `json:"status"`
	Detail string `json:"detail"`
	Errors []struct {
		Location string `json:"location"`
		Message  string `json:"message"`
	} `json:"errors"`
}

func (p *ProblemError) Error() string {
	var text strings.Builder
	text.WriteString(p.Detail)
	for _, e := range p.Errors {
		fmt.Fprintf(&text, "; %s: %s", e.Location, e.Message)
	}
	return text.String()
}

// FormatPath is fmt.Sprintf for a URL path or query. It percent-encodes each argument.
func FormatPath(format string, args ...string) string {
	escaped := make([]any, len(args))
	for i, arg := range args {
		escaped[i] = strings.ReplaceAll(url.QueryEscape(arg), "+", "%20")
	}
	return fmt.Sprintf(format, escaped...)
}

// Do sends a request for path, under /api/v1, with requestBody encoded as JSON, and decodes the
// JSON response into responseBody. Either body may be nil. A 204 response leaves responseBody
// unchanged.
func (c *Client) Do(ctx context.Context, method, path string, requestBody, responseBody any) error {
	_, err := c.doWithHeader(ctx, method, path, nil, requestBody, responseBody)
	return err
}

// doWithHeader sends a JSON request as Do does, adding the fields in header, and returns the
// response's headers.
func (c *Client) doWithHeader(ctx context.Context, method, path string, header http.Header, requestBody, responseBody any) (http.Header, error) {
	var body io.Reader
	if requestBody != nil {
		encoded, err := json.Marshal(requestBody)
		if err != nil {
			return nil, err
		}
		body = bytes.NewReader(encoded)
	}
	response, err := c.sendRequest(ctx, method, apiPrefix+path, header, "application/json", body)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if responseBody == nil || response.StatusCode == http.StatusNoContent {
		_, err = io.Copy(io.Discard, response.Body) // so that the connection can be reused
		return response.Header, err
	}
	if err := json.NewDecoder(response.Body).Decode(responseBody); err != nil {
		return nil, fmt.Errorf("%s does not answer as Wardwire does; is --url right? %w", c.BaseURL, err)
	}
	return response.Header, nil
}

// OpenStream requests path, under /api/v1, and returns the response body, which the caller must
// close. An unsuccessful response is returned as a *ProblemError.
func (c *Client) OpenStream(ctx context.Context, method, path, contentType string, body io.Reader) (io.ReadCloser, error) {
	response, err := c.sendRequest(ctx, method, apiPrefix+path, nil, contentType, body)
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}

// HasServerStarted reports whether the server has finished starting, whether or not it is ready.
func (c *Client) HasServerStarted(ctx context.Context) bool {
	response, err := c.sendRequest(ctx, http.MethodHead, "/", nil, "", nil)
	if err != nil {
		return GetStatusCode(err) != 0 && GetStatusCode(err) != http.StatusServiceUnavailable
	}
	return response.Body.Close() == nil
}

// CheckReady requests /readyz, and returns nil if the server is ready, or else the reason.
func (c *Client) CheckReady(ctx context.Context) error {
	response, err := c.sendRequest(ctx, http.MethodGet, "/readyz", nil, "", nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if content, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBodyBytes)); string(content) != "ok\n" {
		return fmt.Errorf("%s does not answer as Wardwire does; is --url right?", c.BaseURL)
	}
	return nil
}

func (c *Client) sendRequest(ctx context.Context, method, path string, header http.Header, contentType string, body io.Reader) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.BaseURL+path, body)
	if err != nil {
		return nil, err
	}
	maps.Copy(request.Header, header)
	if c.BearerToken != "" {
		request.Header.Set("Authorization", "Bearer "+c.BearerToken)
	}
	if body != nil {
		request.Header.Set("Content-Type", contentType)
	}
	response, err := c.HTTP.Do(request)
	if _, unknown := errors.AsType[x509.UnknownAuthorityError](err); unknown {
		return nil, fmt.Errorf("point --data at a directory whose ca.crt holds the CA of the server's certificate: %w", err)
	}
	if err != nil {
		return nil, fmt.Errorf("is `wardwire serve` running, and is --url right? %w", err)
	}
	if response.StatusCode < http.StatusMultipleChoices {
		return response, nil
	}
	defer response.Body.Close()
	return nil, c.decodeProblem(response)
}

func (c *Client) decodeProblem(response *http.Response) *ProblemError {
	content, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBodyBytes)) // the status is still useful if this fails
	var p ProblemError
	if json.Unmarshal(content, &p) != nil || p.Detail == "" {
		p.Detail = c.BaseURL + " answered " + response.Status
		if strings.HasPrefix(response.Header.Get("Content-Type"), "text/plain") && response.StatusCode != http.StatusNotFound {
			p.Detail += ": " + strings.TrimSpace(string(content))
		} else {
			p.Detail += "; is --url right, with http or https, and the port of a server that plays api?"
		}
	}
	p.Status = response.StatusCode
	return &p
}

// ListAllItems returns the items of every page of the list at path.
func ListAllItems[T any](ctx context.Context, c *Client, path string) ([]T, error) {
	items, _, err := ListFirstItems[T](ctx, c, path, math.MaxInt)
	return items, err
}

// ListFirstItems returns the first maxCount items of the list at path, and whether there are more.
func ListFirstItems[T any](ctx context.Context, c *Client, path string, maxCount int) (items []T, hasMore bool, err error) {
	separator := "?"
	if strings.Contains(path, "?") {
		separator = "&"
	}
	items = []T{}
	for query := ""; ; {
		var page struct {
			Items []T    `json:"items"`
			Next  string `json:"next"`
		}
		if err := c.Do(ctx, http.MethodGet, path+query, nil, &page); err != nil {
			return nil, false, err
		}
		items = append(items, page.Items...)
		if page.Next == "" || len(items) >= maxCount {
			return items[:min(maxCount, len(items))], page.Next != "" || len(items) > maxCount, nil
		}
		query = separator + FormatPath("cursor=%s", page.Next)
	}
}

// GetStatusCode returns the HTTP status in err, or 0 if err is not a *ProblemError.
func GetStatusCode(err error) int {
	if problem, ok := errors.AsType[*ProblemError](err); ok {
		return problem.Status
	}
	return 0
}

// maxUpdateAttempts limits how many times UpdateResource tries when the server responds with 412
// Precondition Failed.
const maxUpdateAttempts = 5

// UpdateResource reads the resource at path, applies modify, and saves the result with If-Match. If
// the resource changed meanwhile, it retries from the read, so it never undoes a concurrent change.
// The PUT's response is decoded into out, which may be nil.
func UpdateResource[T any](ctx context.Context, c *Client, path string, modify func(*T) error, out any) error {
	return readModifyWriteResource(ctx, c, path, false, modify, out)
}

// UpsertResource modifies the resource at path as UpdateResource does. If the resource does not
// exist, it applies modify to the zero value of T and creates the resource.
func UpsertResource[T any](ctx context.Context, c *Client, path string, modify func(*T) error, out any) error {
	return readModifyWriteResource(ctx, c, path, true, modify, out)
}

func readModifyWriteResource[T any](ctx context.Context, c *Client, path string, canCreate bool, modify func(*T) error, out any) error {
	for attempt := 1; ; attempt++ {
		var resource T
		precondition := http.Header{}
		header, err := c.doWithHeader(ctx, http.MethodGet, path, nil, nil, &resource)
		switch {
		case canCreate && GetStatusCode(err) == http.StatusNotFound:
			precondition.Set("If-None-Match", "*")
		case err != nil:
			return err
		default:
			precondition["If-Match"] = header.Values("ETag")
		}
		if err := modify(&resource); err != nil {
			return err
		}
		_, err = c.doWithHeader(ctx, http.MethodPut, path, precondition, resource, out)
		if GetStatusCode(err) != http.StatusPreconditionFailed || attempt == maxUpdateAttempts {
			return err
		}
	}
}
