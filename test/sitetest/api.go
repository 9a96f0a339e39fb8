package sitetest

import (
	"bufio"
	"crypto/rand"
	"encoding/json"
	"io"
	"iter"
	"net/http"
	"strings"
	"time"

	"github.com/wardwire/wardwire/internal/cli/apiclient"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
)

// JSONObject is a JSON object in a request or response body.
type JSONObject = map[string]any

// CallAPI makes an API request that must succeed, and returns the decoded response body, if there
// is one.
func (s *Site) CallAPI(method, path string, requestBody any) (response JSONObject) {
	s.T.Helper()
	if err := s.Do(s.T.Context(), method, path, requestBody, &response); err != nil {
		s.T.Fatalf("%s %s: %v", method, path, err)
	}
	return response
}

// CallAPIForErrorStatus makes an API request, and returns its HTTP status if it failed, or 0 if it
// succeeded.
func (s *Site) CallAPIForErrorStatus(method, path string, requestBody any) int {
	s.T.Helper()
	err := s.Do(s.T.Context(), method, path, requestBody, nil)
	if err != nil && apiclient.GetStatusCode(err) == 0 {
		s.T.Fatalf("%s %s: %v", method, path, err)
	}
	return apiclient.GetStatusCode(err)
}

// ListAll returns the items of every page of the API list at path.
func ListAll[T any](s *Site, path string) []T {
	s.T.Helper()
	items, err := apiclient.ListAllItems[T](s.T.Context(), s.Client, path)
	s.RequireNoError(err)
	return items
}

// WaitForAPIListItems polls the API list at path until it has at least minCount items, and returns them.
func WaitForAPIListItems[T any](s *Site, path string, minCount int) (items []T) {
	s.T.Helper()
	testenv.WaitUntil(s.T, path+" to have enough items", func() bool {
		items = ListAll[T](s, path)
		return len(items) >= minCount
	})
	return items
}

// WaitForReadings returns the readings of ownerPath, "/devices/ID" or "/patients/ID", once there
// are at least minCount.
func (s *Site) WaitForReadings(ownerPath string, minCount int) []vitals.View {
	s.T.Helper()
	return WaitForAPIListItems[vitals.View](s, ownerPath+"/readings", minCount)
}

// AdmitPatient admits a new patient to bed, creating ward if necessary, and returns the patient's
// id.
func (s *Site) AdmitPatient(ward, bed, familyName string) string {
	s.T.Helper()
	s.CallAPIForErrorStatus(http.MethodPost, "/wards", JSONObject{"id": ward, "name": ward})
	patient := JSONObject{"mrn": rand.Text()[:10], "family_name": familyName, "given_name": "Sam", "birth_date": "1950-06-15", "ward": ward, "bed": bed}
	return s.CallAPI(http.MethodPost, "/patients", patient)["id"].(string)
}

// LinkDevice links the device deviceID to the patient patientID, starting at the time from, and
// returns the link's id.
func (s *Site) LinkDevice(patientID, deviceID string, from time.Time) string {
	s.T.Helper()
	return s.CallAPI(http.MethodPost, "/patients/"+patientID+"/links", JSONObject{"device": deviceID, "from": from})["id"].(string)
}

// EventStream is an open stream of a ward's server-sent events.
type EventStream struct {
	site *Site

	// Events delivers the server-sent events in order. The channel is closed when the stream ends.
	Events <-chan monitorapi.Event
}

// OpenWardEventStream opens the server-sent event stream of the ward wardID. The stream stays open
// until the test ends.
func (s *Site) OpenWardEventStream(wardID string) EventStream {
	s.T.Helper()
	return s.OpenEventStream("/wards/" + wardID + "/events")
}

// OpenEventStream opens the server-sent event stream at the API path. The stream stays open until
// the test ends.
func (s *Site) OpenEventStream(path string) EventStream {
	s.T.Helper()
	ctx := s.T.Context()
	body, err := s.OpenStream(ctx, http.MethodGet, path, "", nil)
	s.RequireNoError(err)
	events := make(chan monitorapi.Event, 4096)
	go func() {
		defer close(events)
		defer body.Close()
		for e := range ParseEvents(body) {
			select {
			case events <- e:
			case <-ctx.Done():
				return
			}
		}
	}()
	return EventStream{site: s, Events: events}
}

// ParseEvents yields the server-sent events in body, until it ends.
func ParseEvents(body io.Reader) iter.Seq[monitorapi.Event] {
	return func(yield func(monitorapi.Event) bool) {
		lines := bufio.NewScanner(body)
		lines.Buffer(nil, 64<<20)
		for name := ""; lines.Scan(); {
			switch field, value, _ := strings.Cut(lines.Text(), ": "); field {
			case "event":
				name = value
			case "data":
				if !yield(monitorapi.Event{Name: name, Data: []byte(value)}) {
					return
				}
			}
		}
	}
}

// WaitForEvent returns the decoded data of the next event called name for which matches returns
// true. A nil matches accepts any event.
func WaitForEvent[T any](s EventStream, name string, matches func(T) bool) T {
	s.site.T.Helper()
	for timeout := time.After(testenv.WaitTimeout); ; {
		select {
		case <-timeout:
			s.site.T.Fatalf("timed out waiting for a matching %s event", name)
		case e, open := <-s.Events:
			if !open {
				s.site.T.Fatalf("the stream ended before a %s event", name)
			}
			if e.Name != name {
				continue
			}
			var data T
			if s.site.RequireNoError(json.Unmarshal(e.Data, &data)); matches == nil || matches(data) {
				return data
			}
		}
	}
}
