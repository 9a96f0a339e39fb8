package bench

import (
	"fmt"
	"html"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
	"golang.org/x/text/number"
)

// benchmarkReport collects the results of every benchmark, to be printed as one table.
var benchmarkReport benchmarkResultTable

type benchmarkResultTable struct{ rows []benchmarkResultRow }

// benchmarkResultRow holds one metric of one system. The printed ratio is the median of the metric's first
// row divided by the median of this row.
type benchmarkResultRow struct {
	metric, systemName string
	valuesPerRun       []float64
	resourceUsageText  string
}

func (r *benchmarkResultTable) addRow(metric, system string, valuesPerRun ...float64) {
	r.rows = append(r.rows, benchmarkResultRow{metric: metric, systemName: system, valuesPerRun: valuesPerRun})
	fmt.Fprintf(os.Stderr, "%s; %s: %s\n", metric, system, formatSlashSeparatedValues(valuesPerRun))
}

// addThroughputRow adds a row with the readings per second of each of trials, and the CPU and
// memory usage of the median trial.
func (r *benchmarkResultTable) addThroughputRow(metric, system string, trials []loadTrialResult) {
	r.addRow(metric, system, mapToFloats(trials, func(t loadTrialResult) float64 { return t.readingsPerSecond })...)
	last := &r.rows[len(r.rows)-1]
	medianTrial := trials[slices.Index(last.valuesPerRun, computeMedian(last.valuesPerRun))]
	var costs []string
	for _, name := range slices.Sorted(maps.Keys(medianTrial.processUsages)) {
		// Omit idle processes, such as a server that only another system uses.
		if c := medianTrial.processUsages[name]; c.cpuTime.Seconds() > 0.03*float64(medianTrial.readingCount)/medianTrial.readingsPerSecond {
			microsPerReading := float64(c.cpuTime.Microseconds()) / float64(medianTrial.readingCount)
			costs = append(costs, fmt.Sprintf("%s %s µs, %d MB", name, formatThreeSignificantDigits(microsPerReading), c.residentBytes/1e6))
		}
	}
	last.resourceUsageText = strings.Join(costs, "; ")
}

func (r *benchmarkResultTable) writeTableAndChart(w io.Writer, chartFile string) error {
	if len(r.rows) == 0 {
		return nil
	}
	fmt.Fprintln(w, "\n| Measure | System | Median | Runs | First ÷ this | CPU a reading, peak memory |\n|---|---|--:|---|--:|---|")
	var first benchmarkResultRow
	for _, row := range r.rows {
		measure, ratio := row.metric, ""
		if row.metric == first.metric {
			measure, ratio = "", fmt.Sprintf("%.2f", computeMedian(first.valuesPerRun)/computeMedian(row.valuesPerRun))
		} else {
			first = row
		}
		fmt.Fprintf(w, "| %s | %s | %s | %s | %s | %s |\n", measure, row.systemName, formatThreeSignificantDigits(computeMedian(row.valuesPerRun)), formatSlashSeparatedValues(row.valuesPerRun), ratio, row.resourceUsageText)
	}
	if chartFile == "" {
		return nil
	}
	return os.WriteFile(chartFile, []byte(r.renderChart()), 0o644)
}

// renderChart returns an SVG bar chart of the throughput metrics that were measured for more than
// one system, with a separate scale per metric.
func (r *benchmarkResultTable) renderChart() string {
	const width, label, bar, line = 760, 250, 420, 24
	var svg strings.Builder
	y := 0
	for rest := r.rows; len(rest) > 0; {
		n, top := 0, 0.0
		for ; n < len(rest) && rest[n].metric == rest[0].metric; n++ {
			top = max(top, computeMedian(rest[n].valuesPerRun))
		}
		group := rest[:n]
		rest = rest[n:]
		if n < 2 || group[0].resourceUsageText == "" {
			continue
		}
		y += line + 10
		fmt.Fprintf(&svg, `<text x="16" y="%d" font-weight="600">%s</text>`+"\n", y, html.EscapeString(group[0].metric))
		for _, row := range group {
			y += line
			length, fill := int(bar*computeMedian(row.valuesPerRun)/top), "#a8b3bd"
			if strings.HasPrefix(row.systemName, "Wardwire") {
				fill = "#0f7b8a"
			}
			fmt.Fprintf(&svg, `<text x="16" y="%d">%s</text><rect x="%d" y="%d" width="%d" height="16" fill="%s"/><text x="%d" y="%[1]d">%[8]s</text>`+"\n",
				y, html.EscapeString(row.systemName), label, y-13, length, fill, label+length+8, formatThreeSignificantDigits(computeMedian(row.valuesPerRun)))
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="14" fill="#1c2730">`+
		"\n"+`<rect width="100%%" height="100%%" fill="#fff"/>`+"\n%s</svg>\n", width, y+line, svg.String())
}

func mapToFloats[T any](items []T, value func(T) float64) []float64 {
	values := make([]float64, len(items))
	for i, item := range items {
		values[i] = value(item)
	}
	return values
}

func computeMedian(values []float64) float64 {
	return slices.Sorted(slices.Values(values))[(len(values)-1)/2]
}

// formatThreeSignificantDigits rounds value to three significant digits and formats it. Further
// digits would only show the variation between runs.
func formatThreeSignificantDigits(value float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'g', 3, 64), 64)
	return message.NewPrinter(language.English).Sprint(number.Decimal(rounded))
}

func formatSlashSeparatedValues(values []float64) string {
	texts := make([]string, len(values))
	for i, value := range values {
		texts[i] = formatThreeSignificantDigits(value)
	}
	return strings.Join(texts, " / ")
}
