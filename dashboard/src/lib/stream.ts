// The client for a ward's server-sent event stream. internal/rpcapi/monitorapi defines the events.

import { API_BASE_PATH, encodePath } from "./api";
import { SECOND, sleep, syncServerClock, toMillis } from "./clock";
import { type Coverage, setCoverage } from "./coverage";
import { refreshSession } from "./session";
import type { Alert, BoardSnapshot, Heartbeat, Schemas, Tile } from "./types";

/**
 * The state of a ward's stream. Values may be shown as current only while it is "live". "behind" means that the monitor
 * is lagging, and "crowded" that this browser has no free stream slot.
 */
export type FeedStatus = "connecting" | "live" | "behind" | "down" | "crowded";

interface WardEvents {
  snapshot: BoardSnapshot;
  bed: Tile;
  reading: Schemas["LiveReading"];
  alert: Alert;
  news2: Schemas["LiveScore"];
  heartbeat: Heartbeat;
  coverage: Coverage;
}

export type WardEventHandlers = { [Name in keyof WardEvents]?: (data: WardEvents[Name]) => void } & {
  feed?(state: FeedStatus): void;
};

/** The feed is reported as "down" after this long without a heartbeat. */
const HEARTBEAT_TIMEOUT_MS = 3 * SECOND;
/** The connection is reopened after this long without a heartbeat, because it can fail without an error event. */
const RECONNECT_TIMEOUT_MS = 8 * SECOND;
/** The drift allowed between the server's and the browser's clocks from one heartbeat to the next. */
const MAX_CLOCK_DRIFT_MS = 5;

/** Passes a ward's events to handlers, and reconnects after failures. It returns a function that unsubscribes. */
export function subscribeToWard(wardId: string, handlers: WardEventHandlers): () => void {
  const abortController = new AbortController();
  let watchdogTimer: number | undefined;

  // Uses setTimeout, because a hidden tab may throttle a repeating timer, but not one that an event sets.
  function resetWatchdog() {
    clearTimeout(watchdogTimer);
    watchdogTimer = setTimeout(() => abortController.signal.aborted || handlers.feed?.("down"), HEARTBEAT_TIMEOUT_MS);
  }
  function handleHeartbeat(heartbeat: Heartbeat) {
    resetWatchdog();
    handlers.feed?.(heartbeat.monitor_behind ? "behind" : "live");
    handlers.heartbeat?.(heartbeat);
  }
  async function streamWithReconnect() {
    resetWatchdog();
    for (let backoffMs = 250; ; backoffMs = Math.min(2 * backoffMs, 2 * SECOND)) {
      const connectedAt = performance.now();
      await readEventStream(wardId, { ...handlers, heartbeat: handleHeartbeat }, abortController.signal);
      if (abortController.signal.aborted) return;
      if (performance.now() - connectedAt > RECONNECT_TIMEOUT_MS) backoffMs = 250;
      refreshSession(); // EventSource hides the status, so check whether access was lost
      await sleep(backoffMs);
    }
  }
  async function acquireSlotAndStream() {
    while (!(await runWithStreamSlot(streamWithReconnect)) && !abortController.signal.aborted) {
      handlers.feed?.("crowded");
      await sleep(SECOND);
    }
  }

  acquireSlotAndStream();
  return () => abortController.abort();
}

/**
 * Reads one connection until it fails or signal aborts. EventSource's own retry is unused: it stops on an error status.
 */
function readEventStream(wardId: string, handlers: WardEventHandlers, signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    if (signal.aborted) return resolve();
    const source = new EventSource(API_BASE_PATH + encodePath`/wards/${wardId}/events`);
    let reconnectTimer = setTimeout(closeStream, RECONNECT_TIMEOUT_MS);
    let maxClockOffsetMs = Number.NEGATIVE_INFINITY;
    let lastClockStep: string | undefined;

    function closeStream() {
      source.close();
      clearTimeout(reconnectTimer);
      signal.removeEventListener("abort", closeStream);
      resolve();
    }
    // Reports whether an event arrived within HEARTBEAT_TIMEOUT_MS of the lowest latency seen. A slow link or a
    // buffering proxy delivers old heartbeats at a regular rate, and those must not count as live.
    function isTimely(time: string): boolean {
      const clockOffsetMs = toMillis(time) - performance.now();
      maxClockOffsetMs = Math.max(clockOffsetMs, maxClockOffsetMs - MAX_CLOCK_DRIFT_MS);
      return maxClockOffsetMs - clockOffsetMs < HEARTBEAT_TIMEOUT_MS;
    }
    function addEventHandler<Name extends keyof WardEvents>(name: Name, handler?: (data: WardEvents[Name]) => void) {
      source.addEventListener(name, (event) => {
        try {
          handler?.(JSON.parse(event.data));
        } catch (error) {
          closeStream(); // the event is lost, so reconnect to get a new snapshot
          throw error;
        }
      });
    }

    signal.addEventListener("abort", closeStream);
    source.onerror = closeStream;
    addEventHandler("coverage", (coverage) => setCoverage(wardId, coverage));
    addEventHandler("bed", handlers.bed);
    addEventHandler("reading", handlers.reading);
    addEventHandler("alert", handlers.alert);
    addEventHandler("news2", handlers.news2);
    addEventHandler("snapshot", (snapshot) => {
      if (isTimely(snapshot.time)) syncServerClock(snapshot.time);
      handlers.snapshot?.(snapshot);
    });
    addEventHandler("heartbeat", (heartbeat) => {
      // Resets the latency baseline after a server clock step. A backward step would make every heartbeat look late.
      if (heartbeat.clock_moved && heartbeat.clock_moved !== lastClockStep) maxClockOffsetMs = Number.NEGATIVE_INFINITY;
      lastClockStep = heartbeat.clock_moved;
      if (!isTimely(heartbeat.time)) return;
      clearTimeout(reconnectTimer);
      reconnectTimer = setTimeout(closeStream, RECONNECT_TIMEOUT_MS);
      syncServerClock(heartbeat.time);
      handlers.heartbeat?.(heartbeat);
    });
  });
}

/**
 * Returns how many streams this browser may open. HTTP/1.1 allows six connections for all tabs, so two are kept for
 * requests.
 */
function getStreamLimit(): number {
  const resourceTimings = performance.getEntriesByType("resource") as PerformanceResourceTiming[];
  // Cached resources have an empty nextHopProtocol, so every entry is checked.
  return resourceTimings.some(({ nextHopProtocol }) => /^h[23]/.test(nextHopProtocol)) ? 64 : 4;
}

/** Returns how many stream slots no tab holds. Traces use those connections until a board needs them. */
export async function countFreeStreamSlots(): Promise<number> {
  const { held = [] } = await navigator.locks.query();
  return getStreamLimit() - held.filter(({ name }) => name?.startsWith("stream ")).length;
}

/**
 * Runs task while holding a stream slot, or returns false if none is free. The Web Lock also stops the browser from
 * freezing the tab.
 */
async function runWithStreamSlot(task: () => Promise<void>): Promise<boolean> {
  for (let slot = 0; slot < getStreamLimit(); slot++) {
    const wasAcquired = await navigator.locks.request(`stream ${slot}`, { ifAvailable: true }, async (lock) => {
      if (lock) await task();
      return lock !== null;
    });
    if (wasAcquired) return true;
  }
  return false;
}
