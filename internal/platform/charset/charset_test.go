package charset_test

import (
	"strings"
	"testing"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/charset"
)

func parseLabel(t *testing.T, label string) charset.Encoding {
	t.Helper()
	encoding, err := charset.Parse(label)
	if err != nil {
		t.Fatal(err)
	}
	return encoding
}

func TestDecode_UsesTheNamedEncoding(t *testing.T) {
	for _, c := range []struct{ explicit, siteDefault, data, expected string }{
		{"", "", "Łukasz", "Łukasz"},
		{"", "", "\xff\xfe\x8b\x73", "王"},
		{"GB2312", "", "\xcd\xf5\xce\xb0", "王伟"},
		{"big5", "gbk", "\xa4\xfd", "王"},
		{"cp1250", "", "\xa3ukasz", "Łukasz"},
		{"", "windows-1251", "\xc8\xe2\xe0\xed", "Иван"},
		{"", "windows-1251", "Иван", "Иван"},
		{"gbk", "", "\ufeff王伟", "王伟"},
		{"gbk", "", "\xc2\xac", "卢"}, // also valid UTF-8
	} {
		choice := charset.EncodingChoice{FileEncoding: parseLabel(t, c.explicit), SiteDefault: parseLabel(t, c.siteDefault)}
		if actual, err := choice.Decode([]byte(c.data)); actual != c.expected || err != nil {
			t.Errorf("%+q: got %q, %v", c, actual, err)
		}
	}
}

func TestDecode_RefusesInvalidBytesWithTheLineAndRemedy(t *testing.T) {
	for _, c := range []struct{ explicit, data string }{
		{"", "name\r\nM\xfcller"},
		{"", "name\r\xcd\xf5\xce\xb0"},
		{"", "\ufeffname\nM\xfcller"},
		{"gbk", "name\n\xcd"},
	} {
		_, err := charset.EncodingChoice{FileEncoding: parseLabel(t, c.explicit)}.Decode([]byte(c.data))
		if !apperr.Invalid.Is(err) || !strings.HasPrefix(err.Error(), "line 2 ") || !strings.Contains(err.Error(), "--encoding") {
			t.Errorf("%+q: got %v", c, err)
		}
	}
}

func TestParse_RefusesUnsupportedLabels(t *testing.T) {
	for _, label := range []string{"ansi", "iso-2022-kr"} {
		if _, err := charset.Parse(label); err == nil {
			t.Errorf("%s was accepted", label)
		}
	}
}
