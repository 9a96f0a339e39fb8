package sitetest

import (
	"bufio"
	"net/http"
	"strconv"
	"strings"
)

// FetchMetrics returns the value of each series, keyed by its name and labels as /metrics prints
// them.
func (s *Site) FetchMetrics() (map[string]float64, error) {
	request, err := http.NewRequestWithContext(s.T.Context(), http.MethodGet, s.BaseURL+"/metrics", nil)
	if err != nil {
		return nil, err
	}
	response, err := s.HTTP.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	values, lines := map[string]float64{}, bufio.NewScanner(response.Body)
	for lines.Scan() {
		line := lines.Text()
		if space := strings.LastIndexByte(line, ' '); space > 0 && line[0] != '#' {
			values[line[:space]], err = strconv.ParseFloat(line[space+1:], 64)
			if err != nil {
				return nil, err
			}
		}
	}
	return values, lines.Err()
}

// FetchMetricValue returns the value of series, a metric name with its labels as /metrics prints
// them. It fails the test if the series does not exist.
func (s *Site) FetchMetricValue(series string) float64 {
	s.T.Helper()
	values, err := s.FetchMetrics()
	s.RequireNoError(err)
	value, found := values[series]
	if !found {
		s.T.Fatalf("there is no metric %s", series)
	}
	return value
}
