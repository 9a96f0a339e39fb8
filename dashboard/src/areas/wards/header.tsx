// The board's header: the ward name, census, alert counts, connection status and alarm sound.
import { useLayoutEffect, useState } from "preact/hooks";
import { formatAlertTitle, isSounding, PRIORITIES } from "@/lib/alerts";
import { getServerTime, MINUTE, toMillis } from "@/lib/clock";
import { formatCount, formatCountdown, formatTime, formatTimeWithSeconds } from "@/lib/format";
import { useObservable } from "@/lib/observable";
import { isOverdue } from "@/lib/score";
import { hasPermission, useSession } from "@/lib/session";
import { isAudioBlocked, useAlarmTone } from "@/lib/sound";
import type { FeedStatus } from "@/lib/stream";
import { formatBedName, getActiveAbsence } from "@/lib/tile";
import type { Alert, Tile } from "@/lib/types";
import { AccountButton } from "@/shell/account";
import { isLockOverdue } from "@/shell/idle";
import { SignInForm } from "@/shell/sign-in";
import { ReloadButton, useAutoReload } from "@/shell/upgrade";
import { Badge, Button, Dialog, Icon, OutageBanner, PriorityMark } from "@/ui";
import { SystemBanners } from "./banners";
import { ShiftSummary } from "./coverage";
import { LayoutButton } from "./layout-dialog";
import { useWakeLock } from "./screen";
import type { BoardState } from "./state";

const SILENCE_DURATION_MS = 2 * MINUTE;

const FEED_WARNINGS: Partial<Record<FeedStatus, string>> = {
  down: "The feed is lost. Check patients at the bedside.",
  behind: "The monitor is running behind. Check patients at the bedside.",
  crowded: "Too many boards are open in this browser. Close one.",
};

interface BoardHeaderProps {
  board: BoardState;
  alerts: Alert[];
  onShowAlerts(): void;
}

export function BoardHeader(props: BoardHeaderProps) {
  const { board, alerts } = props;
  const feedWarning = FEED_WARNINGS[board.feed];
  const [silencedAt, setSilencedAt] = useState(0);
  useLayoutEffect(() => setSilencedAt(0), [!feedWarning]);

  // Alerts cannot be acknowledged during an outage, so silencing also covers those raised before silencedAt.
  const isSilenced = getServerTime() < silencedAt + SILENCE_DURATION_MS;
  const soundingAlerts = alerts.filter(
    (alert) => isSounding(alert) && (!isSilenced || toMillis(alert.raised) > silencedAt),
  );
  const audibleAlert = soundingAlerts.findLast((alert) => alert.priority === soundingAlerts[0]?.priority);
  useAlarmTone(feedWarning && !isSilenced ? "lost" : audibleAlert?.priority, audibleAlert?.id);
  // A reload would interrupt an alarm, discard the last values of a lost feed, or reveal hidden names.
  const areNamesHidden = useObservable(isLockOverdue);
  useAutoReload(board.feed === "live" && !audibleAlert && !areNamesHidden);

  const actions = (
    <>
      <ReloadButton />
      <AudioBlockedNotice />
      <Button icon="pause" disabled={isSilenced} onClick={() => setSilencedAt(getServerTime())}>
        {isSilenced ? `Silenced, ${formatCountdown(silencedAt + SILENCE_DURATION_MS)}` : "Silence 2 min"}
      </Button>
    </>
  );
  return (
    <div class="board-top">
      <BoardSummary {...props} />
      {feedWarning && (
        <OutageBanner title="Not live" action={actions}>
          {feedWarning}{" "}
          {board.lastLiveAt && `${board.ward.name} was last live at ${formatTimeWithSeconds(board.lastLiveAt)}.`}
        </OutageBanner>
      )}
      {!feedWarning && <SystemBanners heartbeat={board.lastHeartbeat} />}
      <span class="visually-hidden" role="alert">
        {audibleAlert && `${formatBedName(audibleAlert)}: ${formatAlertTitle(audibleAlert)}`}
      </span>
    </div>
  );
}

function BoardSummary({ board, alerts, onShowAlerts }: BoardHeaderProps) {
  const { role } = useSession();
  return (
    <div class="board-bar">
      <h1>{board.ward.name}</h1>
      {board.beds && <span class="muted board-census">{formatCensus(board.beds)}</span>}
      {board.beds && (
        <button type="button" class="button" aria-haspopup="dialog" onClick={onShowAlerts}>
          <AlertCounts alerts={alerts} />
        </button>
      )}
      <ShiftSummary ward={board.ward.id} beds={board.beds} />
      <div class="row board-status">
        {board.lastHeartbeat?.history_delayed && <Badge tone="caution">History is delayed</Badge>}
        <ReloadButton />
        <AudioBlockedNotice />
        <WakeLockNotice />
        <LockNotice />
        <span class="board-live">{board.feed === "live" ? "Live" : "Connecting"}</span>
        <time class="board-clock">{formatTime(getServerTime())}</time>
        {board.layout && hasPermission("care") && <LayoutButton ward={board.ward.id} layout={board.layout} />}
        {document.fullscreenEnabled && (
          <Button kind="quiet" icon="expand" aria-label="Full screen" onClick={toggleFullScreen} />
        )}
        {role === "display" && <AccountButton />}
      </div>
    </div>
  );
}

const toggleFullScreen = () =>
  document.fullscreenElement ? document.exitFullscreen() : document.documentElement.requestFullscreen();

/** Summarizes a ward's beds, as in "15 patients · 1 bed free · 1 away · 2 overdue". */
export function formatCensus(beds: Tile[]): string {
  const patientCount = beds.filter((tile) => tile.patient).length;
  const freeBedCount = beds.length - patientCount;
  const overdueCount = beds.filter((tile) => isOverdue(tile.score)).length;
  const awayCount = beds.filter(getActiveAbsence).length;
  return [
    formatCount(patientCount, "patient"),
    freeBedCount && `${formatCount(freeBedCount, "bed")} free`,
    awayCount && `${awayCount} away`,
    overdueCount && `${overdueCount} overdue`,
  ]
    .filter(Boolean)
    .join(" · ");
}

export function AlertCounts({ alerts }: { alerts: Alert[] }) {
  if (alerts.length === 0) return <span class="muted">No alerts</span>;
  return (
    <span class="board-counts">
      {PRIORITIES.map((priority) => {
        const alertCount = alerts.filter((alert) => alert.priority === priority).length;
        return (
          alertCount > 0 && (
            <span key={priority}>
              <PriorityMark priority={priority} /> {alertCount}
            </span>
          )
        );
      })}
      <span class="visually-hidden">open alerts</span>
    </span>
  );
}

/** Shown while the browser blocks audio. The button needs no handler, because any click or key press unblocks it. */
function AudioBlockedNotice() {
  return useObservable(isAudioBlocked) ? (
    <button type="button" class="button board-mute">
      <Icon name="mute" /> Sound is off: press here
    </button>
  ) : null;
}

function WakeLockNotice() {
  const maySleep = useWakeLock();
  return maySleep ? <Badge tone="caution">Screen may sleep{navigator.wakeLock && ": press here"}</Badge> : null;
}

function LockNotice() {
  const { role, expires } = useSession();
  const [isSigningIn, setIsSigningIn] = useState(false);
  if (useObservable(isLockOverdue)) return <Badge tone="caution">Names are hidden while no one is here</Badge>;
  if (role !== "display" || !expires) return null;
  return (
    <>
      <Button icon="lock" onClick={() => setIsSigningIn(true)}>
        Locked and read-only. Sign in
      </Button>
      {isSigningIn && (
        <Dialog title="Sign in" onClose={() => setIsSigningIn(false)}>
          <SignInForm />
        </Dialog>
      )}
    </>
  );
}
