import { describeLimitBasis } from "@/lib/age";
import { api, encodePath } from "@/lib/api";
import { sortMeasureNames } from "@/lib/catalog";
import { formatBirthDateAndAge, formatPatientName, formatTime } from "@/lib/format";
import { formatValue, getDisplayUnit, getMeasureStyle } from "@/lib/measures";
import { describeScore } from "@/lib/score";
import { hasPermission } from "@/lib/session";
import { formatBedName, getActiveAbsence, isStale } from "@/lib/tile";
import type { PatientIdentity, Tile } from "@/lib/types";
import {
  AlertList,
  Badge,
  Button,
  DescriptionList,
  Dialog,
  EmptyState,
  LinkButton,
  Notice,
  RelativeTime,
  ScorePartsTable,
  Table,
} from "@/ui";
import { BedTraces } from "@/waveforms/bed-traces";

const ABSENCE_OPTIONS_MINUTES = [15, 45, 120];

/** Repeats the board's "Not live" warning inside a dialog, whose backdrop dims the original. */
export const NotLiveNotice = () => (
  <Notice tone="danger">The board is not live. What is shown here may be out of date.</Notice>
);

/** Shows one patient's alerts, score and latest values. The board stays mounted behind it, so alarms still sound. */
export function BedDialog(props: {
  tile: Tile;
  patient: PatientIdentity;
  isLive: boolean;
  onObserve?(): void;
  onClose(): void;
}) {
  const { tile, patient, isLive } = props;
  const absence = getActiveAbsence(tile);
  const measureNames = sortMeasureNames(Object.keys(tile.values));
  return (
    <Dialog title={`${formatBedName(tile)} · ${formatPatientName(patient)}`} wide onClose={props.onClose}>
      {!isLive && <NotLiveNotice />}
      {/* Takes the initial focus, so that a held Enter key cannot acknowledge the first alert. */}
      <div tabIndex={-1} autofocus class="bed-facts">
        <DescriptionList
          items={{
            "Record number": patient.mrn,
            Born: patient.birth_date && formatBirthDateAndAge(patient),
            Away: absence ? `Until ${formatTime(absence.until)}, set by ${absence.by}` : "No",
            Limits: tile.limits && describeLimitBasis(tile.limits),
            Devices: tile.devices.join(", ") || "None linked",
          }}
        />
      </div>
      {tile.alerts.length > 0 && <AlertList alerts={tile.alerts} />}
      {tile.score && <p>{describeScore(tile.score)}</p>}
      <BedTraces tile={tile} patientId={patient.id} />
      <div class="setting">
        <AbsenceControls tile={tile} patient={patient} />
        <div class="row">
          {hasPermission("care") && props.onObserve && <Button onClick={props.onObserve}>Enter observations</Button>}
          {hasPermission("readPatients") && (
            <LinkButton href={encodePath`#/patients/${patient.id}`}>Patient's page</LinkButton>
          )}
        </div>
      </div>
      {tile.score && !tile.score.invalid && <ScorePartsTable tile={tile} score={tile.score} />}
      <div class="bed-values">
        <Table
          label="Newest values"
          rows={Object.entries(tile.values).sort(([a], [b]) => measureNames.indexOf(a) - measureNames.indexOf(b))}
          getRowKey={([name]) => name}
          emptyState={<EmptyState title="No readings in this stay yet" />}
          columns={[
            { title: "Measure", renderCell: ([name]) => getMeasureStyle(name).label },
            {
              title: "Value",
              renderCell: ([name, value]) => (
                <span class="row">
                  <strong>{formatValue(name, value.value)}</strong> <span class="muted">{getDisplayUnit(name)}</span>
                  {value.doubtful && <Badge>Doubtful</Badge>}
                  {isStale(value) && <Badge>Stale</Badge>}
                </span>
              ),
            },
            { title: "Measured", renderCell: ([, value]) => <RelativeTime time={value.time} /> },
            {
              title: "Device",
              hideOnPhone: true,
              renderCell: ([, value]) => (value.by_hand ? "By hand" : value.device),
            },
          ]}
        />
      </div>
    </Dialog>
  );
}

/**
 * Buttons that mark a patient as away or back. None moves when the state changes, so a repeated click hits no other.
 */
function AbsenceControls({ tile, patient }: { tile: Tile; patient: PatientIdentity }) {
  const absence = getActiveAbsence(tile);
  const setAbsence = (minutes: number) => api.put(encodePath`/patients/${patient.id}/away`, { minutes });
  if (!hasPermission("care")) return null;
  return (
    <div class="row" title="Holds back technical alerts. Alerts about the patient still sound.">
      <span class="muted">Away for</span>
      {ABSENCE_OPTIONS_MINUTES.map((minutes) => (
        <Button key={minutes} small aria-label={`Away for ${minutes} min`} onClick={() => setAbsence(minutes)}>
          {minutes} min
        </Button>
      ))}
      <Button small disabled={!absence} onClick={() => setAbsence(0)}>
        Back now
      </Button>
    </div>
  );
}
