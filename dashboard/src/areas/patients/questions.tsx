import { useState } from "preact/hooks";
import { api, encodePath, withQuery } from "@/lib/api";
import { CARDIAC_RATES, listMeasures } from "@/lib/catalog";
import { DAY, getServerTime, HOUR, MINUTE, type Timestamp, toMillis } from "@/lib/clock";
import { formatCount, formatDateTime, formatPatientName } from "@/lib/format";
import { formatValue, fromDisplayUnit, getDisplayUnit, getMeasureStyle } from "@/lib/measures";
import { useObservable } from "@/lib/observable";
import { temperatureUnit } from "@/lib/preferences";
import type { Schemas } from "@/lib/types";
import { Card, EmptyState, Field, Form, type FormValues, Notice, Page, Select, Table } from "@/ui";
import { type TimeSpan, toTimestamp } from "./records";
import { readTimeField, TimeField, WardSelection } from "./shared";

type BreachList = Schemas["BreachList"];

const createTrailingPeriod = (durationMs: number) => (): TimeSpan => ({
  from: getServerTime() - durationMs,
  to: getServerTime(),
});

/** Returns the span from 20:00 yesterday to 08:00 today, or to the current time if that is earlier. */
function getLastNight(): TimeSpan {
  const evening = new Date(getServerTime());
  const morning = new Date(getServerTime());
  evening.setDate(evening.getDate() - 1);
  return { from: evening.setHours(20, 0, 0, 0), to: Math.min(getServerTime(), morning.setHours(8, 0, 0, 0)) };
}

const PRESET_PERIODS: Record<string, () => TimeSpan> = {
  "The last 12 hours": createTrailingPeriod(12 * HOUR),
  "Last night, 20:00 to 08:00": getLastNight,
  "The last 24 hours": createTrailingPeriod(DAY),
  "The last 7 days": createTrailingPeriod(7 * DAY),
};
const CUSTOM_PERIOD_LABEL = "Between two times";

export function QuestionsPage() {
  useObservable(temperatureUnit);
  const [measureName, setMeasureName] = useState(listMeasures()[0]?.name ?? "");
  const [period, setPeriod] = useState("The last 12 hours");
  const [result, setResult] = useState<{
    ward: string;
    measureName: string;
    queryDescription: string;
    breaches: BreachList;
  }>();
  async function searchBreaches(ward: string, formValues: FormValues) {
    setResult(undefined);
    const side = formValues.getText("side");
    const threshold = formValues.getText("level");
    const span = PRESET_PERIODS[period]?.() ?? {
      from: toMillis(readTimeField(formValues, "from") ?? 0),
      to: toMillis(readTimeField(formValues, "to") ?? 0),
    };
    const query = {
      measure: measureName,
      [side]: fromDisplayUnit(measureName, Number(threshold)),
      from: toTimestamp(span.from),
      to: toTimestamp(span.to),
      limit: 10_000,
    };
    const label = CARDIAC_RATES.includes(measureName) ? "Heart rate or pulse" : getMeasureStyle(measureName).label;
    const queryDescription = `${label} ${side} ${threshold} ${getDisplayUnit(measureName)}, from ${formatDateTime(span.from)} to ${formatDateTime(span.to)}`;
    setResult({
      ward,
      measureName,
      queryDescription,
      breaches: await api.get<BreachList>(withQuery(encodePath`/wards/${ward}/breaches`, query)),
    });
  }
  return (
    <Page title="Questions" subtitle="Who on a ward had a value past a threshold?">
      <WardSelection>
        {(ward, wardSelect) => (
          <>
            <Card>
              <Form submitLabel="Find patients" onSubmit={(formValues) => searchBreaches(ward, formValues)}>
                <div class="fields">
                  {wardSelect}
                  <Select
                    label="Measure"
                    value={measureName}
                    options={listMeasures().map(({ name, label }) => [name, label])}
                    onChange={(event) => setMeasureName(event.currentTarget.value)}
                  />
                  <Select
                    label="Was"
                    name="side"
                    options={[
                      ["above", "Above"],
                      ["below", "Below"],
                    ]}
                  />
                  <Field
                    key={measureName}
                    label={`Threshold (${getDisplayUnit(measureName)})`}
                    name="level"
                    type="number"
                    step="any"
                    required
                  />
                  <Select
                    label="During"
                    value={period}
                    options={[...Object.keys(PRESET_PERIODS), CUSTOM_PERIOD_LABEL].map((label) => [label, label])}
                    onChange={(event) => setPeriod(event.currentTarget.value)}
                  />
                </div>
                {period === CUSTOM_PERIOD_LABEL && (
                  <div class="fields">
                    <TimeField label="From" name="from" initialTime={getServerTime() - DAY} required />
                    <TimeField label="Until" name="to" initialTime={getServerTime()} required />
                  </div>
                )}
              </Form>
            </Card>
            {result?.ward === ward && <BreachResults {...result} />}
          </>
        )}
      </WardSelection>
    </Page>
  );
}

function BreachResults({
  measureName,
  queryDescription,
  breaches,
}: {
  measureName: string;
  queryDescription: string;
  breaches: BreachList;
}) {
  const getChartWindowQuery = (first: Timestamp) => ({ end: toMillis(first) + 45 * MINUTE, length: HOUR });
  return (
    <>
      <p role="status">
        <strong>
          {breaches.items.length} of {formatCount(breaches.checked, "patient")}.
        </strong>{" "}
        {queryDescription}.
      </p>
      {breaches.withheld > 0 && (
        <Notice tone="caution">
          Not searched: {formatCount(breaches.withheld, "patient")} who were here then, and have since gone to a ward
          that is not yours.
        </Notice>
      )}
      <Table
        label="Patients found"
        rows={breaches.items}
        getRowKey={(row) => row.patient.id}
        emptyState={<EmptyState title="No such value is on record" />}
        columns={[
          {
            title: "Patient",
            renderCell: (row) => (
              <a href={withQuery(encodePath`#/patients/${row.patient.id}`, getChartWindowQuery(row.first))}>
                {formatPatientName(row.patient)}
              </a>
            ),
          },
          { title: "Record", hideOnPhone: true, renderCell: (row) => row.patient.mrn },
          { title: "Bed then", renderCell: (row) => row.bed },
          { title: "First", renderCell: (row) => formatDateTime(row.first) },
          {
            title: `Worst (${getDisplayUnit(measureName)})`,
            kind: "number",
            renderCell: (row) => formatValue(measureName, row.worst),
          },
          {
            title: "Readings",
            kind: "number",
            hideOnPhone: true,
            renderCell: (row) => row.count.toLocaleString("en-GB"),
          },
        ]}
      />
    </>
  );
}
