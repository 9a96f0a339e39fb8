import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { test } from "node:test";
import { auditAndScreenshot, getButton, startFixture, waitUntil } from "./harness/index.js";

const { site, openPage } = await startFixture();
await site.callApi("POST", "/wards", { id: "acute", name: "Acute" });
await site.addUser("engineer", "engineer");
await site.addUser("chief", "admin");

const clickButton = (scope, name) => getButton(scope, name).click();

test("a spreadsheet is checked, imported, and given tokens that are safe to open", async () => {
  const page = await openPage("engineer", "/devices/all/import");
  const buffer = Buffer.from("Device ID;Ward;Name\r\nm1;Acute;<b>Bay 1</b>\r\n-A1;;\r\ntwo words;;\r\n");
  await page
    .getByLabel("Spreadsheet", { exact: true })
    .setInputFiles({ name: "devices.csv", mimeType: "text/csv", buffer });
  await page.getByRole("row", { name: /^4 .*two words/ }).waitFor();
  assert.equal((await site.callApi("GET", "/fleet")).devices, 0);
  await clickButton(page, "Add 2 devices");
  const [download] = await Promise.all([page.waitForEvent("download"), clickButton(page, "Download enrolment tokens")]);
  assert.match(await readFile(await download.path(), "utf8"), /^id,token,expires\r\nm1,\w{26},.+\r\n'-A1,\w{26},/);
  await auditAndScreenshot(page, "fleet-import");

  await (await site.addDevice("live")).publish({ time: Date.now(), heart_rate: 72 });
  await page.getByRole("link", { name: "Fleet" }).click();
  await page.getByText("<b>Bay 1</b>").waitFor();
  await auditAndScreenshot(page, "fleet");
  await clickButton(page, "1 Sending");
  await page.getByRole("link", { name: "m1" }).waitFor({ state: "detached" });
  await page.getByRole("link", { name: "live" }).waitFor();
});

test("an engineer mends a refusal without seeing a value, and revokes the device", async () => {
  const device = await site.addDevice("thermometer", await site.admit("acute", "1"));
  const time = new Date(Date.now() - 60_000).toISOString().slice(0, 19);
  assert.equal((await device.post({ time, temp: 98.6 })).status, 422);
  await waitUntil("the refusal", async () => (await site.callApi("GET", "/devices/thermometer")).refusals.count);

  const page = await openPage("engineer", "/devices/thermometer");
  const dialog = page.getByRole("dialog");
  const fillProfileFields = async () => {
    await dialog.getByLabel("Time zone").fill("UTC");
    await dialog.getByLabel("Default units").fill("temperature = degF");
  };
  await page.getByText("The time has no zone").waitFor();
  await auditAndScreenshot(page, "fleet-device");
  await clickButton(page, "Try a profile");
  await fillProfileFields();
  await clickButton(dialog, "Preview");
  await dialog.getByText(/: temperature$/).waitFor();
  await auditAndScreenshot(page, "fleet-preview");

  await page.goto("/#/devices/all/models");
  await clickButton(page, "Add a model");
  await dialog.getByLabel("Id", { exact: true }).fill("old");
  await fillProfileFields();
  await clickButton(dialog, "Save");
  await page.getByRole("cell", { name: "degF, UTC" }).waitFor();
  await auditAndScreenshot(page, "fleet-models");

  await page.goto("/#/devices/thermometer");
  await clickButton(page, "Edit");
  await dialog.getByLabel("Model").selectOption("old");
  await clickButton(dialog, "Save");
  await clickButton(page, "Replay");
  await clickButton(dialog, "Check");
  await clickButton(dialog, "Store the readings");
  await page.getByText("No refused messages").waitFor();
  const stored = await waitUntil(
    "the reading",
    async () => (await site.callApi("GET", "/devices/thermometer/readings")).items[0],
  );
  assert.equal(stored.values.temperature, 37);

  await clickButton(page, "Revoke device");
  await clickButton(dialog, "Revoke");
  await page.getByRole("button", { name: "Reinstate" }).waitFor();
  assert.notEqual((await device.post({ pulse: 60 }).catch(() => ({}))).status, 202);
  await page.getByText(/Last turned away .*Revoked/).waitFor();
});

test("an admin sets intervals, defines a measure and reads a refused message", async () => {
  const page = await openPage("chief", "/devices/all/settings");
  const dialog = page.getByRole("dialog");
  await clickButton(page, "Define a measure");
  for (const [label, text] of Object.entries({ Name: "tcpco2", Unit: "mm[Hg]", Lowest: "0", Highest: "150" })) {
    await dialog.getByLabel(label).fill(text);
  }
  await clickButton(dialog, "Save");
  await page.getByRole("cell", { name: "0 to 150 mm[Hg]" }).waitFor();
  await clickButton(page, "Set intervals");
  await dialog.getByLabel("Blood pressure").fill("300");
  await page.keyboard.press("Enter");
  await page.getByText("Every 5 min").waitFor();
  assert.deepEqual(await site.callApi("GET", "/fleet/intervals"), { intervals: { systolic: 300 } });
  await auditAndScreenshot(page, "fleet-settings");

  await (await site.addDevice("odd")).post({ unheard: 5 });
  await page.goto("/#/devices/odd");
  await clickButton(page, "Show");
  await dialog.getByText('{"unheard":5}').waitFor();
});
