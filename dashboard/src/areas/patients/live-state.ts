// Filters a ward's event stream into the live state of one patient.
import { useEffect, useState } from "preact/hooks";
import { type FeedStatus, subscribeToWard } from "@/lib/stream";
import { applyAlertEvent, applyLatestValues } from "@/lib/tile";
import type { Reading, Tile } from "@/lib/types";

/** The size of the buffer of streamed readings. It must cover the interval between two trend reloads. */
const MAX_RECENT_READINGS = 2000;

export interface PatientLiveState {
  feed: FeedStatus;
  tile?: Tile;
  isHistoryDelayed: boolean;
  /** The most recently streamed readings, oldest first. */
  recentReadings: Reading[];
  /**
   * recordChangeCount increments when the stored stay, links, limits or rounds may have changed, and alertChangeCount
   * when the stored alerts may have. Pages use them as reload triggers.
   */
  recordChangeCount: number;
  alertChangeCount: number;
}

const INITIAL_STATE: PatientLiveState = {
  feed: "connecting",
  isHistoryDelayed: false,
  recentReadings: [],
  recordChangeCount: 0,
  alertChangeCount: 0,
};

export function usePatientLiveState(patientId: string, ward?: string): PatientLiveState {
  const [state, setState] = useState(INITIAL_STATE);
  useEffect(() => {
    if (!ward) return;
    const updateState = (computePatch: (previous: PatientLiveState) => Partial<PatientLiveState> | undefined | false) =>
      setState((previous) => {
        const patch = computePatch(previous);
        return patch ? { ...previous, ...patch } : previous;
      });
    const updateTile = (
      patient: string,
      computePatch: (tile: Tile, previous: PatientLiveState) => Partial<PatientLiveState>,
    ) => patient === patientId && updateState((previous) => previous.tile && computePatch(previous.tile, previous));
    const isPatientTile = (tile: Tile) => tile.patient?.id === patientId;

    const unsubscribe = subscribeToWard(ward, {
      feed: (feed) => updateState((previous) => previous.feed !== feed && { feed }),
      heartbeat: ({ history_delayed: isHistoryDelayed }) =>
        updateState(
          (previous) =>
            previous.isHistoryDelayed !== isHistoryDelayed && {
              isHistoryDelayed,
              recordChangeCount: previous.recordChangeCount + 1,
            },
        ),
      snapshot({ beds }) {
        const tile = beds.find(isPatientTile);
        updateState((previous) => ({
          tile,
          recordChangeCount: previous.recordChangeCount + Number(Boolean(previous.tile) || !tile),
        }));
      },
      bed: (tile) =>
        updateState(
          (previous) =>
            (isPatientTile(tile) || tile.key === previous.tile?.key) && {
              tile: isPatientTile(tile) ? tile : undefined,
              recordChangeCount: previous.recordChangeCount + 1,
            },
        ),
      news2: ({ patient, score }) => updateTile(patient, (tile) => ({ tile: { ...tile, score } })),
      reading: (reading) =>
        updateTile(reading.patient, (tile, previous) => ({
          tile: applyLatestValues(tile, reading.latest),
          recentReadings: [...previous.recentReadings.slice(-MAX_RECENT_READINGS), reading],
        })),
      alert: (alert) =>
        updateTile(alert.patient, (tile, previous) => ({
          tile: applyAlertEvent(tile, alert),
          alertChangeCount: previous.alertChangeCount + 1,
        })),
    });
    return () => {
      unsubscribe();
      setState(INITIAL_STATE);
    };
  }, [patientId, ward]);
  return state;
}
