package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/internal/cli/apiclient"
	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/platform/charset"
	"github.com/wardwire/wardwire/internal/platform/loopback"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/spreadsheet"
)

// serverStartupWaitTimeout is how long a command waits for a server that may still be starting, as after
// `wardwire serve &` or systemctl.
const serverStartupWaitTimeout = 3 * time.Second

// DataDirectoryFlag holds the --data flag, which is the path of the data directory.
type DataDirectoryFlag struct {
	Data string `default:"wardwire-data" placeholder:"DIR" help:"The data directory (${default})."`
}

// ServerFlags holds the flags that locate the server and its CA bundle.
type ServerFlags struct {
	DataDirectoryFlag
	URL string `default:"http://127.0.0.1:8080" placeholder:"URL" help:"The server's web address (${default})."`
}

// Validate checks that --url is an http or https URL with no path. kong calls it while parsing.
func (f ServerFlags) Validate() error {
	address := strings.TrimSuffix(f.URL, "/")
	if u, err := url.Parse(address); err != nil || address != "http://"+u.Host && address != "https://"+u.Host {
		return errors.New("write --url as http://127.0.0.1:8080 or https://vitals.example.org, with no path")
	}
	return nil
}

// newAPIClient returns an API client for --url. The client trusts the system's CAs, and also the
// site's CA if the data directory has a ca.crt.
func (f ServerFlags) newAPIClient() (*apiclient.Client, error) {
	roots, err := x509.SystemCertPool()
	if err != nil {
		return nil, err
	}
	site, err := os.ReadFile(filepath.Join(f.Data, certs.CABundleFileName))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("run this as the server's user, or give --data another directory: %w", err)
	}
	roots.AppendCertsFromPEM(site)
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig = &tls.Config{RootCAs: roots}
	transport.MaxIdleConnsPerHost = 32
	return &apiclient.Client{BaseURL: strings.TrimSuffix(f.URL, "/"), HTTP: &http.Client{
		Transport: transport,
		// Redirects are not followed, because a redirect would turn a modifying request into a GET,
		// which would appear to succeed.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// APIFlags holds the flags of a command that calls the API. If a command group embeds APIFlags, the
// Run method of each subcommand can take an *apiSession parameter.
type APIFlags struct {
	ServerFlags
	Token string `placeholder:"TOKEN" help:"An API token. By default, admin.token in the data directory."`
	JSON  bool   `help:"Print JSON instead of text."`
}

// Validate rejects a --url that uses plain http with a non-loopback host, since the API token would
// be sent unencrypted. kong calls Validate while parsing.
func (f APIFlags) Validate() error {
	if u, err := url.Parse(f.URL); err == nil && u.Scheme == "http" && !loopback.IsLoopbackHost(u.Hostname()) {
		return errors.New("beyond this machine, give --url with https://, or the token would travel in the clear")
	}
	return f.ServerFlags.Validate()
}

// An apiSession is an authenticated API client with the output format for its responses.
type apiSession struct {
	*apiclient.Client
	isJSONOutput bool
}

// ProvideAPISession returns the *apiSession that kong passes to a command's Run. It waits up to
// serverStartupWaitTimeout for the server to start.
func (f APIFlags) ProvideAPISession(ctx context.Context) (*apiSession, error) {
	ctx, cancel := context.WithTimeout(ctx, serverStartupWaitTimeout)
	defer cancel()
	for {
		api, err := f.openSession() // on each attempt, since the server's first start creates ca.crt and the token
		if err == nil && api.HasServerStarted(ctx) || retry.Sleep(ctx, 50*time.Millisecond) != nil {
			return api, err
		}
	}
}

func (f APIFlags) openSession() (*apiSession, error) {
	api, err := f.newAPIClient()
	if err != nil {
		return nil, err
	}
	api.BearerToken = f.Token
	if api.BearerToken == "" {
		api.BearerToken, err = access.ReadAdminToken(f.Data)
		if err != nil {
			return nil, fmt.Errorf("set WARDWIRE_TOKEN, or point --data at a running server's directory: %w", err)
		}
	}
	return &apiSession{api, f.JSON}, nil
}

// sendRequestAndPrintResponse sends requestBody to the API, and prints the response as JSON if
// --json is set. Otherwise it prints textTemplate, with each {field} replaced by that field of the
// response.
func (r *apiSession) sendRequestAndPrintResponse(ctx context.Context, method, path string, requestBody any, textTemplate string) error {
	response := jsonObject{}
	if err := r.Do(ctx, method, path, requestBody, &response); err != nil {
		return err
	}
	return r.printResult(response, textTemplate)
}

// printList fetches every item of the API list at path, and prints the given columns as a table, or
// the items as JSON if --json is set.
func (r *apiSession) printList(ctx context.Context, path string, columns ...string) error {
	items, err := apiclient.ListAllItems[jsonObject](ctx, r.Client, path)
	if err != nil {
		return err
	}
	return r.printTable(items, columns...)
}

// ListLimitFlag holds the --limit flag of a command whose list can be long.
type ListLimitFlag struct {
	Limit int `default:"100" help:"The most to show, or 0 for all."`
}

// printLimitedList prints the first limit items of the list at path, and a notice if there are
// more.
func (r *apiSession) printLimitedList(ctx context.Context, path string, filter url.Values, limit int, columns ...string) error {
	if limit <= 0 {
		limit = math.MaxInt
	}
	filter.Set("limit", strconv.Itoa(min(limit, 1000)))
	items, more, err := apiclient.ListFirstItems[jsonObject](ctx, r.Client, path+"?"+filter.Encode(), limit)
	if err != nil {
		return err
	}
	if more {
		defer fmt.Fprintln(os.Stderr, "There are more: --limit 0 shows all.")
	}
	return r.printTable(items, columns...)
}

// CSVEncodingFlag holds the --encoding flag for a CSV file. The flag has no environment variable,
// because WARDWIRE_ENCODING sets the site's default encoding, which must not be forced on a UTF-8
// file.
type CSVEncodingFlag struct {
	Encoding charset.Encoding `env:"-" placeholder:"LABEL" help:"The encoding of a CSV file that is not UTF-8, such as windows-1252 or gbk."`
}

// uploadSpreadsheet posts the file at filePath to the import route apiPath, and decodes the JSON
// response into report.
func (r *apiSession) uploadSpreadsheet(ctx context.Context, apiPath, filePath string, encoding charset.Encoding, dryRun bool, report any) error {
	file, err := os.Open(filePath)
	if err != nil {
		return err
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && (info.Size() == 0 && info.Mode().IsRegular() || info.Size() > spreadsheet.MaxFileBytes) {
		return fmt.Errorf("%s is empty, or over %d MiB", filePath, spreadsheet.MaxFileBytes>>20)
	}
	parameters := buildQueryValues(map[string]string{"dry_run": strconv.FormatBool(dryRun), "encoding": encoding.String()})
	response, err := r.OpenStream(ctx, http.MethodPost, apiPath+"?"+parameters.Encode(), "application/octet-stream", file)
	if err != nil {
		return fmt.Errorf("%s: %w", filePath, err)
	}
	defer response.Close()
	if err := json.NewDecoder(response).Decode(report); err != nil {
		return fmt.Errorf("the answer was cut short; run the command again: %w", err)
	}
	return nil
}

// buildQueryValues returns the non-empty parameters as url.Values.
func buildQueryValues(parameters map[string]string) url.Values {
	values := url.Values{}
	for name, value := range parameters {
		if value != "" {
			values.Set(name, value)
		}
	}
	return values
}
