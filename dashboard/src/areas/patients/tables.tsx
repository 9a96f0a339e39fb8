// The tables of a patient's readings, alerts and stays, and the CSV export dialog.

import { useMemo } from "preact/hooks";
import { describeAlertDetails, describeAlertResponse, formatAlertTitle } from "@/lib/alerts";
import { API_BASE_PATH, api, encodePath, withQuery } from "@/lib/api";
import { sortMeasureNames } from "@/lib/catalog";
import { getServerTime, SECOND, toMillis } from "@/lib/clock";
import { formatDateTime, formatDayMonth, formatDuration, formatTimeWithSeconds } from "@/lib/format";
import { usePagedList, useReloadOnChange, useWards } from "@/lib/load";
import { formatValue, getDisplayUnit, getMeasureStyle } from "@/lib/measures";
import { useObservable } from "@/lib/observable";
import { temperatureUnit } from "@/lib/preferences";
import type { Alert, Reading } from "@/lib/types";
import {
  AsyncContent,
  Badge,
  EmptyState,
  FormDialog,
  type FormValues,
  Pager,
  PatientIdentifiers,
  PriorityMark,
  Table,
} from "@/ui";
import { AlertNotes, DeliveriesButton } from "@/ui/alert-responses";
import { STORAGE_DELAY_MS } from "./charts";
import { type DeviceLink, formatSourceName, type Patient, type TimeSpan, toTimestamp } from "./records";
import { formatLocation, readPeriod, TemperatureUnitControl, TimeField } from "./shared";
import type { TimeWindow } from "./time-window";

function renderValue({ values, doubtful }: Reading, name: string) {
  if (doubtful.includes(name)) return <Badge>Doubtful: {values[name]}</Badge>;
  if (values[name] === null) return <span class="muted">No value</span>;
  return name in values && formatValue(name, values[name]);
}

function renderCell(reading: Reading, name: string) {
  const original = reading.superseded?.[name];
  if (original === undefined) return renderValue(reading, name);
  return (
    <>
      <Badge>
        {name in reading.values ? "Corrected from" : "Withdrawn:"}{" "}
        {original === null ? "no value" : formatValue(name, original)}
      </Badge>{" "}
      {renderValue(reading, name)}
    </>
  );
}

export function ReadingsTable({
  patientId,
  timeWindow,
  links,
}: {
  patientId: string;
  timeWindow: TimeWindow;
  links: DeviceLink[];
}) {
  const from = useMemo(() => toTimestamp((timeWindow.end ?? getServerTime()) - timeWindow.durationMs), [timeWindow]);
  const url = withQuery(encodePath`/patients/${patientId}/readings`, {
    order: "newest",
    from,
    to: timeWindow.end && toTimestamp(timeWindow.end),
  });
  const readings = usePagedList<Reading>(url, 50, timeWindow.end ? undefined : 10 * SECOND);
  useReloadOnChange(readings, links, STORAGE_DELAY_MS);
  return (
    <>
      <AsyncContent state={readings}>
        {(rows) => (
          <Table
            label="Readings"
            rows={rows}
            getRowKey={(_, i) => i}
            emptyState={<EmptyState title="No readings in this period" />}
            columns={[
              {
                title: "Time",
                renderCell: (reading) => (
                  <span class="nowrap">
                    {formatDayMonth(reading.time)}, {formatTimeWithSeconds(reading.time)}{" "}
                    {reading.held && <Badge tone="caution">Held</Badge>}
                  </span>
                ),
              },
              ...sortMeasureNames(
                rows.flatMap((reading) => Object.keys({ ...reading.values, ...reading.superseded })),
              ).map((name) => ({
                title: `${getMeasureStyle(name).abbreviation} ${getDisplayUnit(name)}`,
                kind: "number" as const,
                renderCell: (reading: Reading) => renderCell(reading, name),
              })),
              {
                title: "Source",
                renderCell: (reading) => <span class="nowrap">{formatSourceName(reading.device)}</span>,
              },
            ]}
          />
        )}
      </AsyncContent>
      <Pager list={readings} />
    </>
  );
}

const OUTCOME_LABELS: Record<string, string> = {
  discharged: "Ended by discharge",
  reassigned: "Not this patient's: the link was corrected",
  withdrawn: "The sender corrected or withdrew the value",
  unlinked: "Ended by unlinking the device or removing the sensor",
  away: "Ended when marked as away",
  merged: "Replaced by another alert for the same finding",
  lost: "End not known: the system was restored",
};

function renderOutcome({ moved, ended, outcome, from }: Alert) {
  if (moved) return "Sounded for another patient, before the link was corrected";
  if (!ended) return <Badge tone="info">Open</Badge>;
  return OUTCOME_LABELS[outcome ?? ""] ?? `Ended after ${formatDuration(toMillis(ended) - toMillis(from))}`;
}

export function AlertTable({ alerts, onShow }: { alerts: Alert[]; onShow?(time: number): void }) {
  const renderTimeCell = (alert: Alert) =>
    onShow ? (
      <button
        type="button"
        class="patients-link"
        title="Show it on the charts"
        onClick={() => onShow(toMillis(alert.from))}
      >
        {formatDateTime(alert.from)}
      </button>
    ) : (
      formatDateTime(alert.from)
    );
  const renderAlertCell = (alert: Alert) => (
    <div
      class="patients-alert"
      data-struck={alert.outcome === "withdrawn" || (alert.outcome === "reassigned" && !alert.moved)}
    >
      <PriorityMark priority={alert.priority} />
      <div>
        <strong>{formatAlertTitle(alert)}</strong> <small class="muted">{describeAlertDetails(alert)}</small>
        <AlertNotes alert={alert} />
      </div>
    </div>
  );
  return (
    <Table
      label="Alert history"
      rows={alerts}
      getRowKey={(alert) => alert.id}
      emptyState={<EmptyState title="No alerts" />}
      columns={[
        { title: "From", renderCell: renderTimeCell },
        { title: "Alert", renderCell: renderAlertCell },
        { title: "Response", hideOnPhone: true, renderCell: describeAlertResponse },
        { title: "Outcome", renderCell: renderOutcome },
        {
          title: "Deliveries",
          kind: "actions",
          hideOnPhone: true,
          renderCell: (alert) => !alert.moved && <DeliveriesButton alert={alert} />,
        },
      ]}
    />
  );
}

export function AlertHistory({
  patientId,
  reloadKey,
  onShow,
}: {
  patientId: string;
  reloadKey: string;
  onShow(time: number): void;
}) {
  const alerts = usePagedList<Alert>(encodePath`/patients/${patientId}/alerts`, 50, 15 * SECOND);
  useReloadOnChange(alerts, reloadKey, STORAGE_DELAY_MS);
  return (
    <>
      <AsyncContent state={alerts}>{(rows) => <AlertTable alerts={rows} onShow={onShow} />}</AsyncContent>
      <Pager list={alerts} />
    </>
  );
}

export function StaysTable({ patient }: { patient: Patient }) {
  const wards = useWards().data;
  const events = patient.stays.flatMap((stay) => [
    ...stay.moves.map((move, i) => ({
      at: move.at,
      description: `${i ? "Moved" : "Admitted"} to ${formatLocation(move, wards)}`,
    })),
    ...(stay.discharged
      ? [{ at: stay.discharged, description: stay.void ? "Admission cancelled" : "Discharged" }]
      : []),
  ]);
  return (
    <Table
      label="Stays"
      rows={events.reverse()}
      getRowKey={(_, i) => i}
      emptyState={<EmptyState title="Never admitted" />}
      columns={[
        { title: "Time", renderCell: (event) => formatDateTime(event.at) },
        { title: "Event", renderCell: (event) => event.description },
      ]}
    />
  );
}

export function ExportDialog({ patient, span, onClose }: { patient: Patient; span: TimeSpan; onClose(): void }) {
  const unit = useObservable(temperatureUnit);
  // A native download streams to disk and reports truncation, but does not show the server's error message. One reading
  // is therefore requested first, so that the form shows any error.
  async function downloadExport(formValues: FormValues) {
    const period = readPeriod(formValues);
    await api.get(withQuery(encodePath`/patients/${patient.id}/readings`, { ...period, limit: 1 }));
    const href = withQuery(API_BASE_PATH + encodePath`/patients/${patient.id}/export`, {
      ...period,
      temperature: unit,
    });
    Object.assign(document.createElement("a"), { href, download: "" }).click();
  }
  return (
    <FormDialog title="Export readings" submitLabel="Download CSV" wide onSubmit={downloadExport} onClose={onClose}>
      <PatientIdentifiers patient={patient} />
      <div class="fields">
        <TimeField label="From" name="from" initialTime={span.from} hint="Empty for the beginning." />
        <TimeField label="Until" name="to" initialTime={span.to} hint="Empty for the end." />
      </div>
      <div>
        <TemperatureUnitControl />
      </div>
      <p class="muted">
        The file has the record number and the readings, with times in UTC. Held readings are left out. The export goes
        in the audit log.
      </p>
    </FormDialog>
  );
}
