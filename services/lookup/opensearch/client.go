// Package opensearch stores patients' search terms in OpenSearch, and finds fuzzy matches for a
// query. It uses only features that Elasticsearch also has.
package opensearch

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/wardwire/wardwire/internal/platform/apperr"
)

const (
	httpRequestTimeout = 30 * time.Second
	maxResponseBytes   = 64 << 20
)

var errInvalidURL = errors.New("the search URL must look like https://user:password@host:9200, with any of :/?#@% in the password percent-encoded")

// A Client calls one cluster. Its errors hold no credentials and no patient data.
type Client struct {
	baseURL     *url.URL
	credentials *url.Userinfo
	httpClient  *http.Client
}

// New returns a client of the OpenSearch cluster at address, a URL that may hold a user, a password
// and a cacertfile parameter. It does not connect.
func New(address string) (*Client, error) {
	u, err := url.Parse(address)
	// A password with an unencoded /, ? or # ends the host early, so the @ is parsed into the path,
	// query or fragment. Such a URL is rejected.
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || strings.Contains(u.EscapedPath()+u.RawQuery+u.Fragment, "@") {
		return nil, errInvalidURL // the parser's error would expose the URL
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConnsPerHost = 16
	if file := u.Query().Get("cacertfile"); file != "" {
		roots := x509.NewCertPool()
		if pem, err := os.ReadFile(file); err != nil || !roots.AppendCertsFromPEM(pem) {
			return nil, errors.Join(errors.New("the search URL's cacertfile must be a file of PEM certificates"), err)
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: roots}
	}
	return &Client{
		baseURL: &url.URL{Scheme: u.Scheme, Host: u.Host, Path: "/" + u.Path}, credentials: u.User,
		httpClient: &http.Client{Transport: transport, Timeout: httpRequestTimeout},
	}, nil
}

// Close closes the client's idle connections.
func (c *Client) Close() error {
	c.httpClient.CloseIdleConnections()
	return nil
}

// A responseError is an unsuccessful response from the server. It omits the server's reason, which
// may quote a query or a document.
type responseError struct {
	StatusCode int `json:"status"`
	Cause      struct {
		Type string `json:"type"`
	} `json:"error"`
}

func (r *responseError) Error() string {
	advice := ""
	if r.StatusCode == http.StatusUnauthorized || r.StatusCode == http.StatusForbidden {
		advice = "; check the search URL's user and password, and that user's rights on " + IndexNamePrefix + "*"
	}
	return fmt.Sprintf("the search server answered %d %.80s%s", r.StatusCode, r.Cause.Type, advice)
}

func isNotFound(err error) bool {
	r, ok := errors.AsType[*responseError](err)
	return ok && r.StatusCode == http.StatusNotFound
}

type jsonObject = map[string]any

// sendRequest sends an HTTP request whose body has one line of JSON for each of bodyLines, and
// decodes the JSON response into responseTarget unless that is nil.
func (c *Client) sendRequest(ctx context.Context, method, path, rawQuery string, responseTarget any, bodyLines ...any) error {
	var body bytes.Buffer
	for _, line := range bodyLines {
		if err := json.NewEncoder(&body).Encode(line); err != nil {
			return err
		}
	}
	u := c.baseURL.JoinPath(path)
	u.RawQuery = rawQuery
	request, err := http.NewRequestWithContext(ctx, method, u.String(), &body)
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	if c.credentials != nil {
		password, _ := c.credentials.Password()
		request.SetBasicAuth(c.credentials.Username(), password)
	}
	response, err := c.httpClient.Do(request)
	if err != nil {
		return apperr.MarkOutage(fmt.Errorf("reach the search server: %w", err))
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(response.Body, maxResponseBytes))
	switch {
	case err != nil:
		return apperr.MarkOutage(fmt.Errorf("read the search server's answer: %w", err))
	case response.StatusCode >= http.StatusMultipleChoices:
		var r responseError
		_ = json.Unmarshal(answer, &r) // a proxy's error response has only a status
		r.StatusCode = response.StatusCode
		if r.StatusCode >= http.StatusInternalServerError || r.StatusCode == http.StatusTooManyRequests {
			return apperr.MarkOutage(&r)
		}
		return &r
	case responseTarget != nil && json.Unmarshal(answer, responseTarget) != nil:
		return errors.New("the search server does not answer as OpenSearch does")
	}
	return nil
}
