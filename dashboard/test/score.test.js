// Tests how a tile shows NEWS2 and a patient's absence.
import assert from "node:assert/strict";
import { test } from "node:test";
import { getBedTile, getVitalValue, installToneRecorder, waitForTone } from "./harness/board.js";
import { auditAndScreenshot, getButton, getRow, saveScreenshots, startFixture, waitUntil } from "./harness/index.js";

const { site, openPage } = await startFixture();
const beds = Array.from({ length: 64 }, (_, index) => String(index + 1));
await site.callApi("POST", "/wards", { id: "acute", name: "Acute medicine", beds });
await site.addUser("ines", "clinician", ["acute"]);

const NORMAL_ROUND = {
  consciousness: "alert",
  oxygen: false,
  values: { respiratory_rate: 16, spo2: 98, systolic: 120, pulse: 70, temperature: 37 },
};
const recordRound = (patient, findings) => site.callApi("POST", `/patients/${patient.id}/observations`, findings);

// This score alerts after a minute, which passes while the earlier tests run.
await site.callApi("POST", "/wards", { id: "surgical", name: "Surgical", beds: ["1"] });
await site.addUser("bo", "clinician", ["surgical"]);
await recordRound(await site.admit("surgical", "1"), { ...NORMAL_ROUND, consciousness: "voice", oxygen: true });

test("a probe that comes off leaves no value, beside the alert's own, and no better score", async () => {
  const patient = await site.admit("acute", "1");
  const device = await site.addDevice("m1", patient);
  await recordRound(patient, NORMAL_ROUND);
  await device.publish({ spo2: 78 });
  const tile = getBedTile(await openPage("ines", "/wards/acute"), 1);
  await getVitalValue(tile, "oxygen", "78").waitFor();
  await device.publish({ spo2: null });
  await getVitalValue(tile, "oxygen", "–", false).waitFor();
  await tile.getByText("SpO2 low, was 78").waitFor();
  await tile.getByText("NEWS2 was 3").waitFor();
  await tile.getByTitle(/at least 0.*Missing: SpO₂\./).waitFor();
});

test("the tile shows the rate that is scored, and its dialog gives each part", async () => {
  const patient = await site.admit("acute", "2");
  const device = await site.addDevice("m2", patient);
  await recordRound(patient, { consciousness: "alert", oxygen: false, values: { respiratory_rate: 22 } });
  const page = await openPage("ines", "/wards/acute");
  await device.publish({ heart_rate: 70, pulse: 45, respiratory_rate: 18 });
  await getVitalValue(getBedTile(page, 2), "rate", "45").waitFor();
  await getBedTile(page, 2).getByTitle("NEWS2 is at least 3").waitFor();
  await device.publish({ heart_rate: 128, pulse: 70 });
  await getVitalValue(getBedTile(page, 2), "rate", "128").waitFor();
  await getBedTile(page, 2).getByTitle("NEWS2 is at least 4").waitFor();

  await getButton(page, "Bed 2: details").click();
  const parts = page.getByRole("table", { name: "NEWS2's parts" });
  assert.match(await getRow(parts, "Pulse").innerText(), /128 \(heart rate\).*2$/s);
  assert.match(await getRow(parts, "Respiration").innerText(), /22 \(by hand\).*2$/s);
  assert.match(await getRow(parts, "Temperature").innerText(), /Missing/);
  await auditAndScreenshot(page, "score-parts");
});

test("a round of only consciousness and oxygen leaves the patient overdue", async () => {
  const patient = await site.admit("acute", "3");
  await recordRound(patient, { consciousness: "alert", oxygen: false });
  const tile = getBedTile(await openPage("ines", "/wards/acute"), 3);
  await tile.getByTitle("NEWS2 is at least 0").waitFor();
  await tile.getByText("Overdue", { exact: true }).waitFor();
  await recordRound(patient, NORMAL_ROUND);
  await tile.getByText("Overdue", { exact: true }).waitFor({ state: "detached" });
});

test("with no score a tile says why, and shows consciousness, overdue and away beside an alert", async () => {
  const patient = await site.admit("acute", "4", { birth_date: undefined });
  await recordRound(patient, { consciousness: "unresponsive", oxygen: true, values: { pulse: 170 } });
  await site.callApi("PUT", `/patients/${patient.id}/away`, { minutes: 45 });
  const page = await openPage("ines", "/wards/acute");
  for (const text of ["No birth date", "Unresponsive", "Overdue", "Away", "Pulse high"]) {
    await getBedTile(page, 4).getByText(text).first().waitFor();
  }
  await auditAndScreenshot(page, "score-flags");
  await page.goto("/#/wards");
  await page.getByText("1 away").waitFor();
  await page.locator(".overview-beds > .tone-high", { hasText: /^4.*Away$/ }).waitFor();
  await saveScreenshots(page, "score-wards");
});

test("withdrawing a round takes all of it from the score, the alerts, the handover and FHIR", async () => {
  const patient = await site.admit("acute", "5");
  await recordRound(patient, NORMAL_ROUND);
  await recordRound(patient, { consciousness: "pain", oxygen: true, values: { respiratory_rate: 31 } });
  const getTile = async () => (await site.callApi("GET", "/wards/acute/board")).beds[4];
  async function countFhirRates() {
    const query = `patient=${patient.id}&code=9279-1`;
    const headers = { Authorization: `Bearer ${site.token}` };
    return (await (await fetch(`${site.url}/fhir/Observation?${query}`, { headers })).json()).entry?.length;
  }
  await waitUntil("a score of 8", async () => (await getTile()).news2.total === 8);
  await waitUntil("both rates in FHIR", async () => (await countFhirRates()) === 2);

  const page = await openPage("ines", `/patients/${patient.id}?tab=observations`);
  await getButton(getRow(page, "Pain"), "Withdraw values").click();
  await page.getByLabel("Reason").fill("Wrong patient");
  await page.keyboard.press("Enter");
  await getRow(page, "Entry withdrawn").waitFor();
  const { news2, alerts } = await getTile();
  assert.deepEqual([news2.total, news2.missing, news2.not_alert, alerts], [0, [], undefined, []]);
  assert.equal(await countFhirRates(), 1);
  await page.goto(`/#/patients/${patient.id}?tab=handover`);
  await getRow(page, "Entry withdrawn").waitFor();
  assert.doesNotMatch(await page.getByRole("main").innerText(), /Pain|On oxygen|Respiration high|rate high/);
});

test("a NEWS2 of 5 sounds on the board until the ward turns score alerts off", async () => {
  const board = await openPage("bo", "/wards/surgical", { prepare: installToneRecorder });
  await getBedTile(board, 1).getByText("NEWS2 medium risk").waitFor({ timeout: 120_000 });
  await waitForTone(board, "medium");
  await getButton(board, "Bed 1: details").click();
  await board
    .getByRole("dialog")
    .getByText(/ 5\s+· limit 5/)
    .waitFor();
  await saveScreenshots(board, "score-alert");

  const limits = await openPage("bo", "/patients/limits");
  await limits.getByLabel("Alert when a score reaches medium or high risk").uncheck();
  await getButton(limits, "Save limits").click();
  await waitForTone(board, "nothing");
  assert.equal((await site.callApi("GET", "/wards/surgical/limits")).score_alerts_off, true);
});
