package payload_test

import (
	"fmt"
	"testing"
)

func TestDecode_InequalityIsStoredAsBoundNotValue(t *testing.T) {
	for text, expected := range map[string]string{
		`{"heart_rate":"<30"}`:                          "<30",
		`{"heart_rate":">= 250 bpm"}`:                   ">250",
		`{"temperature":{"value":">104","unit":"F"}}`:   ">40",
		`{"glucose":{"value":"<1.1","unit":"mmol/L"}}`:  "<19.8",
		`{"glucose":"<1.1"}`:                            "0",
		`{"temperature":"<0"}`:                          "0",
		`{"heart_rate":"<>30"}`:                         "0",
		`{"heart_rate":"<"}`:                            "0",
		`{"heart_rate":"x","heart_rate.bound":"<-Inf"}`: "0",
	} {
		reading := decodeWithDefaultOptions(text).Readings[0]
		value := reading.Values[0]
		comparator, number := reading.FindOffScaleBound(value)
		if actual := fmt.Sprintf("%s%v", comparator, number); actual != expected || !value.IsNull || !value.IsDoubtful {
			t.Errorf("%s gives %+v and the bound %s, expected a doubtful null and %s", text, value, actual, expected)
		}
	}
}
