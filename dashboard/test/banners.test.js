import assert from "node:assert/strict";
import { test } from "node:test";
import { getBedTile, getNotLiveWarning, getVitalValue } from "./harness/board.js";
import { auditAndScreenshot, startFixture } from "./harness/index.js";

const { site, openPage } = await startFixture();
await site.callApi("POST", "/wards", { id: "acute", name: "Acute medicine", beds: ["1", "2"] });
await site.addUser("ines", "clinician", ["acute"]);
const device = await site.addDevice("m1", await site.admit("acute", "1"));

const getPagingBanner = (page) => page.getByRole("alert").filter({ hasText: "Paging is failing" });

/**
 * Lets a test add window.heartbeatFields to each heartbeat, with its time moved by their clock_step_seconds. A test
 * cannot set the machine's clock, and the monitor's own tests cover when it sends these fields.
 */
const interceptHeartbeats = (page) =>
  page.addInitScript(() => {
    const { addEventListener } = EventSource.prototype;
    EventSource.prototype.addEventListener = function (name, listener) {
      addEventListener.call(this, name, (event) => {
        if (name !== "heartbeat") return listener(event);
        const heartbeat = { ...JSON.parse(event.data), ...window.heartbeatFields };
        heartbeat.time = new Date(Date.parse(heartbeat.time) + 1000 * (heartbeat.clock_step_seconds ?? 0));
        window.heartbeatSources = (window.heartbeatSources ?? new Set()).add(this);
        listener({ data: JSON.stringify(heartbeat) });
      });
    };
  });

const setHeartbeatFields = (page, fields) => page.evaluate((value) => (window.heartbeatFields = value), fields);

test("a board says that the clock moved and that paging is failing, and stays live", async () => {
  const page = await openPage("ines", "/wards/acute", { prepare: interceptHeartbeats });
  await device.publish({ heart_rate: 72 });
  await getVitalValue(getBedTile(page, 1), "rate", "72").waitFor();

  const clockBanner = page.getByRole("status").filter({ hasText: "The server's clock moved back by 10 min" });
  await page.evaluate(() => window.heartbeatSources?.clear());
  const movedAt = new Date(Date.now() - 600_000).toISOString();
  await setHeartbeatFields(page, { clock_moved: movedAt, clock_step_seconds: -600, paging_failing: true });
  await clockBanner.waitFor();
  await getPagingBanner(page).waitFor();
  assert.equal(await page.evaluate(() => window.heartbeatSources.size), 1, "the step made the page reconnect");
  assert.equal(await getNotLiveWarning(page).count(), 0);
  await auditAndScreenshot(page, "banners");

  await setHeartbeatFields(page, {});
  await clockBanner.waitFor({ state: "detached" });
  await getPagingBanner(page).waitFor({ state: "detached" });
});
