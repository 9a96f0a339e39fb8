// Polls the session, so that a page is cleared when its user is disabled or loses a ward. A board uses its stream
// instead.

import { elapsedSeconds } from "@/lib/clock";
import { Observable } from "@/lib/observable";
import { boardWardId, canAccessWard, currentSession, refreshSession, type Session } from "@/lib/session";

const CHECK_INTERVAL_SECONDS = 5;

/** Increments when the session loses access to a ward. App uses it as a key, so that the page remounts and reloads. */
export const accessLossCount = new Observable(0);

const listWards = (session?: Session | null) => [
  ...(session?.wards ?? []),
  ...(session?.emergencies ?? []).map((emergency) => emergency.ward),
];

export function startAccessChecks(): void {
  let isChecking = false;
  elapsedSeconds.subscribe(async (seconds) => {
    if (isChecking || seconds % CHECK_INTERVAL_SECONDS || !currentSession.value || boardWardId.value) return;
    isChecking = true;
    await refreshSession();
    isChecking = false;
  });

  let previousWards = listWards(currentSession.value);
  currentSession.subscribe((current) => {
    if (!boardWardId.value && !previousWards.every(canAccessWard)) accessLossCount.set(accessLossCount.value + 1);
    previousWards = listWards(current);
  });
}
