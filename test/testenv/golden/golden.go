// Package golden compares a test's output with a committed file. The files pin the
// names that users' programs and stored data depend on.
package golden

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/wardwire/wardwire/test/testenv/must"
)

const updateGoldenFilesEnvVar = "WARDWIRE_TEST_UPDATE"

// CompareText fails the test unless actual equals the contents of testdata/fileName.
// If WARDWIRE_TEST_UPDATE is set, it first writes actual to that file.
func CompareText(t testing.TB, fileName, actual string) {
	t.Helper()
	path := filepath.Join("testdata", fileName)
	if os.Getenv(updateGoldenFilesEnvVar) != "" {
		must.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must.NoError(t, os.WriteFile(path, []byte(actual), 0o644))
	}
	expected, err := os.ReadFile(path)
	must.NoError(t, err)
	if diff := cmp.Diff(strings.Split(string(expected), "\n"), strings.Split(actual, "\n")); diff != "" {
		t.Errorf("%s differs (-expected +actual). If the change is intended, run the test with %s=1.\n%s", path, updateGoldenFilesEnvVar, diff)
	}
}

// CompareJSON fails the test unless the indented JSON encoding of value equals the contents of
// testdata/fileName.
func CompareJSON(t testing.TB, fileName string, value any) {
	t.Helper()
	encoded, err := json.MarshalIndent(value, "", " ")
	must.NoError(t, err)
	CompareText(t, fileName, string(encoded)+"\n")
}

// NewWithNonZeroFields returns a T whose exported fields are all non-zero, recursively, so that
// its encoding holds every field name. T must not be a recursive type.
func NewWithNonZeroFields[T any]() *T {
	value := new(T)
	setNonZeroRecursively(reflect.ValueOf(value).Elem())
	return value
}

func setNonZeroRecursively(value reflect.Value) {
	switch kind := value.Kind(); {
	case kind == reflect.Struct:
		for _, field := range value.Fields() {
			setNonZeroRecursively(field)
		}
	case !value.CanSet():
	case kind == reflect.Bool:
		value.SetBool(true)
	case kind == reflect.String:
		value.SetString("text")
	case value.CanInt(), value.CanUint(), value.CanFloat():
		value.Set(reflect.ValueOf(1).Convert(value.Type()))
	case kind == reflect.Pointer:
		value.Set(reflect.New(value.Type().Elem()))
		setNonZeroRecursively(value.Elem())
	case kind == reflect.Slice:
		value.Set(reflect.MakeSlice(value.Type(), 1, 1))
		setNonZeroRecursively(value.Index(0))
	case kind == reflect.Map:
		key := reflect.New(value.Type().Key()).Elem()
		element := reflect.New(value.Type().Elem()).Elem()
		setNonZeroRecursively(key)
		setNonZeroRecursively(element)
		value.Set(reflect.MakeMap(value.Type()))
		value.SetMapIndex(key, element)
	}
}
