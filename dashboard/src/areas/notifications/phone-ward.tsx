// One ward's part of My patients: the alerts that are sent to the user, and their beds.
import { useLayoutEffect, useState } from "preact/hooks";
import {
  compareByUrgency,
  describeAlertDetails,
  describeAlertResponse,
  formatAlertTitle,
  isPaused,
} from "@/lib/alerts";
import { api, encodePath, withQuery } from "@/lib/api";
import { type Coverage, useCoverage, usePresenceReport } from "@/lib/coverage";
import { formatPatientName, formatTime } from "@/lib/format";
import { formatValue, getDisplayUnit, getMeasureStyle } from "@/lib/measures";
import { useSession } from "@/lib/session";
import { formatBedName, isCurrent } from "@/lib/tile";
import type { Alert, Priority, Tile, Ward } from "@/lib/types";
import { Button, EmptyState, Notice, PriorityMark } from "@/ui";
import { AcknowledgeDialog } from "@/ui/alert-responses";
import { AlertStrip } from "@/waveforms/alert-strip";
import { BedDialog } from "../wards/bed";
import { CoverageBanners } from "../wards/coverage";
import { describeOrphanDevice } from "../wards/orphans";
import { useBoardState } from "../wards/state";
import { BedTile } from "../wards/tile";

/** What a ward needs the phone to sound for. The tone restarts when restartKey changes. */
export interface WardAlarm {
  /** The priority of the most urgent audible alert, if there is one. */
  priority?: Priority;
  isFeedLost: boolean;
  restartKey: string;
}

/** Reports whether bed is assigned to user, or to a nurse whose break user covers. */
function isUsersBed(coverage: Coverage, bed: string, user: string): boolean {
  const nurseId = coverage.beds?.[bed] ?? "";
  return nurseId === user || coverage.nurses[nurseId]?.responsible === user;
}

interface PhoneWardProps {
  ward: Ward;
  canSound: boolean;
  onAlarmChange(alarm: WardAlarm): void;
}

export function PhoneWard({ ward, canSound, onAlarmChange }: PhoneWardProps) {
  const { user = "", name } = useSession();
  const board = useBoardState(ward);
  const coverage = useCoverage(ward.id);
  const [alertToAcknowledge, setAlertToAcknowledge] = useState<Alert | undefined>(undefined);
  const { beds = [], layout = [], orphanAlerts = [] } = board;
  const isLive = board.feed === "live";

  const calls = coverage?.calls.filter((call) => call.user === user) ?? [];
  const unacknowledgedAlerts = [...beds.flatMap((tile) => tile.alerts), ...orphanAlerts]
    .filter((alert) => !alert.acknowledged)
    .sort(compareByUrgency);
  // A lagging monitor still raises alerts, but the phone stops reporting, so its coverage goes stale. Then, and while
  // no notifier answers, the phone sounds for the whole ward.
  const areCallsUnknown = coverage === null || board.feed === "behind";
  const calledAlerts = unacknowledgedAlerts.filter(
    (alert) => !alert.accepted && (areCallsUnknown || calls.some((call) => call.alert === alert.id)),
  );
  const acceptedAlerts = unacknowledgedAlerts.filter((alert) => alert.accepted_by === name);
  const received = calls
    .filter((call) => calledAlerts.some(({ id }) => id === call.alert))
    .map((call) => call.delivery);
  usePresenceReport(ward.id, board.lastLiveAt, canSound && isLive ? { screen: "phone", received } : {});

  const audibleAlert = calledAlerts.find((alert) => !(isPaused(alert) && alert.paused_by === name));
  const priority = isLive || board.feed === "behind" ? audibleAlert?.priority : undefined;
  const isFeedLost = !isLive && board.feed !== "connecting";
  const restartKey = received.join();
  useLayoutEffect(() => onAlarmChange({ priority, isFeedLost, restartKey }), [priority, isFeedLost, restartKey]);

  const [selectedPatientId, setSelectedPatientId] = useState<string | undefined>(undefined);
  const findTile = (patient?: string) => beds.find((tile) => patient && tile.patient?.id === patient);
  const selectedTile = findTile(selectedPatientId);
  const ownBeds = beds.filter(
    (tile) => tile.patient && (coverage === null || (coverage && isUsersBed(coverage, tile.bed, user))),
  );
  return (
    <section class="stack" aria-label={ward.name}>
      {[...calledAlerts, ...acceptedAlerts].map((alert) => (
        <CallCard
          key={alert.id}
          alert={alert}
          tile={findTile(alert.patient)}
          isLive={isLive}
          onAcknowledge={() => setAlertToAcknowledge(alert)}
        />
      ))}
      {isLive && <CoverageBanners ward={ward.id} isPagingFailing={board.lastHeartbeat?.paging_failing} />}
      <div class="board" data-feed={board.feed}>
        <ShiftHeading ward={ward} coverage={coverage} isLive={isLive} />
        <div class="phone-beds">
          {ownBeds.map((tile) => (
            <BedTile
              key={tile.key}
              ward={ward.id}
              tile={tile}
              layout={layout}
              isLive={isLive}
              onOpen={setSelectedPatientId}
            />
          ))}
        </div>
        {coverage && board.beds && ownBeds.length === 0 && (
          <EmptyState title="No patient is assigned to you">
            This phone sounds when an alert escalates to you.
          </EmptyState>
        )}
      </div>
      {selectedTile?.patient && (
        <BedDialog
          tile={selectedTile}
          patient={selectedTile.patient}
          isLive={isLive}
          onClose={() => setSelectedPatientId(undefined)}
        />
      )}
      {alertToAcknowledge && (
        <AcknowledgeDialog alert={alertToAcknowledge} onClose={() => setAlertToAcknowledge(undefined)} />
      )}
    </section>
  );
}

function ShiftHeading({ ward, coverage, isLive }: { ward: Ward; coverage?: Coverage | null; isLive: boolean }) {
  const { user = "" } = useSession();
  const self = coverage?.nurses[user];
  const buddy = self?.on_break ? coverage?.nurses[self.responsible ?? ""] : undefined;
  const toggleBreak = () => api.post(encodePath`/wards/${ward.id}/breaks`, { on_break: !self?.on_break });
  return (
    <>
      <div class="phone-shift">
        <div>
          <h2>{ward.name}</h2>
          {self && coverage?.until && <small class="muted">{`Until ${formatTime(coverage.until)}`}</small>}
        </div>
        <span class="board-live">{isLive ? "Live" : "Connecting"}</span>
        {self && <Button onClick={toggleBreak}>{self.on_break ? "End break" : "Take a break"}</Button>}
      </div>
      {self?.on_break && (
        <Notice tone={buddy?.live ? "info" : "caution"}>
          {buddy?.live
            ? `You are on a break. Your alerts go to ${buddy.name}.`
            : "You are on a break, and no buddy can be reached. Your alerts go on to the next person."}
        </Notice>
      )}
    </>
  );
}

interface CallCardProps {
  alert: Alert;
  tile?: Tile;
  isLive: boolean;
  onAcknowledge(): void;
}

function CallCard({ alert, tile, isLive, onAcknowledge }: CallCardProps) {
  const latest = tile?.values[alert.measure];
  const location = alert.patient ? formatBedName(alert) : describeOrphanDevice(alert);
  // The second click of a double click is ignored, because it would land on the next alert's button.
  const respond =
    (action: string, query = {}) =>
    (event: MouseEvent) =>
      event.detail < 2 && api.post(withQuery(encodePath`/alerts/${alert.id}/${action}`, query));
  return (
    <article
      class={`phone-call tone-${alert.priority}`}
      aria-label={`${location}: ${alert.message}`}
      data-accepted={Boolean(alert.accepted)}
    >
      <div class="phone-call-title" role="alert">
        <PriorityMark priority={alert.priority} />
        <strong>{`${location}: ${formatAlertTitle(alert)}`}</strong>
      </div>
      <div class="phone-call-body">
        {tile?.patient && <b class="identity">{formatPatientName(tile.patient)}</b>}
        {latest && (
          <p class="phone-call-value tabular-figures">
            <small>{`${getMeasureStyle(alert.measure).abbreviation} now`}</small>
            <b>{isLive && isCurrent(latest) ? formatValue(alert.measure, latest.value) : "–"}</b>
            <small>{getDisplayUnit(alert.measure)}</small>
          </p>
        )}
        <small class="muted">{describeAlertDetails(alert)}</small>
        <small>{describeAlertResponse(alert)}</small>
        <AlertStrip alert={alert} />
        <div class="phone-call-actions">
          {!alert.accepted && (
            <>
              <Button kind="primary" onClick={respond("accept", { raised: alert.raised })}>
                Accept
              </Button>
              <Button onClick={respond("pass-on")}>Pass on</Button>
            </>
          )}
          <Button kind={alert.accepted ? "primary" : undefined} icon="check" onClick={onAcknowledge}>
            Acknowledge…
          </Button>
        </div>
      </div>
    </article>
  );
}
