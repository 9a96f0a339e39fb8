package er7_test

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"

	"github.com/wardwire/wardwire/services/hl7/er7"
)

func mustParse(t *testing.T, text string) er7.Message {
	t.Helper()
	m, err := er7.Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func formatMSHWithCharset(charset string) string {
	return `MSH|^~\&` + strings.Repeat("|", 16) + charset + "\r"
}

func TestParse_UsesDeclaredDelimitersAndCharset(t *testing.T) {
	for text, expected := range map[string]string{
		formatMSHWithCharset("") + `PID|||||a\F\b\S\c\R\d\E\e\T\f^given`:         `a|b^c~d\e&f`,
		formatMSHWithCharset("") + `PID|||||\H\bold\N\ C:\temp \Zx\ end\`:        `bold C:\temp \Zx\ end\`,
		formatMSHWithCharset("") + `PID|||||Zo\XC3\\XAB\ \XE9\`:                  "Zoë \uFFFD",
		formatMSHWithCharset("") + `PID|||||""`:                                  "",
		formatMSHWithCharset("ASCII") + "PID|||||Zo\xeb\x92s":                    "Zo\uFFFDs",
		formatMSHWithCharset("8859") + "PID|||||Zo\xeb":                          "Zoë",
		formatMSHWithCharset("~ISO IR87") + "PID|||||\x1b$BEDCf\x1b(B":           "田中",
		formatMSHWithCharset("ISO IR6~ISO IR87") + "PID|||||\x1b$BF|K\\\x1b(B^x": "日本", // their second bytes are | and \
		formatMSHWithCharset("8859/5") + "PID|||||\xb8\xd2\xd0\xdd":              "Иван",
		formatMSHWithCharset("BIG-5") + "PID|||||\xa5\x7c\xb3\x5c":               "四許", // their second bytes are | and \
		formatMSHWithCharset("EBCDIC?") + "PID|||||plain":                        "plain",
		"\uFEFF\nMSH#*$!%#\r\nPID#####a|b!F!c%sub*given$2\n":                     "a|b#c",
		"MSH|^~\\&#|\nPID|||||version 2.7":                                       "version 2.7",
	} {
		if got := mustParse(t, text).FindSegment("PID").Field(5).String(); got != expected {
			t.Errorf("%q gives %q, expected %q", text, got, expected)
		}
	}
}

func TestParseWithEncoding_UsesTheSiteDefaultOnlyForUnlabelledText(t *testing.T) {
	for text, expected := range map[string]string{
		formatMSHWithCharset("") + "PID|||||\xc8\xe2\xe0\xed": "Иван",
		formatMSHWithCharset("") + `PID|||||\XC8E2E0ED\`:      "Иван",
		formatMSHWithCharset("") + "PID|||||Zoë":              "Zoë",
		formatMSHWithCharset("8859/1") + "PID|||||Zo\xeb":     "Zoë",
	} {
		m, err := er7.ParseWithEncoding([]byte(text), charmap.Windows1251)
		if actual := m.FindSegment("PID").Field(5).String(); actual != expected || err != nil {
			t.Errorf("%q gives %q and %v, expected %q", text, actual, err, expected)
		}
	}
}

func TestParse_RejectsMalformedMessages(t *testing.T) {
	for _, text := range []string{
		"", "MSH|^~", "PID|^~\\&|", "MSH|^^\\&|", "MSHa^~\\&a", "MSH|^~\\|A|B",
		formatMSHWithCharset("") + formatMSHWithCharset(""), formatMSHWithCharset("EBCDIC") + "\xc1", formatMSHWithCharset("") + strings.Repeat("NTE\r", er7.MaxSegmentsPerMessage),
	} {
		if _, err := er7.Parse([]byte(text)); err == nil {
			t.Errorf("%.40q was read", text)
		}
	}
}

func TestBuildAck_FollowsRequestedAckMode(t *testing.T) {
	for modes, expected := range map[string]string{
		"|": "AA AR", "AL|NE": "CA CR", "AL|AL": "CA CR", "NE|AL": "AA AR", "ER|SU": "AA CR", "SU|NE": "CA ", "NE|NE": " ", "44|x": "AA AR",
	} {
		m := mustParse(t, "MSH|^~\\&|a|b|c|d|||ADT^A01|id|T|2.3|||"+modes)
		code := func(refusal string) string {
			ack, _ := er7.Parse(m.BuildAck(refusal, time.Now()))
			return ack.FindSegment("MSA").Field(1).String()
		}
		if got := code("") + " " + code("no"); got != expected {
			t.Errorf("%s is answered with %q, expected %q", modes, got, expected)
		}
	}
	if ack := mustParse(t, "MSH|^~\\&|||||||ACK^R01|1").BuildAck("", time.Now()); ack != nil {
		t.Errorf("an ACK was acknowledged with %q", ack)
	}
	ack := string(mustParse(t, "MSH#*$!%#a*1#H\xf4pital#c#d###ADT*A01#i!F!d#T#2.3######8859/1").BuildAck("a#b", time.Now()))
	if !strings.HasPrefix(ack, "MSH#*$!%#c#d#a*1#H\xf4pital#") || !strings.HasSuffix(ack, "#T#2.3######8859/1\rMSA#AR#i!F!d#a!F!b\r") {
		t.Errorf("the answer is %q", ack)
	}
}

func TestParseTime_ResolvesZonesAndOffsets(t *testing.T) {
	london, _ := time.LoadLocation("Europe/London")
	for _, c := range []struct{ sent, text, received, expected string }{
		{"", "202607011200", "", "2026-07-01T11:00:00Z"},
		{"", "20260701120005.25-0230", "", "2026-07-01T14:30:05.25Z"},
		{"202607011200+0500", "202607011100", "", "2026-07-01T06:00:00Z"},
		{"202607011200+0100", "202601011100", "", "2026-01-01T11:00:00Z"},
		{"", "202610250130", "2026-10-25T00:30:02Z", "2026-10-25T00:30:00Z"},
		{"", "202610250130", "2026-10-25T01:30:02Z", "2026-10-25T01:30:00Z"},
		{"", "20260701120005250", "", "2026-07-01T11:00:05.25Z"},
		{"", "20260701120005250001-0500", "", "2026-07-01T17:00:05.250001Z"},
		{"", "20260701120005Z", "", "2026-07-01T12:00:05Z"},
		{"", "20260701120005+05:30", "", "2026-07-01T06:30:05Z"},
		{"", "202607011200-05", "", "2026-07-01T17:00:00Z"},
		{"20260701120000000-0500", "202607011100", "", "2026-07-01T16:00:00Z"},
		{"20260701-0500", "202607011100", "", "2026-07-01T16:00:00Z"},
		{"20260701120000Z", "202607011100", "", "2026-07-01T11:00:00Z"},
		{"1 July, -0500", "202607011100", "", ""},
		{"1 July, -0500", "202607011100+0000", "", "2026-07-01T11:00:00Z"},
		{"", "202607011200000100", "", ""},
		{"", "20260701", "", ""},
		{"", "202613011200", "", ""},
	} {
		received, _ := time.Parse(time.RFC3339, c.received)
		got := ""
		if at, ok := mustParse(t, `MSH|^~\&|||||`+c.sent).NewTimestampParser(london, received).ParseTime(c.text); ok {
			got = at.UTC().Format(time.RFC3339Nano)
		}
		if got != c.expected {
			t.Errorf("%+v gives %q", c, got)
		}
	}
}

func FuzzFormatSegment_RoundTripsText(f *testing.F) {
	for _, text := range []string{`a|b^c~d\e&f`, `""`, "a\r\x0b\x1cb", `\X41\`, "山田"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if !utf8.ValidString(text) || len(text) > 1000 {
			t.Skip()
		}
		line := er7.FormatSegment("PID", er7.FieldsByNumber{5: er7.JoinComponents("family", text, "end")})
		m := mustParse(t, formatMSHWithCharset("UNICODE UTF-8")+line)
		if got := m.FindSegment("PID").Field(5).Component(2).String(); got != strings.TrimSpace(text) || strings.ContainsAny(line, "\x0b\x1c") {
			t.Errorf("%q came back as %q", line, got)
		}
	})
}

func FuzzParse_YieldsValidUTF8AndAck(f *testing.F) {
	f.Add([]byte("MSH|^~\\&|a|b|c|d|20260101||ADT^A01|1|P|2.5|||AL||GB|8859/1\rPID|1||1^^^A&1.2~2||\\XE9\\\\T\\^b\n"))
	f.Add([]byte("MSH#*$!%################GB 18030-2000\r\x81#"))
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := er7.Parse(data)
		if err == nil && m.Header().Name() != "MSH" {
			t.Fatal("a message was read with no header")
		}
		for _, s := range m {
			for n := range 20 {
				for v := range s.Field(n).Repetitions() {
					if text := v.Component(2).Subcomponent(2).String() + v.String(); err == nil && !utf8.ValidString(text) {
						t.Fatalf("%q is not UTF-8", text)
					}
				}
			}
		}
		if ack := m.BuildAck("no", time.Now()); ack != nil && !strings.HasPrefix(string(ack), "MSH") {
			t.Fatalf("the answer is %q", ack)
		}
	})
}
