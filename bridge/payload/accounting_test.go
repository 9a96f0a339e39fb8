package payload_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/bridge/payload"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A messageGenerator writes random messages whose fields hold unique markers, so
// that each field can be found in the result.
type messageGenerator struct {
	*rand.Rand
	uniqueMarkerValues []string
}

func (g *messageGenerator) pickRandomWord(spaceSeparatedWords string) string {
	choices := strings.Fields(spaceSeparatedWords)
	return choices[g.IntN(len(choices))]
}

// newUniqueMarker formats the next four-digit serial number with format, appends the text to
// g.uniqueMarkerValues and returns the text.
func (g *messageGenerator) newUniqueMarker(format string) string {
	marker := fmt.Sprintf(format, 1000+len(g.uniqueMarkerValues))
	g.uniqueMarkerValues = append(g.uniqueMarkerValues, marker)
	return marker
}

func (g *messageGenerator) newNumberMarker() string   { return g.newUniqueMarker("41.%d1") }
func (g *messageGenerator) newUnixTimeMarker() string { return g.newUniqueMarker("179611%d") }
func (g *messageGenerator) newStringMarker() string {
	return strconv.Quote(g.newUniqueMarker("text%d"))
}

func (g *messageGenerator) joinRandomCountOfItems(maxCount int, newItem func() string) string {
	items := make([]string, 1+g.IntN(maxCount))
	for i := range items {
		items[i] = newItem()
	}
	return strings.Join(items, ",")
}

func (g *messageGenerator) newRandomJSONValue(depth int) string {
	switch choice := g.IntN(10); {
	case choice < 2 && depth < 3:
		return g.newRandomJSONObject(depth + 1)
	case choice < 3 && depth < 3:
		return "[" + g.joinRandomCountOfItems(3, func() string { return g.newRandomJSONValue(depth + 1) }) + "]"
	case choice < 5:
		return g.newStringMarker()
	}
	return g.newNumberMarker()
}

func (g *messageGenerator) newRandomJSONMember(depth int) string {
	switch choice := g.IntN(12); {
	case choice < 2:
		return fmt.Sprintf("%q:%s", g.pickRandomWord("ts time t captured_at DT boot_time"), g.newUnixTimeMarker())
	case choice < 3:
		return fmt.Sprintf("%q:%q", g.pickRandomWord("type name"), g.pickRandomWord("hr bp temp"))
	case choice < 5 && depth < 3:
		return fmt.Sprintf(`"%s":[%s]`, g.pickRandomWord("data readings"), g.joinRandomCountOfItems(3, func() string { return g.newRandomJSONObject(depth + 1) }))
	case choice < 9:
		return fmt.Sprintf("%q:%s", g.pickRandomWord("hr HR spo2 temp weight bp sys dia mean glucose etco2 value"), g.newRandomJSONValue(depth))
	}
	return fmt.Sprintf("%q:%s", g.pickRandomWord("data values meta unit units weight_unit unitOfMeasure unit_code type device sn id load a b x"), g.newRandomJSONValue(depth))
}

func (g *messageGenerator) newRandomJSONObject(depth int) string {
	return "{" + g.joinRandomCountOfItems(4, func() string { return g.newRandomJSONMember(depth) }) + "}"
}

func (g *messageGenerator) newSenMLRecord() string {
	fields := []string{fmt.Sprintf(`"n":%q`, g.pickRandomWord("hr spo2 temp weight bp battery"))}
	if g.IntN(8) > 0 {
		fields = append(fields, fmt.Sprintf("%q:%s", g.pickRandomWord("v v v vs vd s value"), g.newRandomJSONValue(2)))
	}
	if g.IntN(3) == 0 {
		fields = append(fields, fmt.Sprintf("%q:%s", g.pickRandomWord("t time captured_at"), g.newUnixTimeMarker()))
	}
	if g.IntN(3) == 0 {
		fields = append(fields, fmt.Sprintf("%q:%s", g.pickRandomWord("u ut unit sn note"), g.newStringMarker()))
	}
	return "{" + strings.Join(fields, ",") + "}"
}

func (g *messageGenerator) newRandomPayload() string {
	switch g.IntN(3) {
	case 0:
		return g.newRandomJSONObject(0)
	case 1:
		return "[" + g.joinRandomCountOfItems(4, func() string { return g.newRandomJSONObject(1) }) + "]"
	}
	return "[" + g.joinRandomCountOfItems(5, g.newSenMLRecord) + "]"
}

// findResultPartWithMarker returns the part of result that contains marker: "measure", "time",
// "extra" or "refused". It returns "" if the decoder dropped marker.
func findResultPartWithMarker(marker string, result payload.DecodeResult) string {
	for _, r := range result.Readings {
		switch {
		case slices.ContainsFunc(r.Values, func(v vitals.Value) bool { return fmt.Sprint(v.Number) == marker }):
			return "measure"
		case strconv.FormatInt(r.Time.ToTime().Unix(), 10) == marker:
			return "time"
		case strings.Contains(r.Extra, marker):
			return "extra"
		}
	}
	if result.Reject != nil && strings.Contains(string(result.Reject.Payload), marker) {
		return "refused"
	}
	return ""
}

func TestDecode_NeverDropsAnInputValue(t *testing.T) {
	const messageCount = 10_000
	outcomeCounts := map[string]int{}
	for seed := range uint64(messageCount) {
		g := messageGenerator{Rand: rand.New(rand.NewPCG(seed, 1))}
		text := g.newRandomPayload()
		options := decodeOptionVariants[g.IntN(len(decodeOptionVariants))]
		if options.Profile != nil && options.Profile.DefaultUnitsByMeasure != nil {
			withoutUnits := *options.Profile // a conversion would change a marker
			withoutUnits.DefaultUnitsByMeasure = nil
			options.Profile = &withoutUnits
		}
		assertDecodeInvariants(t, text, options)
		result := payload.Decode(newDeviceMessage(text), options)
		for _, marker := range g.uniqueMarkerValues {
			outcome := findResultPartWithMarker(marker, result)
			outcomeCounts[outcome]++
			if outcome == "" && outcomeCounts[outcome] <= 10 {
				t.Errorf("seed %d dropped %s from %s\n gave %s", seed, marker, text, formatReadings(result.Readings))
			}
		}
	}
	for _, outcome := range []string{"measure", "time", "extra", "refused"} {
		if outcomeCounts[outcome] < messageCount/20 {
			t.Errorf("the generator rarely reaches the outcome %q: %v", outcome, outcomeCounts)
		}
	}
}
