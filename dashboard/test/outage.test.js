import { test } from "node:test";
import { assertNotLiveWarning, getBedTile, getVitalValue, installToneRecorder, waitForTone } from "./harness/board.js";
import { auditAndScreenshot, Site, startFixture, usesExternalServers } from "./harness/index.js";

// With external servers the monitor runs as a separate process, so that it can be suspended on its own.
const { site, openPage } = await startFixture(usesExternalServers ? ["--roles", "hub,writer,lookup,api"] : []);
const monitor = usesExternalServers ? await Site.start(["--roles", "monitor"], site.dataDirectory) : site;
await site.callApi("POST", "/wards", { id: "acute", name: "Acute medicine", beds: ["1", "2"] });
await site.addUser("ines", "clinician", ["acute"]);
const device = await site.addDevice("m1", await site.admit("acute", "1"));

test("a killed server and a stalled monitor are announced by sight and sound, and the board recovers", async (t) => {
  const page = await openPage("ines", "/wards/acute", { prepare: installToneRecorder });
  async function assertLive(rate) {
    await device.publish({ heart_rate: rate });
    await getVitalValue(getBedTile(page, 1), "rate", String(rate)).waitFor();
    await waitForTone(page, "nothing");
  }
  await assertLive(61);

  await site.kill();
  await assertNotLiveWarning(page);
  // Simulates a proxy's 502 for a dead server, after which EventSource stops retrying.
  await page.route("**/events", (route) => route.fulfill({ status: 502 }), { times: 1 });
  await Promise.all([site.restart(), page.waitForResponse((response) => response.status() === 502)]);
  await assertLive(62);

  monitor.process.kill("SIGSTOP");
  t.after(() => monitor.process.kill("SIGCONT"));
  await assertNotLiveWarning(page);
  await auditAndScreenshot(page, "outage");
  await page.getByRole("button", { name: "Silence 2 min" }).click();
  await waitForTone(page, "nothing");
  monitor.process.kill("SIGCONT");
  await assertLive(63);
});
