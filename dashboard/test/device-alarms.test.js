// Tests a device's own alarms and its battery level, on the board and the device's page.
import assert from "node:assert/strict";
import { test } from "node:test";
import { installToneRecorder, waitForTone } from "./harness/board.js";
import { auditAndScreenshot, getButton, startFixture } from "./harness/index.js";

const { site, openPage } = await startFixture();
await site.callApi("POST", "/wards", { id: "icu", name: "Intensive care", beds: ["1", "2", "3", "4"] });
await site.addUser("ines", "admin");

async function openBoard() {
  const page = await openPage("ines", "/wards/icu", { prepare: installToneRecorder });
  await page.getByRole("heading", { name: "Intensive care" }).click();
  return { page, getTile: (bed) => page.getByRole("region", { name: `Bed ${bed}` }) };
}

test("a high alarm shows by the device's text, as one alert, until it is acknowledged", async () => {
  const { page, getTile } = await openBoard();
  const device = await site.addDevice("m1", await site.admit("icu", "1"));
  const alarm = { code: "asystole", text: "<b>Asystole</b>" };
  await device.publish({ heart_rate: 0, spo2: 95, alarms: [alarm] });
  await getTile("1").getByText("<b>Asystole</b>", { exact: true }).waitFor();
  await waitForTone(page, "high");
  assert.equal(
    (await site.callApi("GET", "/alerts")).items.filter(({ measure }) => measure === "heart_rate").length,
    1,
  );

  await device.publish({ alarms: [{ ...alarm, silenced: true }] });
  await getTile("1").getByText("Silenced at the bedside").waitFor();
  await auditAndScreenshot(page, "device-alarm");

  await device.publish({ heart_rate: 70, alarms: [] });
  await getTile("1").getByText("<b>Asystole</b>, ended").waitFor();
  await getButton(getTile("1"), "Acknowledge <b>Asystole</b>").click();
  await getTile("1").getByText("Asystole").waitFor({ state: "detached" });
});

test("a high alarm of a device with no patient sounds on the board", async () => {
  const { page } = await openBoard();
  await (await site.addDevice("m2")).publish({ alarm: "VFIB" });
  const orphanList = page.getByRole("list", { name: "Devices with no patient" });
  await orphanList.getByText("Ventricular fibrillation").waitFor();
  await waitForTone(page, "high");
  assert.doesNotMatch(await orphanList.innerText(), /raised on/);
});

test("a battery level shows on the tile and the device's page, and alerts when low", async () => {
  const { page, getTile } = await openBoard();
  const device = await site.addDevice("m3", await site.admit("icu", "3"));
  await device.publish({ heart_rate: 70, battery: 81 });
  await getTile("3").getByRole("img", { name: "The battery of m3 is at 81%" }).waitFor();
  await device.publish({ battery: 4 });
  await getTile("3").getByText("Battery low").waitFor();
  await auditAndScreenshot(page, "device-battery");
  await page.goto("/#/devices/m3");
  await page.getByText("4%", { exact: true }).waitFor();
});
