// Tests the board's handling of heartbeats, connection limits, blocked audio and the wake lock.
import assert from "node:assert/strict";
import { test } from "node:test";
import { assertNotLiveWarning, getBedTile, getNotLiveWarning, installToneRecorder } from "../harness/board.js";
import { startFixture, waitUntil } from "../harness/index.js";

const { site, openPage } = await startFixture();
await site.callApi("POST", "/wards", { id: "acute", name: "Acute medicine", beds: ["1", "2"] });
await site.addUser("ines", "clinician", ["acute"]);
const device = await site.addDevice("m1", await site.admit("acute", "1"));

// EventSource and the clock are both faked, so that machine load cannot affect the timing.
test("the warning takes under 5 s, whether heartbeats stop, say that the monitor is behind, or come late", async () => {
  await device.publish({ heart_rate: 64 });
  const snapshot = await waitUntil("the reading", async () => {
    const board = await site.callApi("GET", "/wards/acute/board");
    return board.beds[0].values.heart_rate && board;
  });
  const page = await openPage("ines", "/wards/acute", {
    async prepare(page) {
      await installToneRecorder(page);
      await page.clock.install({ time: 0 });
      await page.clock.pauseAt(3_600_000);
      await page.addInitScript(() => {
        window.EventSource = class extends EventTarget {
          close() {}
          constructor(url) {
            super();
            if (url.endsWith("/events")) window.stream = this;
          }
        };
      });
    },
  });
  let time = Date.parse(snapshot.time);
  const dispatchStreamEvent = (name, data) =>
    page.evaluate(
      ([name, data]) => window.stream.dispatchEvent(new MessageEvent(name, { data })),
      [name, JSON.stringify(data)],
    );
  const sendHeartbeat = (fields) => dispatchStreamEvent("heartbeat", { time: new Date(time), ...fields });
  async function advanceClock(milliseconds) {
    time += milliseconds;
    await page.clock.runFor(milliseconds);
  }
  await waitUntil("the stream to open", () => page.clock.runFor(50).then(() => page.evaluate("'stream' in window")));

  await dispatchStreamEvent("snapshot", snapshot);
  await getBedTile(page, 1).waitFor();
  assert.equal(await page.locator("[data-current=true]").count(), 0, "a snapshot alone does not make a board live");
  await sendHeartbeat({ history_delayed: true });
  await advanceClock(2500);
  await page.getByText("History is delayed").waitFor();
  await page.locator("[data-current=true]").waitFor();
  await advanceClock(1500);
  await assertNotLiveWarning(page);

  await sendHeartbeat();
  await getNotLiveWarning(page).waitFor({ state: "detached" });
  await sendHeartbeat({ monitor_behind: true });
  await assertNotLiveWarning(page);

  await sendHeartbeat();
  await getNotLiveWarning(page).waitFor({ state: "detached" });
  for (let second = 0; second < 4; second++) {
    await advanceClock(1000);
    await sendHeartbeat({ time: new Date(time - 10_000) });
  }
  await assertNotLiveWarning(page);
});

test("boards never take every connection that a browser allows", async () => {
  const firstTab = await openPage("ines", "/wards/acute");
  const tabs = [firstTab];
  for (let n = 0; n < 4; n++) {
    await getBedTile(tabs.at(-1), 1).waitFor();
    tabs.push(await firstTab.context().newPage());
    await tabs.at(-1).goto("/#/wards/acute");
  }
  await tabs[4].getByText("Too many boards are open").waitFor();
  await firstTab.close();
  await getBedTile(tabs[4], 1).waitFor();
});

test("a board says when the browser keeps it mute, and asks for the playback audio session", async () => {
  const prepare = (p) =>
    p.addInitScript(() => {
      // Playwright's calls count as user activation, so the autoplay block is simulated.
      window.AudioContext = class extends AudioContext {
        constructor() {
          super();
          this.suspend();
        }
      };
      navigator.audioSession = { type: "auto" };
    });
  const page = await openPage("ines", "/wards/acute", { prepare });
  const notice = page.getByRole("button", { name: "Sound is off" });
  await notice.click();
  await notice.waitFor({ state: "detached" });
  assert.equal(await page.evaluate("navigator.audioSession.type"), "playback");
});

test("a board says while it holds no wake lock, and requests one at each gesture", async () => {
  const prepare = (p) =>
    p.addInitScript(() => {
      window.locks = [];
      navigator.wakeLock.request = async () => {
        if (!window.lockAllowed) throw new DOMException("no user activation", "NotAllowedError");
        const lock = Object.assign(new EventTarget(), { released: false });
        lock.release = () => Object.assign(lock, { released: true }).dispatchEvent(new Event("release"));
        window.locks.push(lock);
        return lock;
      };
    });
  const page = await openPage("ines", "/wards/acute", { prepare });
  const notice = page.getByText("Screen may sleep");
  await notice.waitFor();
  await page.evaluate("window.lockAllowed = true");
  await notice.click();
  await notice.waitFor({ state: "detached" });

  await page.evaluate("window.locks[0].release()");
  await notice.waitFor();
  await page.keyboard.press("Shift");
  await notice.waitFor({ state: "detached" });
  await page.keyboard.press("Shift");
  assert.deepEqual(await page.evaluate("window.locks.map((lock) => lock.released)"), [true, false]);
});
