package provision

import (
	"slices"
	"testing"
)

func TestListDevicesWithPendingMarker_DecodesFileNames(t *testing.T) {
	f, expected := &outputDirectory{path: t.TempDir()}, []string{"00:1b:44", "Bed.7", "ca"}
	for _, id := range expected {
		if err := f.createPendingMarker(id); err != nil {
			t.Fatal(err)
		}
	}
	for _, name := range []string{"done.crt", "not an id" + pendingMarkerExtension} {
		if err := f.replaceFile(name, nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	got, err := ListDevicesWithPendingMarker(f.path)
	if slices.Sort(got); err != nil || !slices.Equal(got, expected) {
		t.Errorf("got %q, %v", got, err)
	}
}
