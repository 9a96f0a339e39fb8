// Tests how an open board reloads when the server's dashboard build changes.
import assert from "node:assert/strict";
import { test } from "node:test";
import { getBedTile, installToneRecorder, waitForTone } from "../harness/board.js";
import { getButton, saveScreenshots, startFixture, waitUntil } from "../harness/index.js";

const { site, openPage } = await startFixture();
await site.callApi("POST", "/wards", { id: "acute", name: "Acute", beds: ["1", "2"] });
await site.addUser("ines", "clinician", ["acute"]);
await site.admit("acute", "1");

const OLD_BUILD = await (await fetch(`${site.url}/build.txt`)).text();
const NEW_BUILD = "0123456789abcdef";
const repeatUntilStable = (build) => Array(8).fill(build);
const getReloadButton = (page) => getButton(page, "New version: reload");

/**
 * An init script that lets the test trigger each build poll and set its response. Reloads are counted and cancelled.
 */
function installUpgradeStubs() {
  const { fetch, setTimeout } = window;
  let pendingPoll = Promise.withResolvers();
  let servedBuild = "";
  let reloadCount = 0;
  window.setTimeout = (run, delay) => (delay === 15_000 ? pendingPoll.resolve(run) : setTimeout(run, delay));
  window.fetch = async (to, init) => (to === "build.txt" ? { text: () => servedBuild } : fetch(to, init));
  navigation.onnavigate = (event) => {
    if (event.navigationType !== "reload") return;
    event.preventDefault();
    reloadCount++;
  };
  // This runs within one task, so no other code in the page sees clockOffsetMs.
  window.answer = async (builds, clockOffsetMs) => {
    reloadCount = 0;
    performance.now = () => Performance.prototype.now.call(performance) + clockOffsetMs;
    for (servedBuild of builds) {
      const resumePoll = await pendingPoll.promise;
      pendingPoll = Promise.withResolvers();
      resumePoll();
      await pendingPoll.promise;
    }
    delete performance.now;
    return reloadCount;
  };
}

/**
 * Answers one poll with each of builds, with the page's clock advanced by minutes, and returns the number of reloads.
 */
const serveBuilds = (page, builds, minutes = 1) =>
  page.evaluate((a) => window.answer(...a), [builds, minutes * 60_000]);

/**
 * Retries until the page reloads once. On a loaded machine the board may briefly not be live, which defers the reload.
 */
const waitForReload = (...args) => waitUntil("one reload", async () => (await serveBuilds(...args)) === 1);

async function openBoard(prepare) {
  const page = await openPage("ines", "/wards/acute", {
    prepare: (p) => Promise.all([p.addInitScript(installUpgradeStubs), prepare?.(p)]),
  });
  await page.getByText("Live", { exact: true }).waitFor();
  return page;
}

test("a board reloads once the processes agree on a new build, and does not loop if it gets the old one", async () => {
  const page = await openBoard();
  const alternatingBuilds = repeatUntilStable([NEW_BUILD, NEW_BUILD, NEW_BUILD, OLD_BUILD]).flat();
  assert.equal(
    await serveBuilds(page, [
      ...repeatUntilStable(OLD_BUILD),
      ...alternatingBuilds,
      ...repeatUntilStable("<h1>Bad gateway</h1>"),
    ]),
    0,
  );
  assert.equal(await getReloadButton(page).count(), 0);
  await waitForReload(page, repeatUntilStable(NEW_BUILD));

  await page.reload();
  await page.getByText("Live", { exact: true }).waitFor();
  assert.equal(await serveBuilds(page, [...repeatUntilStable(NEW_BUILD), ...repeatUntilStable(NEW_BUILD)]), 0);
  await getReloadButton(page).waitFor();
  await saveScreenshots(page, "upgrade");
  await waitForReload(page, [NEW_BUILD, NEW_BUILD], 62);
});

test("a board whose styles are of another build than its script reloads", async () => {
  const page = await openBoard();
  await page.evaluate((build) => document.documentElement.style.setProperty("--build", build), NEW_BUILD);
  await waitForReload(page, repeatUntilStable(OLD_BUILD));
});

test("a reload waits for a form, a hand, full screen and an alarm", async () => {
  const page = await openBoard(installToneRecorder);
  await getButton(page, "Bed 1: details").click();
  await getButton(page, "Enter observations").click();
  await page.getByLabel("Pulse").fill("171");
  assert.equal(await serveBuilds(page, repeatUntilStable(NEW_BUILD)), 0, "with a form open");

  await getButton(page, "Record").click();
  await page.getByRole("dialog", { name: "Enter observations" }).waitFor({ state: "detached" });
  await getButton(page, "Close").click();
  await waitForTone(page, "high");
  assert.equal(await serveBuilds(page, [NEW_BUILD]), 0, "with an alert sounding");

  await getButton(getBedTile(page, 1), "Acknowledge Pulse high").click();
  await waitForTone(page, "nothing");
  await page.evaluate(() => document.documentElement.requestFullscreen());
  assert.equal(await serveBuilds(page, [NEW_BUILD]), 0, "in full screen");
  await getReloadButton(page).waitFor();

  await page.evaluate(() => document.exitFullscreen());
  await page.mouse.move(5, 5);
  assert.equal(await serveBuilds(page, [NEW_BUILD], 0), 0, "just after a touch");
  await waitForReload(page, [NEW_BUILD]);
});

test("a board that might come back mute, and any other page, only say that a reload is due", async () => {
  const page = await openBoard((p) => p.addInitScript(() => delete Navigator.prototype.userAgentData));
  await page.getByRole("heading", { name: "Acute" }).click();
  assert.equal(await serveBuilds(page, repeatUntilStable(NEW_BUILD)), 0);
  await getReloadButton(page).waitFor();

  const otherPage = await openBoard();
  await otherPage.goto("/#/admit");
  await otherPage.getByLabel("Record number").fill("S400");
  assert.equal(await serveBuilds(otherPage, repeatUntilStable(NEW_BUILD)), 0);
  await getReloadButton(otherPage).waitFor();
});
