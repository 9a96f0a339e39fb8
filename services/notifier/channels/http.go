package channels

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/wardwire/wardwire/internal/domain/notifications"
)

const (
	maxIdleConnections = 40
	// maxDrainedResponseBytes is how much of a response is read, so that its connection can be
	// reused.
	maxDrainedResponseBytes = 64 << 10
)

// An httpEndpoint posts to the URL of one channel.
type httpEndpoint struct {
	channel notifications.Channel
	client  *http.Client
}

func newHTTPEndpoint(channel notifications.Channel) httpEndpoint {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig = channel.NewTLSConfig()
	// A timeout closes an HTTP/1 connection. With HTTP/2, retries would reuse a dead one.
	transport.Protocols = new(http.Protocols)
	transport.Protocols.SetHTTP1(true)
	transport.MaxIdleConnsPerHost = maxIdleConnections
	return httpEndpoint{channel, &http.Client{
		Transport: transport,
		// A redirect could turn the POST into a GET that succeeds without delivering anything.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// postBody makes one POST request, and returns an error unless the status is 2xx.
func (e httpEndpoint) postBody(ctx context.Context, header http.Header, body []byte) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.channel.URL, bytes.NewReader(body))
	if err != nil {
		return stripURLFromError(err)
	}
	request.Header = header
	response, err := e.client.Do(request)
	if err != nil {
		e.client.CloseIdleConnections() // they may be dead too, and each would cost a retry
		return stripURLFromError(err)
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("the server answered %d", response.StatusCode)
	}
	_, _ = io.CopyN(io.Discard, response.Body, maxDrainedResponseBytes) // the status is the whole result
	return nil
}

// Close implements notifications.Sender.
func (e httpEndpoint) Close() { e.client.CloseIdleConnections() }

// stripURLFromError removes the request URL, which may contain a token, from err.
func stripURLFromError(err error) error {
	if failure, isURLError := errors.AsType[*url.Error](err); isURLError {
		err = failure.Err
	}
	return fmt.Errorf("post the message: %w", err)
}
