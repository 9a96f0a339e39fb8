// The idle timeout. The server expires a session that is not renewed. This module renews it while there is user input,
// warns before it expires, and locks an unattended board instead of signing it out.
import { api, encodePath } from "@/lib/api";
import { elapsedSeconds, getServerTime, HOUR, MINUTE, SECOND, toMillis, useServerTime } from "@/lib/clock";
import { formatCountdown } from "@/lib/format";
import { Observable, useObservable } from "@/lib/observable";
import { boardWardId, changeSession, currentSession, refreshSession, type Session, useSession } from "@/lib/session";
import { Notice } from "@/ui";

const RENEW_INTERVAL_MS = MINUTE;
const WARNING_PERIOD_MS = MINUTE;
/**
 * How long before session expiry a board locks. It exceeds a minute, because a hidden tab may run timers only that
 * often.
 */
const LOCK_LEAD_TIME_MS = 90 * SECOND;
/** On a display or a locked board, a dialog is closed after this long without input, because it covers tiles. */
const DIALOG_IDLE_TIMEOUT_MS = 2 * MINUTE;
const RETRY_DELAY_MS = 10 * SECOND;
const REQUEST_TIMEOUT_MS = 5 * SECOND;

/** True while a board is due to be locked and the lock request has failed. The board then hides patient names. */
export const isLockOverdue = new Observable(false);

const NEVER = Number.NEGATIVE_INFINITY;
const lastEventTimes = { input: NEVER, renewal: NEVER, attempt: NEVER };
const getElapsedMs = (startTime: number) => performance.now() - startTime;
let hasInputSinceRenewal = false;
let isChecking = false;

export const getIdleTimeMs = (): number => getElapsedMs(lastEventTimes.input);

/** Returns the time at which an idle page is cleared or, LOCK_LEAD_TIME_MS before expiry, an idle board is locked. */
const getIdleDeadline = (session: Session) =>
  toMillis(session.expires ?? Number.POSITIVE_INFINITY) -
  (boardWardId.value && session.role !== "display" ? LOCK_LEAD_TIME_MS : 0);

/** Has the session renewed as if there had been input, for a phone that must keep sounding in a pocket. */
export function requestSessionRenewal(): void {
  hasInputSinceRenewal = true;
}

export function startIdleMonitor(): void {
  const recordInput = () => {
    hasInputSinceRenewal = true;
    lastEventTimes.input = performance.now();
  };
  for (const eventType of ["click", "pointerdown", "pointermove", "keydown", "wheel"]) {
    addEventListener(eventType, recordInput, { capture: true, passive: true });
  }
  // performance.now() stops while a tablet sleeps, so the session and the clock are refetched on wake.
  document.addEventListener("visibilitychange", () => document.hidden || refreshSession());
  elapsedSeconds.subscribe(async () => {
    if (isChecking || !currentSession.value) return;
    isChecking = true;
    await checkIdleSession(currentSession.value);
    isChecking = false;
  });
}

async function checkIdleSession(session: Session) {
  if (session.role === "display") {
    if (getIdleTimeMs() > DIALOG_IDLE_TIMEOUT_MS) document.querySelector("dialog")?.dispatchEvent(new Event("cancel"));
    return isLockOverdue.set(false); // a display's event stream detects the end of its session
  }
  const isDeadlinePassed = getIdleDeadline(session) <= getServerTime();
  if (hasInputSinceRenewal && !isDeadlinePassed) isLockOverdue.set(false);
  if (hasInputSinceRenewal && getElapsedMs(lastEventTimes.renewal) >= RENEW_INTERVAL_MS) {
    hasInputSinceRenewal = !(await renewSession());
    return;
  }
  if (!(isDeadlinePassed || isLockOverdue.value) || getElapsedMs(lastEventTimes.attempt) < RETRY_DELAY_MS) return;
  lastEventTimes.attempt = performance.now();
  await (boardWardId.value ? lockBoard(boardWardId.value) : expireSessionLocally(session));
}

/** Posts to url, applies the session in the response, and reports whether the request succeeded. */
function postSessionChange(url: string): Promise<boolean> {
  return changeSession((signal) => api.post<Session>(url, undefined, signal), REQUEST_TIMEOUT_MS).then(
    () => true,
    () => false,
  );
}

function renewSession(): Promise<boolean> {
  lastEventTimes.renewal = performance.now();
  return postSessionChange("/session/renew");
}

/** Locks a board. If that fails, it sets isLockOverdue and renews the session, so that the board keeps running. */
async function lockBoard(wardId: string) {
  const isLocked = await postSessionChange(encodePath`/wards/${wardId}/lock`);
  isLockOverdue.set(!isLocked);
  if (!isLocked && getElapsedMs(lastEventTimes.renewal) >= RENEW_INTERVAL_MS) await renewSession();
}

/**
 * Clears an expired session in this tab, even if the server is unreachable. It does not sign out, because another tab
 * may show a board.
 */
async function expireSessionLocally(session: Session) {
  isLockOverdue.set(false);
  await refreshSession();
  if (currentSession.value === session && getIdleDeadline(session) <= getServerTime()) currentSession.set(null);
}

export function IdleWarning() {
  const session = useSession();
  const wardId = useObservable(boardWardId);
  const time = useServerTime();
  const deadline = getIdleDeadline(session);
  const isLocked = session.role === "display";
  if (deadline - time > (isLocked ? HOUR : WARNING_PERIOD_MS) || deadline < time) return null;

  const outcome = isLocked
    ? "This locked board stops"
    : wardId
      ? "This board locks and hides names"
      : "You will be signed out";
  // If the deadline is this close just after a renewal, the session has reached its maximum lifetime.
  const isRenewalImpossible = isLocked || getElapsedMs(lastEventTimes.renewal) < RENEW_INTERVAL_MS;
  return (
    <div class="toast idle" popover="manual" ref={showPopover}>
      <Notice tone="caution">
        <strong>
          {outcome} in <span role="timer">{formatCountdown(deadline)}</span>.
        </strong>{" "}
        {isRenewalImpossible ? "Sign in again to carry on." : "Touch the screen or press a key to stay."}
      </Notice>
    </div>
  );
}

const showPopover = (element: HTMLElement | null) => element?.showPopover();
