// Tests alerts from devices with no patient, and a ward's reminder settings.
import assert from "node:assert/strict";
import { once } from "node:events";
import { connect } from "node:net";
import { test } from "node:test";
import { installToneRecorder, waitForTone } from "./harness/board.js";
import { auditAndScreenshot, findFreeAddress, getButton, startFixture, waitUntil } from "./harness/index.js";

const mllpAddress = await findFreeAddress();
const { site, openPage } = await startFixture(["--mllp", mllpAddress]);
await site.callApi("POST", "/wards", { id: "acute", name: "Acute medicine", beds: ["1", "2"] });
await site.addUser("ines", "clinician", ["acute"]);

async function admitByFeed(bed) {
  const [host, port] = mllpAddress.split(":");
  const socket = connect(Number(port), host);
  const segments = [
    "MSH|^~\\&|PAS|GH|||||ADT^A01|1|P|2.5",
    "PID|||900^^^GH^MR||Other^Pat||19600101",
    `PV1||I|acute^^${bed}`,
  ];
  socket.write(`\x0b${segments.join("\r")}\r\x1c\r`);
  const [acknowledgement] = await once(socket, "data");
  socket.destroy();
  assert.match(String(acknowledgement), /MSA\|AA/);
}

test("a displaced patient's device sounds on the board until it is dismissed", async () => {
  const device = await site.addDevice("m1", await site.admit("acute", "1"));
  const page = await openPage("ines", "/wards/acute", { prepare: installToneRecorder });
  await page.getByRole("heading", { name: "Acute medicine" }).click();
  await admitByFeed("1");
  await page.getByText("No longer monitored", { exact: true }).waitFor();
  await waitForTone(page, "medium");

  await device.publish({ heart_rate: 0 });
  const orphanList = page.getByRole("list", { name: "Devices with no patient" });
  await orphanList.getByText("No patient linked: Check patient").waitFor();
  await waitForTone(page, "high");
  await auditAndScreenshot(page, "orphan-alert");
  await getButton(orphanList, "Acknowledge").click();
  await waitForTone(page, "medium");

  await page.goto("/#/wards");
  await page.getByRole("link", { name: "Acute medicine · Device m1, last at bed 1" }).waitFor();
  await page.goto("/#/wards/acute");
  await page.reload();
  await orphanList.getByText("Acknowledged by ines").waitFor();
  await getButton(orphanList, "Dismiss device").click();
  await getButton(page.getByRole("dialog"), "Dismiss").click();
  await orphanList.waitFor({ state: "detached" });
  await assert.rejects(site.callApi("POST", "/wards/acute/devices/m1/dismiss"), /404/);
});

test("a device that was never linked sounds on the site's only ward until it is dismissed", async () => {
  const device = await site.addDevice("m2");
  const page = await openPage("ines", "/wards/acute", { prepare: installToneRecorder });
  await page.getByRole("heading", { name: "Acute medicine" }).click();
  await device.publish({ heart_rate: 0 });
  const orphanList = page.getByRole("list", { name: "Devices with no patient" });
  await orphanList.getByText("No patient linked: Check patient").waitFor();
  await waitForTone(page, "high");
  await getButton(orphanList, "Dismiss device").click();
  await getButton(page.getByRole("dialog"), "Dismiss").click();
  await orphanList.waitFor({ state: "detached" });
});

test("the ward limits page sets the delay and reminders, and turns off NEWS2 alerts", async () => {
  const page = await openPage("ines", "/patients/limits");
  await page.getByLabel("Delay before a medium alert").fill("5");
  await page.getByLabel("Reminder for a high alert").fill("5");
  await page.getByLabel("Alert when a score reaches medium or high risk").uncheck();
  await auditAndScreenshot(page, "ward-reminders");
  await getButton(page, "Save limits").click();
  const policy = await waitUntil("the setting to be saved", async () => {
    const saved = await site.callApi("GET", "/wards/acute/limits");
    return saved.at && saved;
  });
  assert.deepEqual([policy.reminders, policy.score_alerts_off], [{ high_minutes: 5 }, true]);
  assert.equal(policy.medium_delay_seconds, 5);
  await assert.rejects(
    site.callApi("PUT", "/wards/acute/limits", { limits: {}, reminders: { high_minutes: 61 } }),
    /422/,
  );
});

test("a device with no ward sounds on a site with several wards, and one ward's nurse dismisses it", async () => {
  await site.callApi("POST", "/wards", { id: "surgery", name: "Surgery", beds: ["1"] });
  const device = await site.addDevice("m3");
  const page = await openPage("ines", "/wards/acute");
  await page.getByRole("heading", { name: "Acute medicine" }).waitFor();
  await device.publish({ heart_rate: 0 });
  const orphanList = page.getByRole("list", { name: "Devices with no patient" });
  await orphanList.getByText("Device m3").waitFor();
  const listedAlerts = await page.evaluate(async () => (await (await fetch("/api/v1/alerts")).json()).items);
  assert.equal(listedAlerts.find((alert) => alert.device === "m3").ward, "");
  await getButton(orphanList, "Acknowledge").click();
  await orphanList.locator('[data-sounding="false"]').waitFor();
  await getButton(orphanList, "Dismiss device").click();
  await getButton(page.getByRole("dialog"), "Dismiss").click();
  await orphanList.waitFor({ state: "detached" });
});
