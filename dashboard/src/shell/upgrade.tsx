// Detects that the server has a different dashboard build, after an upgrade or a rollback, and reloads the page.
import { useLayoutEffect } from "preact/hooks";
import { getServerTime, HOUR, MINUTE, SECOND, sleep } from "@/lib/clock";
import { Observable, useObservable } from "@/lib/observable";
import { Button } from "@/ui";
import { getIdleTimeMs } from "./idle";

/** The build's digest, which scripts/build.js puts in the script, in the styles and in build.txt. */
declare const BUILD: string;

const POLL_INTERVAL_MS = 15 * SECOND;
/**
 * How many consecutive polls must return the same build. During a rolling upgrade, old and new processes both respond.
 */
const REQUIRED_MATCH_COUNT = 8;
/**
 * The sessionStorage key for the time of the last automatic reload. It prevents a loop if the old build is served
 * again.
 */
const LAST_RELOAD_STORAGE_KEY = "wardwire.reloaded";

const isReloadNeeded = new Observable(false);
let isAutoReloadAllowed = false;

export async function pollForUpgrade(): Promise<void> {
  let previousBuild = "";
  let matchCount = 0;
  for (;;) {
    await sleep(POLL_INTERVAL_MS);
    const servedBuild = await fetchServedBuild();
    matchCount = servedBuild === previousBuild ? matchCount + 1 : 1;
    previousBuild = servedBuild;
    isReloadNeeded.set(servedBuild !== "" && matchCount >= REQUIRED_MATCH_COUNT && !isRunningBuild(servedBuild));
    // Reloads only just after a successful poll, because the browser's network error page would sound no alarm.
    if (
      isReloadNeeded.value &&
      isAutoReloadAllowed &&
      isSafeToReload() &&
      getServerTime() - Number(sessionStorage.getItem(LAST_RELOAD_STORAGE_KEY)) > HOUR
    ) {
      sessionStorage.setItem(LAST_RELOAD_STORAGE_KEY, String(getServerTime()));
      location.reload();
    }
  }
}

/**
 * Returns the server's build digest, or "" if the request fails or returns something else, such as a proxy's error
 * page.
 */
async function fetchServedBuild(): Promise<string> {
  const text = await fetch("build.txt", { signal: AbortSignal.timeout(5 * SECOND) })
    .then((response) => response.text())
    .catch(() => "");
  return /^[0-9a-f]+$/.test(text) ? text : "";
}

/**
 * Reports whether both the script and the styles are from build. They can differ if the page loaded during an upgrade.
 */
const isRunningBuild = (build: string) =>
  build === BUILD && build === getComputedStyle(document.documentElement).getPropertyValue("--build");

function isSafeToReload(): boolean {
  const isInUse =
    getIdleTimeMs() < MINUTE || document.querySelector("dialog") || document.fullscreenElement || scrollY > 0;
  // Without user activation, audio depends on a browser setting, which a reload keeps. With it, only Chromium (detected
  // by userAgentData) is known to keep audio permission across location.reload().
  const keepsAudioPermission = !navigator.userActivation.hasBeenActive || "userAgentData" in navigator;
  return !isInUse && keepsAudioPermission;
}

/** Allows pollForUpgrade to reload the page automatically while the component is mounted and isAllowed is true. */
export function useAutoReload(isAllowed: boolean): void {
  useLayoutEffect(() => {
    isAutoReloadAllowed = isAllowed;
    return () => {
      isAutoReloadAllowed = false;
    };
  }, [isAllowed]);
}

export function ReloadButton() {
  return useObservable(isReloadNeeded) ? (
    <Button small icon="info" onClick={() => location.reload()}>
      New version: reload
    </Button>
  ) : null;
}
