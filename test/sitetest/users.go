package sitetest

import (
	"io"
	"net/http"
	"strings"
)

// HTTPResponse holds the status code, headers and body of a response to Site.SendRequest.
type HTTPResponse struct {
	Status int
	Header http.Header
	Body   string // for an event stream, only the first event
}

// GetFirstCookieValue returns the value of the first cookie that the response sets, or "".
func (a HTTPResponse) GetFirstCookieValue() string {
	if cookie, err := http.ParseSetCookie(a.Header.Get("Set-Cookie")); err == nil {
		return cookie.Value
	}
	return ""
}

// SendRequest makes one HTTP request to any path, and does not follow redirects. headers holds
// alternating names and values. It may be called from any goroutine.
func (s *Site) SendRequest(method, path, body string, headers ...string) HTTPResponse {
	s.T.Helper()
	request, err := http.NewRequestWithContext(s.T.Context(), method, s.BaseURL+path, strings.NewReader(body))
	if err != nil {
		s.T.Error(err)
		return HTTPResponse{}
	}
	request.Header.Set("Content-Type", "application/json")
	if s.BearerToken != "" {
		request.Header.Set("Authorization", "Bearer "+s.BearerToken)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := s.HTTP.Transport.RoundTrip(request)
	if err != nil {
		s.T.Errorf("%s %s: %v", method, path, err)
		return HTTPResponse{}
	}
	defer response.Body.Close()

	var text strings.Builder
	if response.Header.Get("Content-Type") == "text/event-stream" {
		for err == nil && !strings.HasSuffix(text.String(), "\n\n") {
			_, err = io.CopyN(&text, response.Body, 1)
		}
	} else {
		_, err = io.Copy(&text, response.Body)
	}
	if err != nil {
		s.T.Errorf("%s %s: %v", method, path, err)
	}
	return HTTPResponse{Status: response.StatusCode, Header: response.Header, Body: text.String()}
}

// AddUser creates a user, and returns a Site that is signed in as that user.
func (s *Site) AddUser(id, role string, wards ...string) *Site {
	s.T.Helper()
	s.CallAPI(http.MethodPost, "/users", JSONObject{"id": id, "role": role, "wards": wards})
	return s.SignIn(id)
}

// SignIn starts a new session for user, and returns a Site that uses it.
func (s *Site) SignIn(user string) *Site {
	s.T.Helper()
	link := s.CallAPI(http.MethodPost, "/sign-in-links", JSONObject{"user": user})["path"].(string)
	return s.WithToken(s.WithToken("").SendRequest(http.MethodGet, link, "").GetFirstCookieValue())
}

// AddToken creates an API token, and returns a Site that authenticates with it.
func (s *Site) AddToken(name, role string, wards ...string) *Site {
	s.T.Helper()
	return s.WithToken(s.CallAPI(http.MethodPost, "/tokens", JSONObject{"name": name, "role": role, "wards": wards})["token"].(string))
}

// PairDisplay pairs a wall display for ward, and returns a Site that authenticates as that display.
func (s *Site) PairDisplay(name, ward string) *Site {
	s.T.Helper()
	code := s.CallAPI(http.MethodPost, "/displays", JSONObject{"name": name, "ward": ward})["code"].(string)
	return s.WithToken(s.WithToken("").SendRequest(http.MethodPost, "/api/v1/session/pair", `{"code":"`+code+`"}`).GetFirstCookieValue())
}
