import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { getBedTile } from "./harness/board.js";
import { auditAndScreenshot, getButton, getLink, getRow, startFixture, VIEWPORTS, waitUntil } from "./harness/index.js";
import {
  BEAT_INTERVAL_MS,
  buildWaveformMessage,
  createEcgSignal,
  createPulseSignal,
  getSampleAlignedTime,
  startWaveformFeed,
} from "./harness/waveforms.js";

const { site, openPage } = await startFixture();
await site.callApi("POST", "/wards", { id: "icu", name: "ICU", beds: ["1", "2", "3", "4"] });
await site.callApi("POST", "/wards", { id: "hdu", name: "HDU", beds: ["5", "6", "7"] });
await site.addUser("ines", "clinician", ["icu", "hdu"]);

const ECG = createEcgSignal("ecg_ii");
const PLETH = createPulseSignal("pleth", "");
const PIXELS_PER_MM = 96 / 25.4;

/** Admits a patient, and links a new device to them from an hour ago. */
async function admitMonitoredPatient(bed, family_name, ward = "icu") {
  const patient = await site.admit(ward, bed, { family_name });
  const device = await site.addDevice(`m${bed}`);
  const from = new Date(Date.now() - 3_600_000);
  const link = await site.callApi("POST", `/patients/${patient.id}/links`, { device: device.id, from });
  return { patient, device, link };
}

const getLiveRow = (scope, name) => scope.locator(`.waveform-live[data-signal=${name}]`);

/** Returns the fraction of the columns of a live row's canvas in which a line is drawn. */
const measureDrawnFraction = (row) =>
  row.locator("canvas").evaluate((canvas) => {
    if (canvas.width === 0) return Number.NaN;
    const { width, height, data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const drawnColumns = new Set();
    for (let i = 0; i < width * height; i++) if (data[4 * i] < 200) drawnColumns.add(i % width); // the background is white
    return drawnColumns.size / width;
  });

const waitForTrace = (tile) =>
  waitUntil("an ECG to be drawn", async () => (await measureDrawnFraction(getLiveRow(tile, "ecg_ii"))) > 0.05);

/** Drags across element, between two fractions of its width. */
async function dragAcross(page, element, fromFraction, toFraction) {
  await element.scrollIntoViewIfNeeded();
  const { x, y, width, height } = await element.boundingBox();
  await page.mouse.move(x + fromFraction * width, y + height / 2);
  await page.mouse.down();
  await page.mouse.move(x + toFraction * width, y + height / 2);
  await page.mouse.up();
}

/** Asserts that printing gives only a sheet that names familyName, with ten seconds on 250 mm. */
async function assertPrintsToScale(page, familyName) {
  await page.emulateMedia({ media: "print" });
  const sheet = page.locator(".waveform-print");
  await sheet.getByText(familyName).waitFor();
  const { width } = await sheet.locator(".waveform-axis").first().boundingBox();
  assert.equal(Math.round(width / PIXELS_PER_MM), 250);
  const calibrationHeight = await sheet
    .locator(".waveform-calibration")
    .first()
    .evaluate((path) => path.getBBox().height * path.getScreenCTM().d);
  assert.equal(Math.round(calibrationHeight / PIXELS_PER_MM), 10);
  assert.equal(await page.locator("#app").isVisible(), false);
  await page.emulateMedia({ media: "screen" });
}

test("a tile sweeps three traces, draws gaps as gaps, and shows a stall or a backlog as no line", async (t) => {
  const { device } = await admitMonitoredPatient("1", "Ash");
  const page = await openPage("ines", "/wards/icu", { viewport: VIEWPORTS.wall });
  const tile = getBedTile(page, 1);
  await tile.getByText("ASH").waitFor();
  assert.equal(await page.locator(".trace-stack").count(), 0);

  const intermittentPleth = { ...PLETH, getSample: (time) => (time % 1000 < 500 ? PLETH.getSample(time) : null) };
  const signals = [createPulseSignal("cvp", "mmHg"), intermittentPleth, createPulseSignal("abp", "mmHg"), ECG];
  const stopFeed = startWaveformFeed(device, signals);
  t.after(stopFeed);
  const ecgRow = getLiveRow(tile, "ecg_ii");
  await waitUntil("a whole sweep, with half of the pleth missing", async () => {
    const plethFraction = await measureDrawnFraction(getLiveRow(tile, "pleth"));
    return (await measureDrawnFraction(ecgRow)) > 0.9 && plethFraction > 0.4 && plethFraction < 0.65;
  });
  assert.deepEqual(await tile.locator(".waveform-label b").allTextContents(), ["II", "ABP", "Pleth"]);
  await auditAndScreenshot(page, "traces");

  await stopFeed();
  await ecgRow.getByText("No signal").waitFor();
  const backlogEnd = getSampleAlignedTime() - 60_000;
  await device.publishWaveforms(buildWaveformMessage([ECG], backlogEnd - 8000, backlogEnd));
  await ecgRow.getByText("Not live: late data or wrong clock").waitFor();
  await waitUntil("the sweep to erase the trace", async () => (await measureDrawnFraction(ecgRow)) === 0);
});

test("a bed's view has every signal and its controls, and a relink removes even frozen traces", async (t) => {
  const { patient, device, link } = await admitMonitoredPatient("2", "Birch");
  const nextPatient = await site.admit("icu", "4", { family_name: "Damson" });
  const signals = [
    ECG,
    createEcgSignal("ecg_v1"),
    PLETH,
    createPulseSignal("abp", "mmHg"),
    createPulseSignal("icp", "mmHg"),
  ];
  t.after(startWaveformFeed(device, signals));
  const page = await openPage("ines", "/wards/icu");
  await getButton(page, "Bed 2: details").click();
  const view = page.getByRole("region", { name: "Live traces" });
  for (const { name } of signals)
    await waitUntil(`${name} to be drawn`, async () => (await measureDrawnFraction(getLiveRow(view, name))) > 0.05);

  await getButton(view.getByRole("group", { name: "ECG gain" }), "20").click();
  await getLiveRow(view, "ecg_ii").getByText("20 mm/mV").waitFor();
  await view.getByLabel("Lead on the tile").selectOption("V1");
  await getLiveRow(getBedTile(page, 2), "ecg_v1").waitFor();
  await auditAndScreenshot(page, "bed-traces");

  await getButton(view.getByRole("group", { name: "Speed" }), "50").click();
  await getButton(view, "Freeze").click();
  await view.getByText("These traces are not live.").waitFor();
  const calipers = view.getByRole("figure", { name: "Calipers" });
  const secondFraction = (50 * 4) / (await calipers.boundingBox()).width; // a millimetre is 4 px
  await dragAcross(page, calipers.getByRole("img").first(), 0.2, 0.2 + secondFraction);
  await calipers.getByText(/^(99\d|100\d) ms · 60\/min$/).waitFor();

  const correction = { from: new Date(), patient: nextPatient.id, reason: "moved" };
  await site.callApi("POST", `/patients/${patient.id}/links/${link.id}/correct`, correction);
  await getLiveRow(getBedTile(page, 4), "ecg_ii").waitFor();
  assert.equal(await view.count(), 0);
  assert.equal(await getBedTile(page, 2).locator("canvas").count(), 0);
});

test("a device alarm's strip is one press away, and stored waveforms can be reviewed, noted and printed", async (t) => {
  const { patient, device } = await admitMonitoredPatient("3", "Cedar");
  const leads = ["i", "ii", "iii", "avr", "avl", "avf", "v1", "v2", "v3", "v4", "v5", "v6"];
  const signals = [...leads.map((lead) => createEcgSignal(`ecg_${lead}`)), PLETH];
  const stopFeed = startWaveformFeed(device, signals, { historyMs: 48_000, intervalMs: 500 });
  t.after(stopFeed);
  const page = await openPage("ines", "/wards/icu");
  await getLiveRow(getBedTile(page, 3), "ecg_ii").waitFor();
  const alarmTime = Date.now();
  await device.publish({ time: alarmTime - 20_000, heart_rate: 75 }); // a review omits the last few seconds
  await device.publish({ time: alarmTime, heart_rate: 75, alarms: [{ code: "asystole" }] });
  await getBedTile(page, 3)
    .getByRole("button", { name: /^Strip of/ })
    .click();
  await page.getByRole("dialog").getByRole("img", { name: "II" }).first().waitFor();
  await auditAndScreenshot(page, "alert-strip");
  await assertPrintsToScale(page, "CEDAR");
  await stopFeed();
  await waitUntil("the heart rate to be stored", async () => {
    return (await site.callApi("GET", `/patients/${patient.id}/readings`)).items.length > 0;
  });

  await page.goto(`/#/patients/${patient.id}?tab=waveforms&end=${alarmTime - 10_000}&length=60000`);
  const review = page.getByRole("region", { name: "Waveforms" });
  const waitForLoad = () => review.and(page.locator("[aria-busy=false]")).waitFor();
  async function pressAndLoad(name) {
    await getButton(review, name).click();
    await waitForLoad();
  }
  const leadRow = review.getByRole("img", { name: "II", exact: true });
  await pressAndLoad("7 d");
  await page.getByRole("figure", { name: "Heart rate" }).waitFor();
  await leadRow.waitFor();

  await getButton(review, "10 s").click();
  await pressAndLoad("Now");
  await pressAndLoad("Earlier");
  await pressAndLoad("Earlier");
  await pressAndLoad("Calipers");
  await dragAcross(page, leadRow, 0.1, 0.1 + BEAT_INTERVAL_MS / 10_000);
  await review.getByText(/ms · 7[4-6]\/min$/).waitFor();
  await auditAndScreenshot(page, "waveform-review");

  await getButton(review, "Save strip").click();
  await page.getByLabel("Note").fill("Sinus <b>rhythm</b>");
  await getButton(page, "Save").click();
  await getButton(getRow(page, "Sinus <b>rhythm</b>"), "Open").click();
  await assertPrintsToScale(page, "Sinus <b>rhythm</b>");
  await getButton(page, "Close").click();
  const [download] = await Promise.all([page.waitForEvent("download"), getLink(review, "EDF+").click()]);
  assert.match(readFileSync(await download.path(), "latin1"), /^0 {7}.{184}EDF\+/s);

  await pressAndLoad("12-lead");
  await review.getByRole("img", { name: "V6", exact: true }).waitFor();
  assert.equal(await review.getByRole("img").count(), 13);
  await assertPrintsToScale(page, "CEDAR");
  await pressAndLoad("Full disclosure");
  const lines = review.locator(".waveform-disclosure-line");
  assert.equal(await lines.count(), 10);
  await lines.last().click();
  await leadRow.waitFor();
  await waitForLoad();

  await pressAndLoad("Zoom");
  await dragAcross(page, leadRow, 0.1, 0.11);
  await waitUntil("the 25 samples of 100 ms", async () => {
    const dotCount = (await leadRow.locator(".waveform-dots").getAttribute("d")).split("M").length - 1;
    return dotCount >= 25 && dotCount <= 27;
  });
});

test("traces yield their connections to boards, survive a stalled stream, and stay on a locked board", async (t) => {
  const { device } = await admitMonitoredPatient("5", "Elder", "hdu");
  t.after(startWaveformFeed(device, [ECG]));
  // While window.isStalled is true, the trace stream stays open and delivers no events.
  const prepare = (p) =>
    p.addInitScript(() => {
      window.EventSource = class extends EventSource {
        constructor(url) {
          super(url);
          for (const type of ["trace", "links"])
            this.addEventListener(type, (event) => window.isStalled && event.stopImmediatePropagation());
        }
      };
    });
  const page = await openPage("ines", "/wards/hdu", { prepare });
  const tile = getBedTile(page, 5);
  await waitForTrace(tile);

  // Four boards use every connection that streams may have, so no trace stream remains.
  const otherTabs = [];
  while (otherTabs.length < 3) {
    const tab = await page.context().newPage();
    otherTabs.push(tab);
    await tab.goto("/#/wards/hdu");
    await getBedTile(tab, 5).getByText("ELDER").waitFor();
  }
  await tile.getByText("Not live: too many boards").waitFor();
  await device.publish({ heart_rate: 20 });
  for (const tab of otherTabs) await getBedTile(tab, 5).getByText("Heart rate low").waitFor();
  await getButton(tile, "Acknowledge Heart rate low").click();
  await getBedTile(otherTabs[2], 5).locator("[data-acknowledged=true]").waitFor();
  await Promise.all(otherTabs.map((tab) => tab.close()));
  const flowingRow = tile.locator(".waveform-live[data-flowing=true]");
  await flowingRow.waitFor();

  await page.evaluate("window.isStalled = true");
  await tile.getByText("Not live", { exact: true }).waitFor();
  await waitUntil("the trace to be erased", async () => (await measureDrawnFraction(getLiveRow(tile, "ecg_ii"))) === 0);
  assert.equal(await page.locator(".board").getAttribute("data-feed"), "live");
  await page.evaluate("window.isStalled = false");
  await flowingRow.waitFor();

  const stripButton = tile.getByRole("button", { name: /^Strip of/ });
  await stripButton.click();
  await page.getByRole("dialog").getByText("ELDER").waitFor();
  await page.evaluate(async () => {
    await fetch("/api/v1/wards/hdu/lock", { method: "POST" });
    new BroadcastChannel("session").postMessage(null);
  });
  await tile.getByText("E., A.").waitFor();
  await waitForTrace(tile);
  await stripButton.click();
  await page.getByRole("dialog").getByRole("img", { name: "II" }).first().waitFor();
  assert.doesNotMatch(await page.locator("body").textContent(), /Elder/i); // the body includes the print sheet
});

test("a link correction removes a patient's trace and open strip, and a ward switch removes every trace", async (t) => {
  const { patient, device, link } = await admitMonitoredPatient("6", "Fir", "hdu");
  const nextPatient = await site.admit("hdu", "7", { family_name: "Gorse" });
  t.after(startWaveformFeed(device, [ECG], { historyMs: 8000 }));
  const page = await openPage("ines", "/wards/hdu");
  await waitForTrace(getBedTile(page, 6));

  // The strip is dated as complete, so that it does not poll for more samples.
  await page.route("**/strip", async (route) => {
    const strip = await (await route.fetch()).json();
    await route.fulfill({ json: { ...strip, from: new Date(Date.now() - 30_000), to: new Date(Date.now() - 13_000) } });
  });
  await waitUntil("samples to be stored", async () => {
    const { items } = await site.callApi("GET", `/patients/${patient.id}/waveforms`);
    return items.length > 0;
  });
  await device.publish({ alarms: [{ code: "asystole" }] });
  await getBedTile(page, 6)
    .getByRole("button", { name: /^Strip of/ })
    .click();
  const stripRow = page.getByRole("dialog").getByRole("img", { name: "II" }).first();
  await stripRow.waitFor();
  const correction = { from: link.from, patient: nextPatient.id, reason: "wrong bed" };
  await site.callApi("POST", `/patients/${patient.id}/links/${link.id}/correct`, correction);
  await page.getByText("this strip is not this patient's").waitFor();
  assert.equal(await getBedTile(page, 6).locator("canvas").count(), 0);
  await page.keyboard.press("Escape");
  await waitForTrace(getBedTile(page, 7));

  // No trace stream can open after this, so any canvas would hold samples from before the switch.
  await page.route("**/traces?*", (route) => route.abort());
  for (const [ward, bed] of [
    ["icu", 1],
    ["hdu", 7],
  ]) {
    await page.goto(`/#/wards/${ward}`);
    await getBedTile(page, bed).waitFor();
    assert.equal(await page.locator(".waveform-live").count(), 0);
  }
});
