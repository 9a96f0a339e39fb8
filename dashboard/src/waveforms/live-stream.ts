// The client for a ward's stream of traces. It is separate from the board's stream, so that samples never queue ahead of
// an alert.
import { API_BASE_PATH, encodePath, withQuery } from "@/lib/api";
import { elapsedSeconds, getServerTime, SECOND, sleep, type Timestamp, toMillis } from "@/lib/clock";
import { Observable } from "@/lib/observable";
import { countFreeStreamSlots } from "@/lib/stream";
import type { Schemas } from "@/lib/types";
import {
  applyTraceEvent,
  removeExpiredTraces,
  removeTracesOfOtherLinks,
  type TraceEvent,
  traceFeedStatus,
} from "./live-store";

/** A connection is closed if it is silent for this long, or delivers events this late. */
const STREAM_TIMEOUT_MS = 4 * SECOND;
const RETRY_DELAY_MS = SECOND;
/** A timeout can mean that the network is too slow for the traces, so it is left to the board's stream for longer. */
const TIMEOUT_RETRY_DELAY_MS = 10 * SECOND;
/** These are requested before any tile asks, since most tiles show them. */
const DEFAULT_SIGNALS = ["ecg_ii", "pleth"];

const signalNamesByTile = new Map<object, string[]>();
const requestChangeCount = new Observable(0);
const listRequestedSignals = () => [...new Set([...DEFAULT_SIGNALS, ...[...signalNamesByTile.values()].flat()])];

/** Adds names to the signals whose samples are streamed, until the returned function is called. */
export function requestSignals(names: string[]): () => void {
  const key = {};
  signalNamesByTile.set(key, names);
  requestChangeCount.set(requestChangeCount.value + 1);
  return () => signalNamesByTile.delete(key);
}

/** The patient whose bed view is open. All of their signals are streamed. */
export const detailedPatientId = new Observable<string | undefined>(undefined);

/** Streams the traces of wardId into the live store while the tab is visible. It returns a function that stops. */
export function subscribeToTraces(wardId: string): () => void {
  const abortController = new AbortController();
  const { signal } = abortController;

  async function streamWithReconnect() {
    while (!signal.aborted) {
      const outcome = document.hidden ? "failed" : await runWithSpareSlot((slot) => readStream(wardId, slot, signal));
      if (outcome === "restart") continue;
      traceFeedStatus.set(outcome === "crowded" ? "crowded" : "unavailable");
      await sleep(outcome === "timedOut" ? TIMEOUT_RETRY_DELAY_MS : RETRY_DELAY_MS);
    }
  }

  streamWithReconnect();
  const stopExpiry = elapsedSeconds.subscribe(removeExpiredTraces);
  return () => {
    abortController.abort();
    stopExpiry();
    removeTracesOfOtherLinks([]);
  };
}

type StreamOutcome = "restart" | "failed" | "timedOut" | "crowded";

/** Runs task in a connection that no board needs. Slot n is spare while more than n stream slots are free. */
async function runWithSpareSlot(task: (slot: number) => Promise<StreamOutcome>): Promise<StreamOutcome> {
  const freeSlotCount = await countFreeStreamSlots();
  for (let slot = 0; slot < freeSlotCount; slot++) {
    const outcome = await navigator.locks.request(
      `traces ${slot}`,
      { ifAvailable: true },
      (lock) => lock && task(slot),
    );
    if (outcome) return outcome;
  }
  return "crowded";
}

/** Reads one connection until it fails, or must be replaced. The server replays the last seconds to the next one. */
function readStream(wardId: string, slot: number, signal: AbortSignal): Promise<StreamOutcome> {
  return new Promise((resolve) => {
    if (signal.aborted) return resolve("restart");
    const signalNames = listRequestedSignals();
    const patient = detailedPatientId.value;
    const source = new EventSource(
      withQuery(API_BASE_PATH + encodePath`/wards/${wardId}/traces`, { signal: signalNames.join(), patient }),
    );
    let timer = setTimeout(() => closeStream("timedOut"), STREAM_TIMEOUT_MS);
    const restart = () => closeStream("restart");

    async function checkRequest() {
      const freeSlotCount = await countFreeStreamSlots();
      const isSignalMissing = listRequestedSignals().some((name) => !signalNames.includes(name));
      if (isSignalMissing || patient !== detailedPatientId.value || document.hidden || slot >= freeSlotCount) restart();
    }
    const unsubscribers = [elapsedSeconds, requestChangeCount, detailedPatientId].map((observable) =>
      observable.subscribe(checkRequest),
    );
    function closeStream(outcome: StreamOutcome) {
      source.close();
      clearTimeout(timer);
      signal.removeEventListener("abort", restart);
      for (const unsubscribe of unsubscribers) unsubscribe();
      resolve(outcome);
    }
    const isTimely = (time: Timestamp, ageMs = 0) => getServerTime() - toMillis(time) - ageMs < STREAM_TIMEOUT_MS;

    signal.addEventListener("abort", restart);
    source.onerror = () => closeStream("failed");
    source.addEventListener("trace", ({ data }) => {
      const event: TraceEvent = JSON.parse(data);
      if (isTimely(event.received, event.replay_age_ms)) applyTraceEvent(event);
    });
    source.addEventListener("links", ({ data }) => {
      const { time, links }: Schemas["TraceLinksEvent"] = JSON.parse(data);
      removeTracesOfOtherLinks(links);
      if (!isTimely(time)) return;
      traceFeedStatus.set("live");
      clearTimeout(timer);
      timer = setTimeout(() => closeStream("timedOut"), STREAM_TIMEOUT_MS);
    });
  });
}
