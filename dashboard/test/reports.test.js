import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { auditAndScreenshot, getButton, getLink, saveScreenshots, startFixture, waitUntil } from "./harness/index.js";

const { site, openPage } = await startFixture();
await site.callApi("POST", "/wards", { id: "acute", name: "Acute" });
await site.callApi("POST", "/wards", { id: "icu", name: "Intensive care" });
await site.addUser("nurse", "clinician", ["acute"]);

const readingsByBed = [
  ["acute", "1", { heart_rate: 165, temperature: 39.3 }],
  ["acute", "2", { temperature: 40.2 }],
  ["icu", "9", { spo2: 70 }],
];
for (const [ward, bed, reading] of readingsByBed) {
  const patient = await site.admit(ward, bed);
  await (await site.addDevice(`m${bed}`, patient)).publish(reading);
  await waitUntil(
    "the reading to be stored",
    async () => (await site.callApi("GET", `/patients/${patient.id}/readings`)).items.length,
  );
}
const firstAlert = await waitUntil("an alert", async () => (await site.callApi("GET", "/alerts?ward=acute")).items[0]);
await site.callApi("POST", `/alerts/${firstAlert.id}/acknowledge`);
await waitUntil("the report to count the alerts", async () => {
  const report = await site.callApi("GET", "/reports/alerts");
  return report.total >= 4 && report.time_to_acknowledge.answered === 1;
});

/** Returns the text of each cell in the first row of table that holds rowText. */
async function readRow(page, table, rowText) {
  const row = page.getByRole("table", { name: table }).getByRole("row").filter({ hasText: rowText }).first();
  await row.waitFor();
  return row.getByRole("cell").allTextContents();
}

test("the report shows a nurse's own ward, prints and downloads", async () => {
  const page = await openPage("nurse", "/reports");
  assert.deepEqual((await readRow(page, "By cause", "Temperature high")).slice(1), ["Medium", "2"]);
  assert.deepEqual((await readRow(page, "By priority", "High")).slice(1, 3), ["1", "1"]);
  await readRow(page, "Noisiest beds", "Bed 1");
  assert.equal(await page.getByRole("list", { name: "Alerts by hour" }).getByRole("listitem").count(), 24);
  assert.doesNotMatch(await page.locator(".page").innerText(), /okafor|intensive care|bed 9/i);
  await auditAndScreenshot(page, "alarm-report");

  const [download] = await Promise.all([page.waitForEvent("download"), getLink(page, "Download CSV").click()]);
  assert.match(readFileSync(await download.path(), "utf8"), /cause,,Temperature high,medium,2,/);

  await page.emulateMedia({ media: "print" });
  assert.equal(await page.locator(":is(button, select, nav):visible").count(), 0);
  await saveScreenshots(page, "alarm-report-print");
  await page.emulateMedia({ media: "screen" });

  await page.getByLabel("Period").selectOption("dates");
  await page.getByLabel("Last day").fill("2025-01-31");
  await page.getByText("No alerts in this period").waitFor();
});

test("a replay compares unsaved limits, and can be cancelled", async () => {
  const page = await openPage("nurse", "/patients/limits");
  await page.locator('[name="all temperature Medium ≥"]').fill("40");
  const heartRateLimit = page.locator('[name="all heart_rate High alert ≥"]');
  await heartRateLimit.fill("100");
  await getButton(page, "Replay history").click();
  await page.getByRole("alert").filter({ hasText: "must be over" }).waitFor();

  await heartRateLimit.fill("170");
  await page.route("**/limits/replay*", () => {}, { times: 1 }); // never answered
  await Promise.all([page.waitForRequest("**/limits/replay*"), getButton(page, "Replay history").click()]);
  await page.getByRole("progressbar", { name: "Replay progress" }).waitFor();
  const cancelButton = getButton(page, "Cancel replay");
  await Promise.all([page.waitForEvent("requestfailed"), cancelButton.press("Enter")]);

  await getButton(page, "Replay history").press("Enter");
  assert.deepEqual((await readRow(page, "Replayed alerts", "Temperature high")).slice(1), ["2", "1"]);
  assert.deepEqual((await readRow(page, "Missed episodes", "Temperature high")).slice(1, 3), ["39.3 °C", "Missed"]);
  await auditAndScreenshot(page, "limit-replay");
  assert.deepEqual((await site.callApi("GET", "/wards/acute/limits")).limits, {});

  await heartRateLimit.fill("175");
  await page.getByRole("table", { name: "Replayed alerts" }).waitFor({ state: "detached" });
});
