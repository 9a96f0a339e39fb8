import { useLayoutEffect, useState } from "preact/hooks";
import { compareByUrgency } from "@/lib/alerts";
import { useServerTime } from "@/lib/clock";
import { usePresenceReport } from "@/lib/coverage";
import { formatPatientName } from "@/lib/format";
import { useObservable } from "@/lib/observable";
import { lastWardId } from "@/lib/preferences";
import { boardWardId, hasPermission, useSession } from "@/lib/session";
import { isAudioRunning } from "@/lib/sound";
import { formatBedName } from "@/lib/tile";
import type { Alert, PatientIdentity, Ward } from "@/lib/types";
import { isLockOverdue } from "@/shell/idle";
import { AlertList, Dialog, EmptyState, LinkButton, ObservationDialog, useTitle } from "@/ui";
import { BoardTraces } from "@/waveforms/board-traces";
import { BedDialog, NotLiveNotice } from "./bed";
import { BoardHeader } from "./header";
import { DismissDeviceDialog, describeOrphanDevice, OrphanAlerts } from "./orphans";
import { useBoardGrid } from "./screen";
import { useBoardState } from "./state";
import { BedTile, getAdmitUrl } from "./tile";

export function WardBoard({ ward }: { ward: Ward }) {
  const board = useBoardState(ward);
  const { beds = [], layout = [], orphanAlerts = [] } = board;
  const grid = useBoardGrid(beds.length);
  const { role } = useSession();
  const areNamesHidden = useObservable(isLockOverdue);
  const [isAlertListOpen, setIsAlertListOpen] = useState(false);
  const [selectedPatientId, setSelectedPatientId] = useState<string | undefined>(undefined);
  const [patientToObserve, setPatientToObserve] = useState<PatientIdentity | undefined>(undefined);
  const [alertToDismiss, setAlertToDismiss] = useState<Alert | undefined>(undefined);
  useServerTime();
  usePresenceReport(ward.id, board.lastLiveAt, useObservable(isAudioRunning) ? { screen: "board" } : {});
  useTitle(board.ward.name);
  useLayoutEffect(() => {
    lastWardId.set(ward.id);
    boardWardId.set(ward.id);
    return () => boardWardId.set(undefined);
  }, [ward.id]);

  const isLive = board.feed === "live";
  const alerts = [...beds.flatMap((tile) => tile.alerts), ...orphanAlerts].sort(compareByUrgency);
  const findPatientTile = (patient?: string) => beds.find((tile) => patient && tile.patient?.id === patient);
  const selectedTile = findPatientTile(selectedPatientId);
  // Clears the selection when the patient leaves, so that their dialog does not reopen if they return.
  useLayoutEffect(() => setSelectedPatientId(selectedTile?.patient?.id), [!selectedTile]);

  function describeAlertLocation(alert: Alert) {
    if (!alert.patient) return describeOrphanDevice(alert);
    const tile = findPatientTile(alert.patient);
    return tile?.patient && `${formatBedName(tile)} · ${formatPatientName(tile.patient)}`;
  }

  return (
    <div
      class="board"
      data-feed={board.feed}
      data-fitted={Boolean(grid)}
      data-names-hidden={areNamesHidden}
      data-role={role}
    >
      <BoardHeader board={board} alerts={alerts} onShowAlerts={() => setIsAlertListOpen(true)} />
      <OrphanAlerts alerts={orphanAlerts} onDismiss={setAlertToDismiss} />
      {board.beds?.length === 0 ? (
        <EmptyState
          title="No one is on this ward"
          action={
            hasPermission("changePatients") && (
              <LinkButton kind="primary" href={getAdmitUrl(ward.id)}>
                Admit a patient
              </LinkButton>
            )
          }
        />
      ) : (
        <div class="board-beds" style={{ "--columns": grid?.columns, "--rows": grid?.rows }}>
          {beds.map((tile) => (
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
      )}
      {selectedTile?.patient && !areNamesHidden && (
        <BedDialog
          tile={selectedTile}
          patient={selectedTile.patient}
          isLive={isLive}
          onObserve={() => setPatientToObserve(selectedTile.patient)}
          onClose={() => setSelectedPatientId(undefined)}
        />
      )}
      <BoardTraces wardId={ward.id} tiles={beds} areNamesHidden={areNamesHidden} />
      {patientToObserve && !areNamesHidden && (
        <ObservationDialog
          patient={patientToObserve}
          score={beds.find((tile) => tile.patient?.id === patientToObserve.id)?.score}
          onClose={() => setPatientToObserve(undefined)}
        />
      )}
      {alertToDismiss && !areNamesHidden && (
        <DismissDeviceDialog
          ward={ward.id}
          device={alertToDismiss.device}
          onClose={() => setAlertToDismiss(undefined)}
        />
      )}
      {isAlertListOpen && !areNamesHidden && (
        <Dialog title={`Alerts on ${board.ward.name}`} wide onClose={() => setIsAlertListOpen(false)}>
          {!isLive && <NotLiveNotice />}
          {alerts.length ? (
            <AlertList alerts={alerts} renderLocation={describeAlertLocation} />
          ) : (
            <EmptyState title="No open alerts" />
          )}
        </Dialog>
      )}
    </div>
  );
}
