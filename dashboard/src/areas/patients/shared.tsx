// Components and helpers shared by the patient pages.
import type { ComponentChildren, ComponentType } from "preact";
import { useState } from "preact/hooks";
import { encodePath } from "@/lib/api";
import { sortMeasureNames } from "@/lib/catalog";
import { getServerTime, MINUTE, type Timestamp, toMillis } from "@/lib/clock";
import { formatDateTime, formatPatientName } from "@/lib/format";
import { useWards } from "@/lib/load";
import { formatValue, getMeasureStyle } from "@/lib/measures";
import { useObservable } from "@/lib/observable";
import { lastWardId, temperatureUnit } from "@/lib/preferences";
import { currentLocation } from "@/lib/router";
import { canAccessWard, hasPermission } from "@/lib/session";
import type { PatientIdentity, Ward } from "@/lib/types";
import {
  AsyncContent,
  EmptyState,
  Field,
  type FormValues,
  LinkButton,
  Page,
  SegmentedControl,
  Select,
  Tabs,
} from "@/ui";
import { type BedLocation, type Patient, toTimestamp } from "./records";

export function PatientsLayout({ title, children }: { title: string; children: ComponentChildren }) {
  const tabs = [
    { label: "Search", path: "/patients" },
    { label: "Observations due", path: "/patients/due" },
    { label: "Unclaimed readings", path: "/patients/unclaimed" },
    { label: "Ward limits", path: "/patients/limits" },
    { label: "Import", path: "/patients/import" },
  ];
  const admitButton = hasPermission("changePatients") && (
    <LinkButton kind="primary" icon="plus" href="#/admit">
      Admit a patient
    </LinkButton>
  );
  return (
    <Page title={title} heading="Patients" actions={admitButton}>
      <Tabs label="Patients" tabs={tabs} />
      {children}
    </Page>
  );
}

export const toWardOptions = (wards: Ward[]) =>
  wards.map((candidate): [string, string] => [candidate.id, candidate.name || candidate.id]);

/** Formats a ward and a bed, as in "Acute medicine, bed 3". */
export function formatLocation({ ward, bed }: BedLocation, wards?: Ward[]): string {
  return `${wards?.find((candidate) => candidate.id === ward)?.name || ward}, ${bed ? `bed ${bed}` : "no bed"}`;
}

export function describePatientLocation(patient: Patient, wards?: Ward[]): string {
  return patient.ward ? formatLocation(patient, wards) : patient.stays.length ? "Discharged" : "Not admitted";
}

/** Passes children a selected ward id and the select that changes it. The default is the URL's ward, or lastWardId. */
export function WardSelection({
  children,
}: {
  children(ward: string, wardSelect: ComponentChildren): ComponentChildren;
}) {
  const [selectedWardId, setSelectedWardId] = useState(
    useObservable(currentLocation).query.get("ward") ?? lastWardId.value,
  );
  return (
    <AsyncContent state={useWards()}>
      {(allWards) => {
        const accessibleWards = allWards.filter((candidate) => canAccessWard(candidate.id));
        const ward = (accessibleWards.find((candidate) => candidate.id === selectedWardId) ?? accessibleWards[0])?.id;
        if (!ward) return <EmptyState title="You have no wards yet" />;
        const options = toWardOptions(accessibleWards);
        return children(
          ward,
          <Select
            label="Ward"
            value={ward}
            options={options}
            onChange={(event) => setSelectedWardId(event.currentTarget.value)}
          />,
        );
      }}
    </AsyncContent>
  );
}

export function WardScopedPage({ title, view: View }: { title: string; view: ComponentType<{ ward: string }> }) {
  return (
    <PatientsLayout title={title}>
      <WardSelection>
        {(ward, wardSelect) => (
          <>
            <div class="toolbar">{wardSelect}</div>
            <View key={ward} ward={ward} />
          </>
        )}
      </WardSelection>
    </PatientsLayout>
  );
}

export const PatientLink = ({ patient }: { patient: PatientIdentity }) => (
  <a href={encodePath`#/patients/${patient.id}`}>{formatPatientName(patient)}</a>
);

export function TemperatureUnitControl() {
  return (
    <SegmentedControl
      label="Temperature unit"
      value={useObservable(temperatureUnit)}
      onChange={(unit) => temperatureUnit.set(unit)}
      options={[
        ["C", "°C"],
        ["F", "°F"],
      ]}
    />
  );
}

/** Formats min and max as "64–98", or as "72" if both round to the same value. */
export function formatValueRange(name: string, min: number, max: number): string {
  return [...new Set([formatValue(name, min), formatValue(name, max)])].join("–");
}

export const describeValues = (values: Record<string, number | null>, doubtful: string[] = []): string =>
  sortMeasureNames(Object.keys(values))
    .map(
      (name) =>
        `${getMeasureStyle(name).abbreviation} ${doubtful.includes(name) ? "?" : formatValue(name, values[name])}`,
    )
    .join(" · ");

function toLocalInputValue(time: Timestamp | number): string {
  const timeMs = toMillis(time);
  return toTimestamp(timeMs - new Date(timeMs).getTimezoneOffset() * MINUTE).slice(0, 19);
}

export function TimeField(props: {
  label: string;
  name: string;
  initialTime?: Timestamp | number;
  hint?: string;
  required?: boolean;
}) {
  const { initialTime, ...fieldProps } = props;
  const [originalTime] = useState(initialTime);
  return (
    <>
      <Field
        {...fieldProps}
        type="datetime-local"
        step={1}
        defaultValue={originalTime ? toLocalInputValue(originalTime) : ""}
      />
      <input
        type="hidden"
        name={`${fieldProps.name}.first`}
        value={originalTime ? toTimestamp(toMillis(originalTime)) : ""}
      />
    </>
  );
}

/**
 * Reads a TimeField. An unedited field returns its original time, which preserves the milliseconds and the UTC offset
 * during a daylight saving change.
 */
export function readTimeField(formValues: FormValues, name: string): Timestamp | undefined {
  const text = formValues.getText(name);
  const originalTime = formValues.getText(`${name}.first`);
  if (!text) return undefined;
  return originalTime && Date.parse(toLocalInputValue(originalTime)) === Date.parse(text)
    ? originalTime
    : toTimestamp(Date.parse(text));
}

/** Reads the TimeFields named "from" and "to", and throws unless from is before to. */
export function readPeriod(formValues: FormValues): { from?: Timestamp; to?: Timestamp } {
  const from = readTimeField(formValues, "from");
  const to = readTimeField(formValues, "to");
  if (from && to && toMillis(from) >= toMillis(to)) throw new Error("The period must start before it ends.");
  return { from, to };
}

/** Like readPeriod, but also throws if an edited time is in the future: such a link would match no current reading. */
export function readPastPeriod(formValues: FormValues): { from?: Timestamp; to?: Timestamp } {
  const period = readPeriod(formValues);
  for (const [name, time] of Object.entries(period)) {
    if (time && time !== formValues.getText(`${name}.first`) && toMillis(time) > getServerTime() + MINUTE) {
      throw new Error(`${formatDateTime(time)} is in the future. Check the date. Nothing was changed.`);
    }
  }
  return period;
}
