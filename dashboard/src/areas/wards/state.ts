import { useLayoutEffect, useState } from "preact/hooks";
import { findPanel, loadUnknownMeasures } from "@/lib/catalog";
import { getServerTime } from "@/lib/clock";
import { type FeedStatus, subscribeToWard } from "@/lib/stream";
import { applyAlertEvent, applyLatestValues } from "@/lib/tile";
import type { Alert, Heartbeat, Tile, Ward } from "@/lib/types";

export interface BoardState {
  ward: Ward;
  /** Undefined until the first snapshot. Tiles are immutable: an update replaces the tile object. */
  beds?: Tile[];
  /** The measures on each tile, in order. */
  layout?: string[];
  /** The open alerts that have no patient. */
  orphanAlerts?: Alert[];
  feed: FeedStatus;
  /** The server time at which the feed was last reported live. */
  lastLiveAt?: number;
  lastHeartbeat?: Heartbeat;
}

/** Readings, scores and heartbeats are rendered in batches at this interval. Other events are rendered immediately. */
const RENDER_INTERVAL_MS = 250;

/** Subscribes to a ward's event stream, and returns the board's current state. */
export function useBoardState(ward: Ward): BoardState {
  const [renderedState, setRenderedState] = useState<BoardState>({ ward, feed: "connecting" });

  useLayoutEffect(() => {
    let state = renderedState;
    let timer: number | undefined;

    function flushState() {
      clearTimeout(timer);
      timer = undefined;
      setRenderedState(state);
    }
    function updateState(fields: Partial<BoardState>, isUrgent = true) {
      state = { ...state, ...fields };
      if (isUrgent) flushState();
      else timer ??= setTimeout(flushState, RENDER_INTERVAL_MS);
    }
    function updateTile(patient: string, apply: (tile: Tile) => Tile, isUrgent?: boolean) {
      updateState(
        { beds: state.beds?.map((candidate) => (candidate.patient?.id === patient ? apply(candidate) : candidate)) },
        isUrgent,
      );
    }

    const unsubscribe = subscribeToWard(ward.id, {
      feed: (feed) =>
        updateState(feed === "live" ? { feed, lastLiveAt: getServerTime() } : { feed }, feed !== state.feed),
      heartbeat: (heartbeat) => updateState({ lastHeartbeat: heartbeat }, false),
      snapshot: ({ ward, beds, orphan_alerts }) => {
        const layout = ward.tile_measures ?? [];
        loadUnknownMeasures(layout.filter((name) => !findPanel(name)));
        updateState({ ward, beds, layout, orphanAlerts: orphan_alerts });
      },
      bed: (tile) =>
        updateState({ beds: state.beds?.map((candidate) => (candidate.key === tile.key ? tile : candidate)) }),
      news2: ({ patient, score }) => updateTile(patient, (tile) => ({ ...tile, score }), false),
      alert: (alert) =>
        alert.patient
          ? updateTile(alert.patient, (tile) => applyAlertEvent(tile, alert))
          : updateState({ orphanAlerts: applyAlertEvent({ alerts: state.orphanAlerts ?? [] }, alert).alerts }),
      reading: ({ patient, latest }) => updateTile(patient, (tile) => applyLatestValues(tile, latest), false),
    });
    return () => {
      unsubscribe();
      clearTimeout(timer);
    };
  }, [ward.id]);

  return renderedState;
}
