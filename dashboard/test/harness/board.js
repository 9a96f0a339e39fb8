// Locators and assertions for a ward board and its alarm tones.
import assert from "node:assert/strict";
import { waitUntil } from "./site.js";

export const getBedTile = (page, label) => page.getByRole("region", { name: `Bed ${label}`, exact: true });

/** Locates the value in a tile's slot whose text is text and whose data-current attribute equals isCurrent. */
export const getVitalValue = (tile, slot, text, isCurrent = true) =>
  tile.locator(`.vital-${slot}[data-current=${isCurrent}] b`).getByText(text, { exact: true });

/** An init script that tracks the page's playing audio sources in window.tones. */
export function recordTones() {
  const { start, stop } = AudioBufferSourceNode.prototype;
  window.tones = new Set();
  AudioBufferSourceNode.prototype.start = function () {
    window.tones.add(this);
    start.call(this);
  };
  AudioBufferSourceNode.prototype.stop = function () {
    window.tones.delete(this);
    stop.call(this);
  };
}

/** Installs recordTones in page. Pass it to openPage as `prepare`. */
export const installToneRecorder = (page) => page.addInitScript(recordTones);

/** Maps the number of pulses in an alarm tone to the tone's name. */
const TONES_BY_PULSE_COUNT = { 10: "high", 3: "medium", 2: "low", 4: "lost" };

/** Returns the name of the tone that page is playing, or "nothing", by counting the pulses in its audio buffer. */
async function getPlayingTone(page) {
  const pulseCounts = await page.evaluate(() =>
    [...window.tones].map(({ buffer }) => {
      const nonZeroIndexes = [...buffer.getChannelData(0).entries()].filter(([, level]) => level !== 0).map(([i]) => i);
      return nonZeroIndexes.filter(
        (sampleIndex, i) => i === 0 || sampleIndex - nonZeroIndexes[i - 1] > buffer.sampleRate / 50,
      ).length;
    }),
  );
  return pulseCounts.map((pulseCount) => TONES_BY_PULSE_COUNT[pulseCount]).join() || "nothing";
}

export const waitForTone = (page, tone) =>
  waitUntil(`the page to sound ${tone}`, async () => (await getPlayingTone(page)) === tone);

export const getNotLiveWarning = (page) => page.getByRole("alert").filter({ hasText: "Not live" });

/** Asserts that a board shows the "Not live" warning, plays the "lost" tone and marks no value as current. */
export async function assertNotLiveWarning(page) {
  await getNotLiveWarning(page).waitFor();
  await waitForTone(page, "lost");
  assert.equal(await page.locator("[data-current=true]").count(), 0);
}
