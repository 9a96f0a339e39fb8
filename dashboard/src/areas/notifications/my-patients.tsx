// The page that a nurse keeps open on a phone. It sounds and vibrates for the alerts that are sent to them.
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { getServerTime, MINUTE, SECOND, useServerTime } from "@/lib/clock";
import { formatCountdown } from "@/lib/format";
import { useAllPages } from "@/lib/load";
import { useObservable } from "@/lib/observable";
import { currentLocation } from "@/lib/router";
import { phoneUserId, useSession } from "@/lib/session";
import { type AlarmTone, isAudioBlocked, isAudioRunning, useAlarmTone } from "@/lib/sound";
import type { Ward } from "@/lib/types";
import { useVibration } from "@/lib/vibration";
import { phoneStoppedAt } from "@/shell/banners";
import { getIdleTimeMs, requestSessionRenewal } from "@/shell/idle";
import { AsyncContent, Badge, Button, EmptyState, OutageBanner, Page } from "@/ui";
import { useWakeLock } from "../wards/screen";
import { PhoneWard, type WardAlarm } from "./phone-ward";

const SILENCE_DURATION_MS = 2 * MINUTE;
/** The page keeps its session alive, so it hides names after this long without input. */
const NAMES_TIMEOUT_MS = 15 * MINUTE;

const TONES_BY_URGENCY: AlarmTone[] = ["high", "lost", "medium", "low"];

export function MyPatientsPage() {
  const wards = useAllPages<Ward>("/session/duty-wards", 5 * SECOND);
  // The last list is kept through any error, so that an outage cannot turn the page into "no beds".
  const lastWards = useRef<Ward[] | undefined>(undefined);
  lastWards.current = wards.data ?? lastWards.current;
  useAlarmTone(wards.error && !lastWards.current ? "lost" : undefined);
  return (
    <Page title="My patients" narrow>
      {lastWards.current?.length ? (
        <OnDutyContent wards={lastWards.current} />
      ) : (
        <AsyncContent state={wards}>
          {() => (
            <EmptyState title="You are not on a shift">
              This phone gets no alerts until the nurse in charge gives you beds, under Nurses on the ward's board.
            </EmptyState>
          )}
        </AsyncContent>
      )}
    </Page>
  );
}

function OnDutyContent({ wards }: { wards: Ward[] }) {
  const { user } = useSession();
  const time = useServerTime();
  const [openedAt] = useState(performance.now());
  const [alarmsByWard, setAlarmsByWard] = useState<Record<string, WardAlarm | undefined>>({});
  const [silencedUntil, setSilencedUntil] = useState(0);
  const isMuted = useObservable(isAudioBlocked);
  const canSound = useObservable(isAudioRunning);
  const maySleep = useWakeLock();
  useLayoutEffect(requestSessionRenewal);
  useLayoutEffect(() => {
    const { path } = currentLocation.value;
    phoneUserId.set(user);
    phoneStoppedAt.set(undefined);
    return () => {
      // Unless the user has signed out or left the page, their shift, session or access has ended.
      if (phoneUserId.value && currentLocation.value.path === path) phoneStoppedAt.set(getServerTime());
      phoneUserId.set(undefined);
    };
  }, [user]);

  const alarms = wards.flatMap((ward) => alarmsByWard[ward.id] ?? []);
  const isFeedLost = alarms.some((alarm) => alarm.isFeedLost);
  const isSilenced = isFeedLost && time < silencedUntil;
  const tone = TONES_BY_URGENCY.find((candidate) =>
    candidate === "lost" ? isFeedLost && !isSilenced : alarms.some((alarm) => alarm.priority === candidate),
  );
  const restartKey = alarms.map((alarm) => alarm.restartKey).join();
  useLayoutEffect(() => setSilencedUntil(0), [isFeedLost]);
  useAlarmTone(tone, restartKey);
  useVibration(tone, restartKey);

  const areNamesHidden = Math.min(getIdleTimeMs(), performance.now() - openedAt) > NAMES_TIMEOUT_MS;
  return (
    <div class="phone stack" data-names-hidden={areNamesHidden}>
      {isFeedLost && (
        <OutageBanner
          title="Not live"
          action={
            <Button
              icon="pause"
              disabled={isSilenced}
              onClick={() => setSilencedUntil(getServerTime() + SILENCE_DURATION_MS)}
            >
              {isSilenced ? `Silenced, ${formatCountdown(silencedUntil)}` : "Silence 2 min"}
            </Button>
          }
        >
          This phone may miss alerts. Check your patients at the bedside.
        </OutageBanner>
      )}
      {isMuted && (
        <OutageBanner title="Sound is off" action={<Button icon="mute">Turn sound on</Button>}>
          Your alerts go on to the next person until you turn it on.
        </OutageBanner>
      )}
      {wards.map((ward) => (
        <PhoneWard
          key={ward.id}
          ward={ward}
          canSound={canSound}
          onAlarmChange={(alarm) => setAlarmsByWard((previous) => ({ ...previous, [ward.id]: alarm }))}
        />
      ))}
      {maySleep && <Badge tone="caution">The screen may sleep, which stops alerts. Keep it on.</Badge>}
    </div>
  );
}
