// Package must provides test assertions that stop the test at the first failure.
package must

import (
	"errors"
	"reflect"
	"strings"

	"github.com/google/go-cmp/cmp"
)

// TestingT is the subset of testing.TB that the assertions need. Property tests also implement it.
type TestingT interface {
	Helper()
	Fatalf(format string, args ...any)
}

// NoError fails the test if err is not nil.
func NoError(t TestingT, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// ErrorIs fails the test unless err wraps expected.
func ErrorIs(t TestingT, err, expected error) {
	t.Helper()
	if !errors.Is(err, expected) {
		t.Fatalf("got error %v, expected %v", err, expected)
	}
}

// ErrorContains fails the test unless err is an error whose message contains text.
func ErrorContains(t TestingT, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, expected one that contains %q", err, text)
	}
}

// Equal fails the test with a diff unless got is deeply equal to expected. It compares unexported
// fields too, and ignores Equal methods, which may compare only some fields.
func Equal[V any](t TestingT, got, expected V) {
	t.Helper()
	if !reflect.DeepEqual(got, expected) {
		includeUnexported := cmp.Exporter(func(reflect.Type) bool { return true })
		t.Fatalf("values differ (-expected +got):\n%.4000s", cmp.Diff(expected, got, includeUnexported))
	}
}

// PanicOnError panics if err is not nil. Unlike NoError, it can be called from any goroutine.
func PanicOnError(err error) {
	if err != nil {
		panic(err)
	}
}

// Get returns v, or panics if err is not nil.
func Get[T any](v T, err error) T {
	PanicOnError(err)
	return v
}
