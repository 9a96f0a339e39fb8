import { useMemo } from "preact/hooks";
import { formatPatientAge } from "@/lib/age";
import { describeAlertResponse, formatAlertTitle, isPaused, isSounding } from "@/lib/alerts";
import { encodePath, withQuery } from "@/lib/api";
import { elapsedSeconds } from "@/lib/clock";
import { formatCountdown, formatPatientName, formatTime } from "@/lib/format";
import { isOverdue, listUrgentFindings } from "@/lib/score";
import { hasPermission } from "@/lib/session";
import { formatBedName, getActiveAbsence, isCurrent } from "@/lib/tile";
import type { Alert, PatientIdentity, Tile } from "@/lib/types";
import { AcknowledgeButton, Icon, PriorityMark } from "@/ui";
import { AlertStripButton } from "@/waveforms/board-traces";
import { TileTraces } from "@/waveforms/tile-traces";
import { BatteryLevel } from "./battery";
import { BedNurse } from "./coverage";
import { ScoreAndLimitFlags, ScoreChip } from "./tile-score";
import { VitalSigns } from "./vitals";

export const getAdmitUrl = (ward: string, bed?: string): string => withQuery("#/admit", { ward, bed });

interface TileProps {
  ward: string;
  tile: Tile;
  /** The measures that the ward has chosen. */
  layout: string[];
  isLive: boolean;
  onOpen(patient: string): void;
}

/** One bed on the board. It re-renders when tile or isLive changes, and once a second to update ages. */
export function BedTile(props: TileProps) {
  const { tile, layout, isLive } = props;
  return useMemo(
    () => (tile.patient ? <OccupiedTile {...props} patient={tile.patient} /> : <VacantTile {...props} />),
    [tile, layout, isLive, elapsedSeconds.value],
  );
}

function VacantTile({ ward, tile }: TileProps) {
  return (
    <section class="tile vacant" aria-label={formatBedName(tile)}>
      <div class="tile-face">
        <div class="tile-head">
          <span class="tile-bed">{tile.bed}</span>
          <span class="tile-name">Empty</span>
        </div>
        {hasPermission("changePatients") && (
          <a class="tile-admit" href={getAdmitUrl(ward, tile.bed)} aria-label={`Admit to bed ${tile.bed}`}>
            <Icon name="plus" /> Admit
          </a>
        )}
      </div>
    </section>
  );
}

function OccupiedTile({ ward, tile, patient, layout, isLive, onOpen }: TileProps & { patient: PatientIdentity }) {
  const [mostUrgentAlert] = tile.alerts;
  const unacknowledgedAlert = tile.alerts.find((alert) => !alert.acknowledged);
  const displayedAlert = tile.alerts.find(isSounding) ?? unacknowledgedAlert ?? mostUrgentAlert;
  const name = formatPatientName(patient);
  return (
    <section
      class="tile"
      aria-label={formatBedName(tile)}
      data-worst={mostUrgentAlert?.priority}
      data-waiting={unacknowledgedAlert?.priority}
    >
      <div class="tile-face">
        <div class="tile-head">
          <button
            type="button"
            class="tile-open"
            aria-label={`${formatBedName(tile)}: details`}
            onClick={() => onOpen(patient.id)}
          >
            <span class="tile-bed">{tile.bed || "No bed"}</span>
          </button>
          <span class="tile-name identity">
            {hasPermission("readPatients") ? (
              <a href={encodePath`#/patients/${patient.id}`} title={name}>
                {name}
              </a>
            ) : (
              name
            )}
          </span>
          <BatteryLevel tile={tile} />
          {isOverdue(tile.score) && <span class="tile-overdue">Overdue</span>}
          <ScoreChip tile={tile} />
        </div>
        <TileFlags ward={ward} tile={tile} />
        <TileTraces tile={tile} />
        <VitalSigns tile={tile} layout={layout} isLive={isLive} />
        {displayedAlert ? (
          <AlertFooter key={displayedAlert.id} alert={displayedAlert} tile={tile} />
        ) : (
          <IdentityFooter tile={tile} patient={patient} />
        )}
      </div>
    </section>
  );
}

/** Shows urgent findings, absence, and which score and limits apply, which stay visible when the tile has an alert. */
function TileFlags({ ward, tile }: { ward: string; tile: Tile }) {
  const score = tile.score;
  const absence = getActiveAbsence(tile);
  return (
    <div class="tile-flags">
      {score && listUrgentFindings(score).map((finding) => <strong key={finding}>{finding}</strong>)}
      {absence && (
        <strong>
          Away<span class="tile-wide-only"> until {formatTime(absence.until)}</span>
        </strong>
      )}
      <ScoreAndLimitFlags tile={tile} />
      <BedNurse ward={ward} tile={tile} />
    </div>
  );
}

function AlertFooter({ alert, tile }: { alert: Alert; tile: Tile }) {
  const otherAlertCount = tile.alerts.length - 1;
  const isValueUnavailable = alert.condition === "breach" && !isCurrent(tile.values[alert.measure]);
  return (
    <div class={`tile-foot tile-alert tone-${alert.priority}`} data-acknowledged={Boolean(alert.acknowledged)}>
      <PriorityMark priority={alert.priority} />
      <strong>
        {formatAlertTitle(alert, isValueUnavailable)}
        {alert.time_uncertain && ", time uncertain"}
      </strong>
      {alert.silenced && (
        <span class="tile-pause" title="Silenced at the bedside">
          <Icon name="mute" />
          <span class="visually-hidden">Silenced at the bedside</span>
        </span>
      )}
      {otherAlertCount > 0 && (
        <span>
          +{otherAlertCount}
          <span class="visually-hidden"> more</span>
        </span>
      )}
      {alert.acknowledged && (
        <span class="tile-response" title={describeAlertResponse(alert)}>
          <Icon name="check" />
          <span class="visually-hidden">Acknowledged by </span>
          <span>{alert.acknowledged_by}</span>
        </span>
      )}
      {!alert.acknowledged && alert.paused_until && isPaused(alert) && (
        <span class="tile-pause tabular-figures" title={describeAlertResponse(alert)}>
          <Icon name="pause" />
          <span class="visually-hidden">Paused for </span>
          {formatCountdown(alert.paused_until)}
        </span>
      )}
      <AlertStripButton alert={alert} tile={tile} />
      {!alert.acknowledged && hasPermission("care") && (
        <AcknowledgeButton alert={alert} aria-label={`Acknowledge ${alert.message}`}>
          <span class="tile-wide-only">Acknowledge</span>
        </AcknowledgeButton>
      )}
    </div>
  );
}

function IdentityFooter({ tile, patient }: { tile: Tile; patient: PatientIdentity }) {
  return (
    <div class="tile-foot">
      <span class="identity">
        {[patient.birth_date && formatPatientAge(patient.birth_date), patient.mrn].filter(Boolean).join(" · ")}
      </span>
      {tile.devices.length === 0 && <strong>No device</strong>}
    </div>
  );
}
