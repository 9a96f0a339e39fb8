// Banners shown above every page: the stopped-board alarm and active emergency access.
import { useLayoutEffect } from "preact/hooks";
import { getServerTime, toMillis, useServerTime } from "@/lib/clock";
import { formatTime } from "@/lib/format";
import { Observable, useObservable } from "@/lib/observable";
import { boardWardId, canAccessWard, currentSession, useSession } from "@/lib/session";
import { useAlarmTone } from "@/lib/sound";
import { useVibration } from "@/lib/vibration";
import { Button, Notice, OutageBanner } from "@/ui";

/** The server time at which this tab's board lost access to its ward, or undefined if it has not. */
const boardStoppedAt = new Observable<number | undefined>(undefined);

currentSession.subscribe(() => {
  if (boardWardId.value && !canAccessWard(boardWardId.value)) boardStoppedAt.set(getServerTime());
});
boardWardId.subscribe((ward) => {
  if (ward) boardStoppedAt.set(undefined);
});

/** The server time at which this tab's My patients page stopped getting alerts, or undefined if it has not. */
export const phoneStoppedAt = new Observable<number | undefined>(undefined);

export function BoardStoppedBanner() {
  const boardTime = useObservable(boardStoppedAt);
  const phoneTime = useObservable(phoneStoppedAt);
  if (boardTime)
    return (
      <StoppedAlarm title="The ward board has stopped" onDismiss={() => boardStoppedAt.set(undefined)}>
        {`This screen's access ended at ${formatTime(boardTime)}. It shows no values and sounds no alerts.`}
      </StoppedAlarm>
    );
  return phoneTime ? (
    <StoppedAlarm title="My patients has stopped" onDismiss={() => phoneStoppedAt.set(undefined)}>
      {`This phone has had no alerts since ${formatTime(phoneTime)}. Your shift or your sign-in may have ended.`}
    </StoppedAlarm>
  ) : null;
}

function StoppedAlarm({ title, children, onDismiss }: { title: string; children: string; onDismiss(): void }) {
  useAlarmTone("lost");
  useVibration("lost");
  useLayoutEffect(() => scrollTo(0, 0), []);
  return (
    <OutageBanner title={title} action={<Button onClick={onDismiss}>Dismiss</Button>}>
      {children}
    </OutageBanner>
  );
}

export function EmergencyAccessBanners() {
  const time = useServerTime();
  const activeEmergencies = useSession().emergencies?.filter((emergency) => toMillis(emergency.expires) > time);
  return (
    <div class="top-banners">
      {activeEmergencies?.map((emergency) => (
        <Notice key={emergency.expires} tone="caution">
          <strong>Emergency access</strong> to {emergency.ward} until {formatTime(emergency.expires)}. Everything you
          open is on record.
        </Notice>
      ))}
    </div>
  );
}
