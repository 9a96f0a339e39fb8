import { useEffect, useRef, useState } from "preact/hooks";
import { api, type ListPage, withQuery } from "@/lib/api";
import { formatBirthDateAndAge, formatCount, formatPatientName } from "@/lib/format";
import { useDebouncedValue, useLoad, usePagedList, useWards } from "@/lib/load";
import { canAccessWard } from "@/lib/session";
import { AsyncContent, Button, EmptyState, ErrorNotice, Field, Pager, Select, Table } from "@/ui";
import type { Patient } from "./records";
import { describePatientLocation, PatientLink, PatientsLayout, toWardOptions } from "./shared";

export function PatientSearchPage() {
  const [searchText, setSearchText] = useState("");
  const [ward, setWard] = useState("");
  const wards = useWards().data;
  const matchingPatients = usePagedList<Patient>(
    withQuery("/patients", { q: useDebouncedValue(searchText.trim()), ward }),
    25,
  );
  const toolbarRef = useRef<HTMLDivElement>(null);
  useEffect(() => toolbarRef.current?.querySelector("input")?.focus(), []);
  return (
    <PatientsLayout title="Patients">
      <div class="toolbar" ref={toolbarRef}>
        <Field
          label="Search"
          type="search"
          placeholder="Name, record number, birth date, bed or device"
          value={searchText}
          onInput={(event) => setSearchText(event.currentTarget.value)}
        />
        <Select
          label="Ward"
          value={ward}
          options={[
            ["", "Any, or discharged"],
            ...toWardOptions(wards?.filter((candidate) => canAccessWard(candidate.id)) ?? []),
          ]}
          onChange={(event) => setWard(event.currentTarget.value)}
        />
      </div>
      <p class="visually-hidden" role="status">
        {matchingPatients.data && `${formatCount(matchingPatients.data.length, "patient")} shown`}
      </p>
      <AsyncContent state={matchingPatients}>
        {(rows) => (
          <Table
            label="Patients"
            rows={rows}
            getRowKey={(patient) => patient.id}
            emptyState={
              <EmptyState title={searchText || ward ? "No patient on your wards matches" : "No patients yet"} />
            }
            columns={[
              { title: "Name", renderCell: (patient) => <PatientLink patient={patient} /> },
              { title: "Record", renderCell: (patient) => <span class="nowrap">{patient.mrn}</span> },
              { title: "Born", hideOnPhone: true, renderCell: (patient) => formatBirthDateAndAge(patient) },
              { title: "Where", renderCell: (patient) => describePatientLocation(patient, wards) },
            ]}
          />
        )}
      </AsyncContent>
      <Pager list={matchingPatients} />
    </PatientsLayout>
  );
}

/** Returns the first six patients that match searchText, which is debounced. */
export function usePatientMatches(searchText: string) {
  const searchQuery = useDebouncedValue(searchText.trim());
  return useLoad(searchQuery, async (signal) =>
    searchQuery
      ? (await api.get<ListPage<Patient>>(withQuery("/patients", { q: searchQuery, limit: 6 }), signal)).items
      : undefined,
  );
}

export function PatientPicker(props: { label: string; excludedPatientId?: string; onPick(patient: Patient): void }) {
  const [searchText, setSearchText] = useState("");
  const { data, error } = usePatientMatches(searchText);
  const wards = useWards().data;
  const matchingPatients = data?.filter((patient) => patient.id !== props.excludedPatientId);
  return (
    <div class="patients-picker">
      <Field
        label={props.label}
        type="search"
        required
        hint="Search by name, record number or bed."
        onInput={(event) => setSearchText(event.currentTarget.value)}
      />
      <ErrorNotice error={error} />
      {matchingPatients?.length === 0 && <p role="status">No patient on your wards matches.</p>}
      {matchingPatients?.map((patient) => (
        <Button key={patient.id} onClick={() => props.onPick(patient)}>
          {formatPatientName(patient)}
          <span class="muted">
            {formatBirthDateAndAge(patient)} · {patient.mrn} · {describePatientLocation(patient, wards)}
          </span>
        </Button>
      ))}
    </div>
  );
}
