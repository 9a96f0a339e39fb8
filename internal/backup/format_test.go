package backup

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"
)

// sampleBackup is the uncompressed text of a backup, without its checksum line. It was written by
// hand from docs/backup.md, independently of backupEncoder.
const sampleBackup = `{"wardwire_backup":1,"began":"2027-01-02T10:00:00Z","version":"v1"}
{"file":{"name":"ca.crt","data":"eA=="}}
{"parked":"eA=="}
{"chunk":{"device":"a","hour":"2027-01-02T10:00:00Z","serial":"7","offsets":[1,2],"lags":[0,0],"columns":[{"measure":"spo2","numbers":[97,98]}]}}
{"as_of":"2027-01-02T10:05:00Z"}
{"record":{"collection":"wards","id":"w","body":{"id":"w"}}}
`

func appendChecksumLine(lines string) string {
	return fmt.Sprintf("%s{\"sha256\":\"%x\"}\n", lines, sha256.Sum256([]byte(lines)))
}

func gzipText(text string) []byte {
	var file bytes.Buffer
	w, _ := gzip.NewWriterLevel(&file, gzip.BestSpeed)
	_, _ = io.WriteString(w, text)
	w.Close()
	return file.Bytes()
}

func TestVerify_RejectsTruncatedOrModifiedFile(t *testing.T) {
	file := gzipText(appendChecksumLine(sampleBackup))
	expected, err := Verify(bytes.NewReader(file))
	if err != nil || expected.RecordCount != 1 || expected.ReadingCount != 2 || expected.ParkedMessageCount != 1 || expected.RecordsSnapshotAt != expected.StartedAt.Add(5*time.Minute) {
		t.Fatalf("read %+v: %v", expected, err)
	}
	for i := range file {
		if _, err := Verify(bytes.NewReader(file[:i])); err == nil {
			t.Fatalf("the first %d bytes of %d passed", i, len(file))
		}
		changed := bytes.Clone(file)
		changed[i] ^= 0x55
		// Some gzip header bytes, such as the timestamp, do not affect the content.
		if _, err := Verify(bytes.NewReader(changed)); err == nil && gunzipText(changed) != appendChecksumLine(sampleBackup) {
			t.Fatalf("a change to byte %d passed", i)
		}
	}
}

func gunzipText(file []byte) string {
	r, _ := gzip.NewReader(bytes.NewReader(file))
	text, _ := io.ReadAll(r)
	return string(text)
}

func TestVerify_ReportsSpecificErrors(t *testing.T) {
	buildEditedBackup := func(old, replacement string) []byte {
		return gzipText(appendChecksumLine(strings.Replace(sampleBackup, old, replacement, 1)))
	}
	for _, c := range []struct {
		file     []byte
		expected string
	}{
		{nil, "not a Wardwire backup"},
		{[]byte(appendChecksumLine(sampleBackup)), "not a Wardwire backup"},
		{gzipText("SQLite format 3"), "not a Wardwire backup"},
		{gzipText(`{"wardwire_backup":3,"began":{}}` + "\nanything"), "upgrade Wardwire"},
		{gzipText(sampleBackup), "cut short"},
		{gzipText(strings.Replace(appendChecksumLine(sampleBackup), "97", "79", 1)), "checksum"},
		{gzipText(appendChecksumLine(sampleBackup) + appendChecksumLine(sampleBackup)), "does not end"},
		{buildEditedBackup(`"parked"`, `"novel"`), "no site could"},
		{buildEditedBackup(`{"as_of":"2027-01-02T10:05:00Z"}`+"\n", ""), "the time of its records"},
		{buildEditedBackup(`{"id":"w"}`, `null`), "not a JSON object"},
		{buildEditedBackup(`T10:00:00Z","serial"`, `T10:01:00Z","serial"`), "whole hour"},
		{buildEditedBackup(`[97,98]`, `["Smith"]`), "line 4 cannot be read"},
	} {
		if _, err := Verify(bytes.NewReader(c.file)); !strings.Contains(fmt.Sprint(err), c.expected) {
			t.Errorf("expected %q, got %v", c.expected, err)
		}
	}
}

// FuzzVerify_RequiresChecksumLine skips gzip, which would dominate the run time. It has a short
// seed for each kind of line, because the fuzzer minimizes each new input in a time that is
// quadratic in its length.
func FuzzVerify_RequiresChecksumLine(f *testing.F) {
	header, items, _ := strings.Cut(sampleBackup, "\n")
	f.Add(header+"\n", false)
	for item := range strings.Lines(items) {
		f.Add(item, true)
	}
	f.Fuzz(func(t *testing.T, lines string, addHeader bool) {
		if addHeader {
			lines = `{"wardwire_backup":1}` + "\n" + `{"as_of":"2027-01-02T10:05:00Z"}` + "\n" + lines
		}
		isValid := func(text string) bool {
			_, err := readDecompressedBackup(strings.NewReader(text), func(backupLine) error { return nil })
			return err == nil
		}
		if isValid(appendChecksumLine(lines)) && isValid(lines) {
			t.Error("it passes with and without a last line")
		}
	})
}
