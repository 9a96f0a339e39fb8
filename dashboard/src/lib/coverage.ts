// Who has each bed and who is being called. A live screen reports its presence, and the reply and
// the ward's event stream both bring the ward's coverage.
import { useLayoutEffect, useRef } from "preact/hooks";
import { api, encodePath } from "./api";
import { SECOND } from "./clock";
import { Observable, useObservable } from "./observable";
import type { Schemas } from "./types";

export type Coverage = Schemas["NotifierapiCoverage"];
export type Nurse = Schemas["NotifierapiNurse"];
export type NotifierStatus = Schemas["NotifierapiStatus"];
export type UnattendedWard = Schemas["NotifierapiUnattendedWard"];

const PRESENCE_INTERVAL_MS = 3.5 * SECOND;
/** The coverage is discarded when no report has succeeded for this long, by which time the notifier has forgotten the screen. */
const COVERAGE_TIMEOUT_MS = 12 * SECOND;

/** A ward's entry is null if the notifier is not answering, and undefined until that is known. */
const coverageByWard = new Observable<Record<string, Coverage | null | undefined>>({});

export function setCoverage(wardId: string, coverage: Coverage | null | undefined): void {
  coverageByWard.set({ ...coverageByWard.value, [wardId]: coverage });
}

export const useCoverage = (wardId: string): Coverage | null | undefined => useObservable(coverageByWard)[wardId];

/** Returns the nurse who is assigned to bed, and the one who gets its alerts, who differs during a break. */
export function findBedNurses(coverage: Coverage, bed: string): { assigned?: Nurse; responsible?: Nurse } {
  const assigned = coverage.nurses[coverage.beds?.[bed] ?? ""];
  return { assigned, responsible: coverage.nurses[assigned?.responsible ?? ""] };
}

interface PresenceReport {
  /** Undefined for a screen that must not count as live, such as a phone that cannot sound. */
  screen?: "board" | "phone";
  received?: string[];
}

/**
 * Sends report every PRESENCE_INTERVAL_MS, and at once when it changes. Only a new lastLiveAt starts a periodic report,
 * so the reports stop when the ward's feed does.
 */
export function usePresenceReport(wardId: string, lastLiveAt: number | undefined, report: PresenceReport): void {
  const reportJson = JSON.stringify(report);
  const last = useRef({ reportJson: "", sentAt: 0, answeredAt: performance.now() }).current;
  useLayoutEffect(() => () => setCoverage(wardId, undefined), [wardId]);
  useLayoutEffect(() => {
    if (!lastLiveAt || (reportJson === last.reportJson && performance.now() - last.sentAt < PRESENCE_INTERVAL_MS))
      return;
    last.reportJson = reportJson;
    last.sentAt = performance.now();
    const coverageWhenSent = coverageByWard.value[wardId];
    api.post<Coverage>(encodePath`/wards/${wardId}/presence`, report, AbortSignal.timeout(5 * SECOND)).then(
      (coverage) => {
        last.answeredAt = performance.now();
        // A coverage event that arrived meanwhile may be newer than this reply.
        if (coverageByWard.value[wardId] === coverageWhenSent) setCoverage(wardId, coverage);
      },
      () => performance.now() - last.answeredAt > COVERAGE_TIMEOUT_MS && setCoverage(wardId, null),
    );
  }, [lastLiveAt, reportJson]);
}
