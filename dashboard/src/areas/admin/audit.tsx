import { useState } from "preact/hooks";
import { api, encodePath, type ListPage, withQuery } from "@/lib/api";
import type { Timestamp } from "@/lib/clock";
import { formatCount, formatDate, formatPatientName, formatTimeWithSeconds, toSentence } from "@/lib/format";
import { useAllPages, useGet, usePagedList } from "@/lib/load";
import { navigateTo, type PageProps } from "@/lib/router";
import type { PatientIdentity, Schemas } from "@/lib/types";
import {
  AsyncContent,
  Badge,
  Button,
  EmptyState,
  Field,
  Form,
  type FormValues,
  LinkButton,
  Notice,
  Pager,
  Table,
} from "@/ui";
import { AdminPage } from "./shared";
import { VerifyAuditLogDialog } from "./verify";

type AuditEntry = Schemas["AuditEntry"];

type AuditFilter = Record<"patient" | "actor" | "from" | "to", string>;

const getAuditPath = (filter: Partial<AuditFilter>) => withQuery("/admin/audit", filter);

/** Returns local midnight, dayOffset days after day (YYYY-MM-DD), as an RFC 3339 time, or null if day is invalid. */
function getStartOfDay(day: string, dayOffset = 0): string | null {
  const date = new Date(`${day}T00:00`);
  date.setDate(date.getDate() + dayOffset);
  return date.toJSON();
}

export function AuditPage({ query }: PageProps) {
  const [patient, actor, from, to] = ["patient", "actor", "from", "to"].map((name) => query.get(name) ?? "");
  const filter = { patient, actor, from, to } as AuditFilter;
  const period = { from: filter.from && getStartOfDay(filter.from), to: filter.to && getStartOfDay(filter.to, 1) };
  const auditEntries = usePagedList<AuditEntry>(withQuery("/audit", { patient, actor, ...period }));
  const [isVerifying, setIsVerifying] = useState(false);
  return (
    <AdminPage
      title="Audit"
      subtitle="Who looked at a patient, and what a user did. Your own look is recorded too."
      actions={<Button onClick={() => setIsVerifying(true)}>Check the log</Button>}
    >
      <AuditFilterForm key={query.toString()} filter={filter} reload={auditEntries.reload} />
      {patient && <PatientFilterNotice filter={filter} />}
      <AsyncContent state={auditEntries}>
        {(rows) => (
          <Table
            label="Audit log"
            rows={rows}
            getRowKey={(entry) => entry.id}
            emptyState={<EmptyState title="Nothing is on record" />}
            columns={[
              { title: "When", renderCell: (entry) => <TimeCell time={entry.time} /> },
              { title: "Who", renderCell: (entry) => <ActorCell entry={entry} /> },
              { title: "What", renderCell: (entry) => <ActionCell entry={entry} /> },
              { title: "Patients", renderCell: (entry) => <PatientIdsCell ids={entry.patients} />, hideOnPhone: true },
            ]}
          />
        )}
      </AsyncContent>
      <Pager list={auditEntries} />
      {isVerifying && <VerifyAuditLogDialog onClose={() => setIsVerifying(false)} />}
    </AdminPage>
  );
}

function AuditFilterForm({ filter, reload }: { filter: AuditFilter; reload(): void }) {
  const users = useAllPages<Schemas["UserView"]>("/users");
  const [matches, setMatches] = useState<{ patients: PatientIdentity[]; hasMore: boolean; nextFilter: AuditFilter }>();

  async function applyFilter(formValues: FormValues) {
    const patientQuery = formValues.getText("patient");
    const actor = formValues.getText("actor");
    const nextFilter = {
      patient: filter.patient,
      actor,
      from: formValues.getText("from"),
      to: formValues.getText("to"),
    };
    if (patientQuery) {
      // The search text is not put in the URL, because the browser stores URLs in its history.
      const { items, next } = await api.get<ListPage<PatientIdentity>>(
        withQuery("/patients", { q: patientQuery, limit: 10 }),
      );
      setMatches({ patients: items, hasMore: Boolean(next), nextFilter });
    } else if (getAuditPath(nextFilter) === getAuditPath(filter)) {
      reload();
    } else {
      navigateTo(getAuditPath(nextFilter));
    }
  }
  return (
    <div class="admin-filters stack">
      <Form submitLabel="Show" onSubmit={applyFilter}>
        <Field label="Patient" name="patient" type="search" placeholder="Name or record" />
        <Field label="User, token or display" name="actor" list="admin-actors" defaultValue={filter.actor} />
        <Field label="From" name="from" type="date" defaultValue={filter.from} />
        <Field label="To" name="to" type="date" defaultValue={filter.to} />
      </Form>
      <datalist id="admin-actors">
        {users.data?.map((user) => (
          <option key={user.id} value={`user:${user.id}`} label={user.name} />
        ))}
      </datalist>
      {matches && (
        <div class="row" role="status">
          {matches.patients.length ? "Which patient?" : "No patient matches."}
          {matches.patients.map((patient) => (
            <LinkButton
              key={patient.id}
              small
              href={`#${getAuditPath({ ...matches.nextFilter, patient: patient.id })}`}
            >
              {formatPatientName(patient)} · {patient.mrn}
            </LinkButton>
          ))}
          {matches.hasMore && "More patients match. Add a given name or a record number."}
        </div>
      )}
    </div>
  );
}

function PatientFilterNotice({ filter }: { filter: AuditFilter }) {
  const { data } = useGet<PatientIdentity>(encodePath`/patients/${filter.patient}`);
  const clearFilterLink = (
    <LinkButton small href={`#${getAuditPath({ ...filter, patient: "" })}`}>
      All patients
    </LinkButton>
  );
  return (
    <Notice action={clearFilterLink}>
      Who looked at, or changed, <strong>{data ? `${formatPatientName(data)} · ${data.mrn}` : filter.patient}</strong>
    </Notice>
  );
}

function TimeCell({ time }: { time: Timestamp }) {
  return (
    <time class="nowrap" dateTime={time}>
      {formatTimeWithSeconds(time)}
      <span class="admin-aside muted">{formatDate(time)}</span>
    </time>
  );
}

function ActorCell({ entry: { actor, address } }: { entry: AuditEntry }) {
  return (
    <>
      {actor ? <a href={`#${getAuditPath({ actor })}`}>{actor.replace(/^user:/, "")}</a> : "Not signed in"}
      <span class="admin-aside muted">{address}</span>
    </>
  );
}

function ActionCell({ entry }: { entry: AuditEntry }) {
  const details = [
    entry.count && formatCount(entry.count, "time"),
    entry.ward && `ward ${entry.ward}`,
    entry.subject,
    entry.detail,
  ];
  return (
    <>
      <div class="row">
        {toSentence(
          entry.action.replaceAll("-", " ").replace(/\b(hl7|fhir|ca|sso)\b/, (word) => word.toUpperCase()),
        ).slice(0, -1)}
        {entry.outcome === "begun" && <Badge>Begun</Badge>}
        {entry.outcome === "refused" && <Badge tone="danger">Refused</Badge>}
        {entry.outcome === "failed" && <Badge>Failed</Badge>}
        {entry.emergency && <Badge tone="caution">Emergency access</Badge>}
      </div>
      <span class="admin-aside muted">{details.filter(Boolean).join(" · ")}</span>
    </>
  );
}

/** Lists patient ids, not names: fetching each name would add a patient access to the audit log. */
function PatientIdsCell({ ids = [] }: { ids?: string[] }) {
  const links = ids.map((patient) => (
    <a key={patient} class="admin-id" href={`#${getAuditPath({ patient })}`}>
      {patient.slice(0, 8)}
    </a>
  ));
  return ids.length > 2 ? (
    <details>
      <summary class="nowrap">{formatCount(ids.length, "patient")}</summary>
      <div class="row">{links}</div>
    </details>
  ) : (
    <div class="row">{links}</div>
  );
}
