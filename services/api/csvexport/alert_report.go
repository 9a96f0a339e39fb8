package csvexport

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"strconv"

	"github.com/wardwire/wardwire/internal/domain/alarmload"
)

// alertReportColumns is the header of an alert report. Every breakdown shares it, so that the file is
// one table that a spreadsheet can filter by section.
var alertReportColumns = []string{"section", "ward", "item", "priority", "alerts", "soundings", "escalated", "bed_days", "alerts_per_bed_day", "mean_seconds_to_acknowledge"}

// An alertReportRow holds the cells of one row, by column name.
type alertReportRow map[string]string

func (r alertReportRow) withCounts(c alarmload.Counts) alertReportRow {
	r["alerts"] = strconv.Itoa(c.AlertCount)
	r["soundings"] = strconv.Itoa(c.SoundingCount)
	r["escalated"] = strconv.Itoa(c.EscalatedCount)
	return r
}

func (r alertReportRow) withRate(rate alarmload.Rate) alertReportRow {
	r["bed_days"] = fmt.Sprintf("%.2f", rate.BedDays)
	if rate.BedDays > 0 {
		r["alerts_per_bed_day"] = fmt.Sprintf("%.1f", rate.AlertsPerBedDay)
	}
	return r.withCounts(rate.Counts)
}

func (r alertReportRow) withMeanAnswerTime(answers alarmload.AnswerTimes) alertReportRow {
	if answers.AnsweredCount > 0 {
		r["mean_seconds_to_acknowledge"] = fmt.Sprintf("%.1f", answers.MeanSeconds)
	}
	return r
}

// FormatAlertReport returns report as a CSV file.
func FormatAlertReport(report alarmload.Report) ([]byte, error) {
	records := [][]string{alertReportColumns}
	for _, row := range listAlertReportRows(report) {
		record := make([]string, len(alertReportColumns))
		for i, column := range alertReportColumns {
			record[i] = escapeFormula(row[column])
		}
		records = append(records, record)
	}
	file := bytes.NewBufferString("\ufeff") // Excel reads UTF-8 only after a byte order mark
	out := csv.NewWriter(file)
	out.UseCRLF = true
	err := out.WriteAll(records)
	return file.Bytes(), err
}

func listAlertReportRows(report alarmload.Report) []alertReportRow {
	rows := []alertReportRow{
		alertReportRow{"section": "total", "item": fmt.Sprintf("%s to %s", report.From, report.To)}.withRate(report.Rate).withMeanAnswerTime(report.Answers),
		{"section": "time_zone", "item": report.TimeZone},
	}
	if report.IsIncomplete {
		rows = append(rows, alertReportRow{"section": "incomplete", "item": "Alerts from before an upgrade are still being counted."})
	}
	for _, p := range report.ByPriority {
		rows = append(rows, alertReportRow{"section": "priority", "priority": string(p.Priority)}.withCounts(p.Counts).withMeanAnswerTime(p.Answers))
	}
	for _, c := range report.ByCause {
		rows = append(rows, alertReportRow{"section": "cause", "item": c.Message, "priority": string(c.Priority)}.withCounts(c.Counts))
	}
	for hour, count := range report.ByHour {
		rows = append(rows, alertReportRow{"section": "hour", "item": fmt.Sprintf("%02d:00", hour), "alerts": strconv.Itoa(count)})
	}
	for _, d := range report.ByDay {
		rows = append(rows, alertReportRow{"section": "day", "item": d.Date, "alerts": strconv.Itoa(d.AlertCount)})
	}
	for _, w := range report.ByWard {
		rows = append(rows, alertReportRow{"section": "ward", "ward": w.WardID}.withRate(w.Rate))
	}
	for _, b := range report.ByBed {
		// With the prefix, a spreadsheet does not take a label such as 1-2 for a date.
		rows = append(rows, alertReportRow{"section": "bed", "ward": b.WardID, "item": "Bed " + b.Bed}.withRate(b.Rate))
	}
	for _, p := range report.ByPriority {
		addRow := func(item string, count int) {
			rows = append(rows, alertReportRow{"section": "time_to_acknowledge", "item": item, "priority": string(p.Priority), "alerts": strconv.Itoa(count)})
		}
		previousBound := 0
		for _, bucket := range p.Answers.Buckets {
			if bucket.MaxSeconds == 0 {
				addRow(fmt.Sprintf("over %d s", previousBound), bucket.AlertCount)
			} else {
				addRow(fmt.Sprintf("%d to %d s", previousBound, bucket.MaxSeconds), bucket.AlertCount)
			}
			previousBound = bucket.MaxSeconds
		}
		addRow("not acknowledged", p.Answers.UnansweredCount)
	}
	return rows
}
