import { ApiError, api, unauthorizedCount } from "./api";
import { SECOND, syncServerClock } from "./clock";
import { Observable, useObservable } from "./observable";
import type { Schemas } from "./types";

export type Role = Session["role"];

export type Session = Schemas["SessionView"];

// This mirrors internal/domain/access/policy.go, and only selects which controls to show. The server enforces access.
const ROLES_BY_PERMISSION = {
  signedIn: ["admin", "clinician", "engineer", "display", "integration"],
  watchBoard: ["admin", "clinician", "display", "integration"],
  readPatients: ["admin", "clinician", "integration"],
  changePatients: ["admin", "clinician", "integration"],
  care: ["admin", "clinician"],
  breakGlass: ["clinician"],
  readFleet: ["admin", "clinician", "engineer", "integration"],
  manageFleet: ["admin", "engineer"],
  administer: ["admin"],
};

export type Permission = keyof typeof ROLES_BY_PERMISSION;

/** The current session: null if signed out, and undefined until the server first responds. */
export const currentSession = new Observable<Session | null | undefined>(undefined);

/** Returns the current session, and re-renders when it changes. Call it only in pages that require a session. */
export const useSession = (): Session => useObservable(currentSession) as Session;

export const hasPermission = (permission: Permission): boolean =>
  ROLES_BY_PERMISSION[permission].includes(currentSession.value?.role ?? "");

/** Reports whether the current session may view a ward, by its role, its ward list or emergency access. */
export function canAccessWard(wardId: string): boolean {
  const session = currentSession.value;
  if (!session || !hasPermission("watchBoard")) return false;
  if (session.role === "admin" || (session.role === "integration" && !session.wards)) return true;
  return Boolean(
    session.wards?.includes(wardId) || session.emergencies?.some((emergency) => emergency.ward === wardId),
  );
}

function applySession(session: Session): void {
  syncServerClock(session.now);
  currentSession.set(session);
}

const sessionChanges = { completedCount: 0, queueTail: Promise.resolve() };

/**
 * Refetches the session. It keeps the current value after an error other than 401, or if changeSession finished
 * meanwhile.
 */
export async function refreshSession(): Promise<void> {
  const { completedCount } = sessionChanges;
  try {
    const session = await api.get<Session>("/session", AbortSignal.timeout(10 * SECOND));
    if (completedCount === sessionChanges.completedCount) applySession(session);
  } catch (error) {
    if (completedCount === sessionChanges.completedCount && error instanceof ApiError && error.status === 401)
      currentSession.set(null);
  }
}

unauthorizedCount.subscribe(() => {
  if (currentSession.value) refreshSession();
});

// All tabs share the session cookie, so a tab that changes the session tells the others to refetch it.
const sessionChannel = new BroadcastChannel("session");
sessionChannel.onmessage = refreshSession;

/**
 * Runs a request that opens, changes or ends the session, and applies the result. Requests are serialized, because each
 * response sets the cookie, and a late one would restore a replaced session.
 */
export function changeSession(request: (signal: AbortSignal) => Promise<Session | null>, timeoutMs = 30 * SECOND) {
  const change = sessionChanges.queueTail.then(async () => {
    const session = await request(AbortSignal.timeout(timeoutMs));
    sessionChanges.completedCount++;
    if (session) applySession(session);
    else currentSession.set(null);
    sessionChannel.postMessage(null);
  });
  sessionChanges.queueTail = change.catch(() => {}); // the caller handles the rejection of change
  return change;
}

/**
 * The id of the ward whose board this tab shows, if any. While it is set, losing access or failing to render sounds an
 * alarm.
 */
export const boardWardId = new Observable<string | undefined>(undefined);

/** The user whose alerts this tab sounds under My patients, if any. Losing that session or failing to render sounds an alarm. */
export const phoneUserId = new Observable<string | undefined>(undefined);
