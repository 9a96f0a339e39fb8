import { useMemo, useState } from "preact/hooks";
import { API_BASE_PATH, withQuery } from "@/lib/api";
import { DAY, getServerTime } from "@/lib/clock";
import { formatDateTime } from "@/lib/format";
import { useGet, useWards } from "@/lib/load";
import type { PageProps } from "@/lib/router";
import { canAccessWard } from "@/lib/session";
import { AsyncContent, Button, Field, LinkButton, Page, Select } from "@/ui";
import { type AlarmReport, ReportSections } from "./sections";

const PERIOD_OPTIONS: [string, string][] = [
  ["1", "Last 24 hours"],
  ["7", "Last 7 days"],
  ["30", "Last 30 days"],
  ["90", "Last 90 days"],
  ["dates", "Choose dates"],
];

/** Returns the local midnight that is dayOffset days after the start of date, which is as 2027-01-02. */
function getMidnight(date: string, dayOffset: number): string | undefined {
  const midnight = new Date(`${date}T00:00`);
  midnight.setDate(midnight.getDate() + dayOffset);
  return midnight.toJSON() ?? undefined; // toJSON gives null for an empty date
}

export function AlarmReportPage({ query }: PageProps) {
  const wards = useWards().data?.filter((ward) => canAccessWard(ward.id)) ?? [];
  const [wardId, setWardId] = useState(query.get("ward") ?? "");
  const [periodChoice, setPeriodChoice] = useState("7");
  const [dates, setDates] = useState({ first: "", last: "" });
  const period = useMemo(
    () =>
      periodChoice === "dates"
        ? { from: getMidnight(dates.first, 0), to: getMidnight(dates.last, 1) }
        : { from: new Date(getServerTime() - Number(periodChoice) * DAY).toISOString() },
    [periodChoice, dates],
  );
  const report = useGet<AlarmReport>(withQuery("/reports/alerts", { ward: wardId, ...period }));
  const getWardName = (id: string) => wards.find((ward) => ward.id === id)?.name || id || "No ward";
  const shown = report.data;
  const actions = shown && (
    <>
      <Button onClick={() => print()}>Print</Button>
      <LinkButton
        icon="download"
        href={API_BASE_PATH + withQuery("/reports/alerts/export", { ward: wardId, from: shown.from, to: shown.to })}
        download="alert-report.csv"
      >
        Download CSV
      </LinkButton>
    </>
  );
  const renderDateField = (name: keyof typeof dates, label: string) => (
    <Field
      label={label}
      type="date"
      value={dates[name]}
      onChange={(event) => setDates({ ...dates, [name]: event.currentTarget.value })}
    />
  );
  return (
    <Page
      title="Alarm report"
      subtitle={
        shown &&
        `${wardId ? getWardName(wardId) : "All your wards"}, ${formatDateTime(shown.from)} to ${formatDateTime(shown.to)}`
      }
      actions={actions}
    >
      <div class="toolbar screen-only">
        <Select
          label="Ward"
          value={wardId}
          options={[["", "All your wards"], ...wards.map((ward): [string, string] => [ward.id, getWardName(ward.id)])]}
          onChange={(event) => setWardId(event.currentTarget.value)}
        />
        <Select
          label="Period"
          value={periodChoice}
          options={PERIOD_OPTIONS}
          onChange={(event) => setPeriodChoice(event.currentTarget.value)}
        />
        {periodChoice === "dates" && renderDateField("first", "First day")}
        {periodChoice === "dates" && renderDateField("last", "Last day")}
      </div>
      <AsyncContent state={report}>{(data) => <ReportSections report={data} getWardName={getWardName} />}</AsyncContent>
    </Page>
  );
}
