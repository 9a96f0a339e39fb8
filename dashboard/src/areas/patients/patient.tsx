import { useState } from "preact/hooks";
import { api, encodePath, withQuery } from "@/lib/api";
import { getServerTime, HOUR, MINUTE, SECOND, toMillis } from "@/lib/clock";
import { formatBirthDateAndAge, formatPatientName } from "@/lib/format";
import { useGet, useLoad, useReloadOnChange, useWards } from "@/lib/load";
import { useObservable } from "@/lib/observable";
import { temperatureUnit } from "@/lib/preferences";
import { navigateTo, type PageProps } from "@/lib/router";
import { canAccessWard, hasPermission, useSession } from "@/lib/session";
import {
  AlertList,
  AsyncContent,
  Button,
  Card,
  EmptyState,
  LinkButton,
  Notice,
  ObservationDialog,
  OutageBanner,
  Page,
  Tabs,
} from "@/ui";
import { DischargeDialog, PatientDetailsDialog, TransferOrAdmitDialog } from "./admit";
import { VitalsCharts } from "./charts";
import { LatestValues, ScoreCard } from "./current-status";
import { HandoverSheet } from "./handover";
import { HoldNotices } from "./holds";
import { LimitsForm } from "./limits";
import { DeviceLinksTable, LinkDeviceDialog } from "./links";
import { type PatientLiveState, usePatientLiveState } from "./live-state";
import { ObservationsTable } from "./observations";
import type { AlertPolicy, DeviceLink, Patient } from "./records";
import { PatientScoreChart } from "./score";
import { describePatientLocation, TemperatureUnitControl } from "./shared";
import { AlertHistory, ExportDialog, ReadingsTable, StaysTable } from "./tables";
import { type TimeWindow, TimeWindowControls, toTimeSpan, toTimeWindow } from "./time-window";
import { WaveformsTab } from "./waveforms";

interface PatientRecord {
  patient: Patient;
  links: DeviceLink[];
  policy?: AlertPolicy;
}

const TAB_LABELS = [
  "Charts",
  "Waveforms",
  "Table",
  "Alerts",
  "Observations",
  "Score",
  "Devices",
  "Limits",
  "Stays",
  "Handover",
];

const DIALOG_COMPONENTS = {
  link: LinkDeviceDialog,
  move: TransferOrAdmitDialog,
  discharge: DischargeDialog,
  details: PatientDetailsDialog,
};

type DialogName = keyof typeof DIALOG_COMPONENTS | "observe";

async function loadPatientRecord(id: string, signal: AbortSignal): Promise<PatientRecord> {
  const [patient, links] = await Promise.all([
    api.get<Patient>(encodePath`/patients/${id}`, signal),
    api.getAllPages<DeviceLink>(encodePath`/patients/${id}/links`, signal),
  ]);
  return {
    patient,
    links,
    policy: patient.ward ? await api.get<AlertPolicy>(encodePath`/patients/${id}/limits`, signal) : undefined,
  };
}

export function PatientPage({ params: { id = "" }, query }: PageProps) {
  useObservable(temperatureUnit);
  const record = useLoad(id, (signal) => loadPatientRecord(id, signal));
  const ward = record.data?.patient.ward;
  const liveState = usePatientLiveState(record.data?.patient.id ?? id, ward);
  useSession();
  useReloadOnChange(record, Boolean(ward && !canAccessWard(ward))); // after access is lost, the failed reload clears the page
  useReloadOnChange(record, liveState.recordChangeCount, 200);
  const [dialog, setDialog] = useState<DialogName>();
  const wards = useWards().data;
  if (!record.data) {
    return (
      <Page title="Patient">
        <AsyncContent state={record}>{() => null}</AsyncContent>
      </Page>
    );
  }
  const { patient } = record.data;
  const Dialog = dialog && dialog !== "observe" && DIALOG_COMPONENTS[dialog];
  const renderDialogButton = (name: DialogName, label: string, isPrimary = false) => (
    <Button key={name} kind={isPrimary ? "primary" : undefined} onClick={() => setDialog(name)}>
      {label}
    </Button>
  );
  const stayButtons = patient.ward
    ? [
        renderDialogButton("link", "Link a device"),
        renderDialogButton("move", "Transfer"),
        renderDialogButton("discharge", "Discharge"),
      ]
    : [renderDialogButton("move", patient.stays.length ? "Readmit" : "Admit", true)];
  const locationText = describePatientLocation(patient, wards);
  const subtitle = (
    <span class="patients-identity">
      <span>
        Born <b>{formatBirthDateAndAge(patient)}</b>
      </span>
      <span>
        Record <b>{patient.mrn}</b>
      </span>
      {patient.ward ? <a href={encodePath`#/wards/${patient.ward}`}>{locationText}</a> : <b>{locationText}</b>}
    </span>
  );
  return (
    <Page
      title="Patient"
      heading={formatPatientName(patient)}
      subtitle={subtitle}
      actions={[
        patient.ward && hasPermission("care") && renderDialogButton("observe", "Enter observations", true),
        hasPermission("changePatients") && stayButtons,
      ]}
    >
      <AsyncContent state={record}>
        {(data) => (
          <PatientRecordView
            {...data}
            liveState={liveState}
            query={query}
            onDone={record.reload}
            onEdit={() => setDialog("details")}
          />
        )}
      </AsyncContent>
      {!patient.ward && <AdmissionPoller patient={patient} reload={record.reload} />}
      {dialog === "observe" && (
        <ObservationDialog
          patient={patient}
          score={liveState.tile?.score}
          onDone={record.reload}
          onClose={() => setDialog(undefined)}
        />
      )}
      {Dialog && <Dialog patient={patient} onDone={record.reload} onClose={() => setDialog(undefined)} />}
    </Page>
  );
}

/**
 * Polls the record of a patient who is on no ward, and so on no event stream, and calls reload when it changes. Each
 * poll is audited.
 */
function AdmissionPoller({ patient, reload }: { patient: Patient; reload(): void }) {
  const { data = patient, error } = useGet<Patient>(encodePath`/patients/${patient.id}`, 15 * SECOND);
  useReloadOnChange({ reload }, JSON.stringify([data, Boolean(error)]));
  return null;
}

function getInitialTimeWindow(patient: Patient, query: URLSearchParams): TimeWindow {
  const durationMs = Number(query.get("length")) || 6 * HOUR;
  const to = Number(query.get("end")) || toMillis(patient.stays.at(-1)?.discharged ?? getServerTime());
  const isRecentAdmission = getServerTime() - toMillis(patient.stays.at(-1)?.moves[0]?.at ?? 0) < HOUR;
  return toTimeWindow({
    from: to - (isRecentAdmission ? HOUR : durationMs),
    to: Math.min(to, getServerTime() + durationMs),
  });
}

function PatientRecordView(
  props: PatientRecord & { liveState: PatientLiveState; query: URLSearchParams; onDone(): void; onEdit(): void },
) {
  const { patient, links, policy, liveState, query, onDone } = props;
  const { id } = patient;
  const { tile, feed } = liveState;
  const [timeWindow, setTimeWindow] = useState(() => getInitialTimeWindow(patient, query));
  // A new stay resets the time window, which would otherwise stay fixed at the end of the previous stay.
  useReloadOnChange({ reload: () => setTimeWindow({ durationMs: HOUR }) }, patient.stays.at(-1)?.id);
  const [isExporting, setIsExporting] = useState(false);
  const activeTab = TAB_LABELS.find((name) => name.toLowerCase() === query.get("tab")) ?? "Charts";
  const getTabPath = (name: string) => withQuery(encodePath`/patients/${id}`, { tab: name.toLowerCase() });
  function showTimeOnCharts(time: number) {
    setTimeWindow(toTimeWindow({ from: time - 5 * MINUTE, to: time + 10 * MINUTE }));
    navigateTo(getTabPath("Charts"));
  }
  const isLive = feed === "live";
  return (
    <>
      {!isLive && feed !== "connecting" && (
        <OutageBanner title="Not live." action={null}>
          {feed === "crowded"
            ? "Too many tabs are following wards. Close one."
            : "Values and alerts may be out of date. Check the patient at the bedside."}
        </OutageBanner>
      )}
      {liveState.isHistoryDelayed && (
        <Notice tone="caution">
          The history is delayed. Readings are safe, but the charts and tables may lack the latest.
        </Notice>
      )}
      {tile && tile.alerts.length > 0 && <AlertList alerts={tile.alerts} />}
      <HoldNotices patient={patient} links={links} alerts={tile?.alerts ?? []} onDone={onDone} />
      {tile && Object.keys(tile.values).length > 0 && <LatestValues tile={tile} isLive={isLive} />}
      <div class="patients-body">
        <div class="stack">
          <Tabs
            label="The patient's record"
            tabs={TAB_LABELS.map((label) => ({ label, path: getTabPath(label) }))}
            currentPath={getTabPath(activeTab)}
          />
          {(activeTab === "Charts" || activeTab === "Table") && (
            <TimeWindowControls timeWindow={timeWindow} onTimeWindowChange={setTimeWindow} />
          )}
          {activeTab === "Charts" && (
            <VitalsCharts
              patientId={id}
              timeWindow={timeWindow}
              onTimeWindowChange={setTimeWindow}
              links={links}
              limits={policy?.effective}
              liveState={liveState}
            />
          )}
          {activeTab === "Waveforms" && (
            <WaveformsTab
              {...{ patient, timeWindow, links, liveState }}
              onTimeWindowChange={setTimeWindow}
              limits={policy?.effective}
            />
          )}
          {activeTab === "Table" && <ReadingsTable patientId={id} timeWindow={timeWindow} links={links} />}
          {activeTab === "Alerts" && (
            <AlertHistory
              patientId={id}
              reloadKey={`${liveState.recordChangeCount} ${liveState.alertChangeCount}`}
              onShow={showTimeOnCharts}
            />
          )}
          {activeTab === "Observations" && <ObservationsTable patient={patient} links={links} onDone={onDone} />}
          {activeTab === "Score" && <PatientScoreChart tile={tile} isLive={isLive} />}
          {activeTab === "Devices" && <DeviceLinksTable patient={patient} links={links} onDone={onDone} />}
          {activeTab === "Limits" &&
            (policy ? (
              <LimitsForm isForStay policy={policy} url={encodePath`/patients/${id}/limits`} onDone={onDone} />
            ) : (
              <EmptyState title="Limits end with a stay" />
            ))}
          {activeTab === "Stays" && <StaysTable patient={patient} />}
          {activeTab === "Handover" && <HandoverSheet patient={patient} tile={tile} policy={policy} />}
        </div>
        <div class="stack patients-side">
          {tile?.score && <ScoreCard tile={tile} score={tile.score} isLive={isLive} />}
          <div class="screen-only">
            <Card title="Record" actions={<TemperatureUnitControl />}>
              {tile && (
                <p class="muted">
                  {tile.devices.length ? `Linked to ${tile.devices.join(", ")}.` : "No device is linked."} This page
                  makes no sound: the ward board does.
                </p>
              )}
              <div class="row">
                <Button small icon="download" onClick={() => setIsExporting(true)}>
                  Export
                </Button>
                {hasPermission("changePatients") && (
                  <Button small onClick={props.onEdit}>
                    Edit details
                  </Button>
                )}
                {hasPermission("administer") && (
                  <LinkButton small href={withQuery("#/admin/audit", { patient: id })}>
                    Audit log
                  </LinkButton>
                )}
              </div>
            </Card>
          </div>
        </div>
      </div>
      {isExporting && (
        <ExportDialog
          patient={patient}
          span={toTimeSpan(timeWindow, getServerTime())}
          onClose={() => setIsExporting(false)}
        />
      )}
    </>
  );
}
