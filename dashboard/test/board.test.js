import assert from "node:assert/strict";
import { test } from "node:test";
import { getBedTile, getVitalValue, installToneRecorder, waitForTone } from "./harness/board.js";
import { auditAndScreenshot, saveScreenshots, startFixture, VIEWPORTS, waitUntil } from "./harness/index.js";

const MINUTE = 60_000;
const MARKUP = `<img src=x onerror="alert(1)">`;

const { site, openPage } = await startFixture();
await site.callApi("POST", "/wards", { id: "acute", name: "Acute medicine", beds: ["1", "2", "3", "4"] });
await site.addUser("ines", "clinician", ["acute"], "Inês Duarte");
const ada = await site.admit("acute", "1");
const firstDevice = await site.addDevice("m1", ada);
const markupPatient = await site.admit("acute", "2", { given_name: MARKUP, at: new Date(Date.now() - 60 * MINUTE) });
const secondDevice = await site.addDevice("m2");
await site.callApi("POST", `/patients/${markupPatient.id}/links`, {
  device: "m2",
  from: new Date(Date.now() - 50 * MINUTE),
});

test("values appear with their ages, on a screen whose clock is a day out", async () => {
  const page = await openPage("ines", "/", { prepare: (p) => p.clock.setSystemTime(Date.now() + 24 * 60 * MINUTE) });
  const firstTile = getBedTile(page, 1);
  const secondTile = getBedTile(page, 2);
  await firstTile.getByText("OKAFOR, Ada").waitFor();

  await firstDevice.publish({
    pulse: 68,
    spo2: 97,
    respiratory_rate: 22,
    systolic: 121,
    diastolic: 79,
    temperature: 37,
  });
  for (const [slot, text] of Object.entries({
    rate: "68",
    oxygen: "97",
    respiration: "22",
    pressure: "121/79",
    temperature: "37.0",
  })) {
    await getVitalValue(firstTile, slot, text).waitFor();
  }
  assert.match(await firstTile.locator(".vital-rate").innerText(), /^Pulse.*(now|\d+ s)/s);
  await firstTile.getByTitle("NEWS2 is at least 2").waitFor();
  await firstDevice.publish({ heart_rate: 72 });
  await getVitalValue(firstTile, "rate", "72").waitFor();
  assert.match(await firstTile.locator(".vital-rate").innerText(), /^HR/);

  await page.getByRole("button", { name: "Inês Duarte" }).click();
  await page.getByRole("button", { name: "°F" }).click();
  await getVitalValue(firstTile, "temperature", "98.6").waitFor();
  await page.keyboard.press("Escape");

  // Two runs of readings with a gap between them, the last already stale.
  const start = Date.now();
  await secondDevice.publish(
    [25, 24, 23, 12, 11, 10].map((age) => ({ time: start - age * MINUTE, heart_rate: 60 + age })),
  );
  await getVitalValue(secondTile, "rate", "70", false).waitFor();
  assert.match(await secondTile.locator(".vital-rate .vital-age").innerText(), /^1[01] min/);
  const getPathCommands = async () =>
    (await secondTile.locator(".vital-rate path").getAttribute("d")).replace(/[^ML]/g, "");
  await waitUntil("a sparkline in two parts", async () => /^MLLMLL+$/.test(await getPathCommands()));

  await secondTile.getByText(`OKAFOR, ${MARKUP}`).waitFor();
  assert.equal(await secondTile.locator("img").count(), 0);
  assert.equal(await firstTile.getByRole("link").getAttribute("href"), `#/patients/${ada.id}`);
  assert.equal(await getBedTile(page, 4).getByRole("link").getAttribute("href"), "#/admit?ward=acute&bed=4");
});

test("a cuff's numbers are never paired with an older reading's", async () => {
  const page = await openPage("ines", "/wards/acute");
  await secondDevice.publish({ time: Date.now() - 5 * MINUTE, systolic: 130, diastolic: 85 });
  await getVitalValue(getBedTile(page, 2), "pressure", "130/85").waitFor();
  await secondDevice.publish({ time: Date.now() - 2 * MINUTE, systolic: 110 });
  await getVitalValue(getBedTile(page, 2), "pressure", "110/–").waitFor();
  await secondDevice.publish({ mean_pressure: 88, heart_rate: 70 });
  await getVitalValue(getBedTile(page, 2), "pressure", "88").waitFor();
  await getBedTile(page, 2).getByText("MAP").waitFor();
});

test("a nurse's round clears overdue, and its pulse shows until a newer heart rate comes", async () => {
  const page = await openPage("ines", "/wards/acute");
  const secondTile = getBedTile(page, 2);
  await secondTile.getByText("Overdue", { exact: true }).waitFor();
  const findings = {
    consciousness: "alert",
    oxygen: false,
    values: { pulse: 77, respiratory_rate: 16, spo2: 98, temperature: 37 },
  };
  await site.callApi("POST", `/patients/${markupPatient.id}/observations`, findings);
  await getVitalValue(secondTile, "rate", "77").waitFor();
  await secondTile.locator(".vital-rate").getByText("by hand").waitFor();
  await secondTile.getByText("Overdue", { exact: true }).waitFor({ state: "detached" });
  await secondDevice.publish({ heart_rate: 71 });
  await getVitalValue(secondTile, "rate", "71").waitFor();
});

test("an alert flashes and sounds on a paired screen until a nurse answers it from the keyboard", async () => {
  const { code } = await site.callApi("POST", "/displays", { name: "corridor", ward: "acute" });
  const displayPage = await openPage(null, "/", { prepare: installToneRecorder, viewport: VIEWPORTS.wall });
  await displayPage.getByRole("button", { name: "Pair a wall screen" }).click();
  await displayPage.getByLabel("Pairing code").fill(code);
  await saveScreenshots(displayPage, "pair");
  await displayPage.keyboard.press("Enter");
  await getBedTile(displayPage, 1).getByText("O., A.").waitFor();
  assert.doesNotMatch(await displayPage.content(), new RegExp(`okafor|${ada.mrn}`, "i"));

  const nursePage = await openPage("ines", "/wards/acute");
  const getFlashFrequencies = () =>
    displayPage.evaluate(() => document.getAnimations().map((a) => 1000 / a.effect.getTiming().duration));
  await firstDevice.publish({ systolic: 85, diastolic: 50 });
  await getBedTile(displayPage, 1).getByRole("img", { name: "medium priority" }).waitFor();
  await waitForTone(displayPage, "medium");
  assert.ok((await getFlashFrequencies()).some((hertz) => hertz >= 0.4 && hertz <= 0.8));

  await firstDevice.publish({ heart_rate: 171 });
  await getBedTile(displayPage, 1).getByText("Heart rate high").waitFor();
  await waitForTone(displayPage, "high");
  assert.ok((await getFlashFrequencies()).some((hertz) => hertz >= 1.4 && hertz <= 2.8));
  await displayPage.emulateMedia({ reducedMotion: "reduce" });
  assert.deepEqual(await getFlashFrequencies(), []);
  assert.equal(await displayPage.getByRole("button", { name: "Acknowledge" }).count(), 0);

  await getVitalValue(getBedTile(nursePage, 1), "rate", "171").waitFor();
  await auditAndScreenshot(nursePage, "board");
  const detailsButton = nursePage.getByRole("button", { name: "Bed 1: details" });
  await detailsButton.press("Enter");
  await nursePage.getByRole("dialog").waitFor();
  await auditAndScreenshot(nursePage, "bed");
  await nursePage.keyboard.press("Tab");
  await nursePage.keyboard.press("Enter"); // pauses the first alert
  await getBedTile(displayPage, 1).getByText(/ low$/).waitFor();
  await waitForTone(displayPage, "medium");
  await nursePage.keyboard.press("Escape");
  await detailsButton.and(nursePage.locator(":focus")).waitFor();

  // The tile shows the sounding alert first, and the paused one after that is acknowledged.
  await getBedTile(nursePage, 1)
    .getByRole("button", { name: /Acknowledge .* low/ })
    .press("Enter");
  await getBedTile(displayPage, 1)
    .getByText(/Paused for \d:\d\d/)
    .waitFor();
  await waitForTone(displayPage, "nothing");
  await getBedTile(nursePage, 1).getByRole("button", { name: "Acknowledge Heart rate high" }).press("Enter");
  await getBedTile(displayPage, 1).getByText("Acknowledged by Inês Duarte").waitFor();
  await waitForTone(displayPage, "nothing");

  await nursePage.getByRole("button", { name: "Bed 2: details" }).click();
  await nursePage.getByRole("button", { name: "Away for 45 min" }).click();
  await getBedTile(displayPage, 2).getByText("Away until").waitFor();
  await saveScreenshots(displayPage, "wall");

  await nursePage.goto("/#/wards");
  await nursePage.getByRole("link", { name: "Acute medicine · Bed 1" }).first().waitFor();
  await nursePage.getByText("2 patients · 2 beds free").waitFor();
  await auditAndScreenshot(nursePage, "overview");

  await site.callApi("POST", `/patients/${ada.id}/discharge`, {});
  await getBedTile(displayPage, 1).getByText("Empty").waitFor();

  await site.callApi("DELETE", "/displays/corridor");
  await displayPage.getByRole("alert").getByText("The ward board has stopped").waitFor();
  await waitForTone(displayPage, "lost");
  await saveScreenshots(displayPage, "stopped");
});

test("64 beds fit a wall screen, in the ward's order", async () => {
  const beds = Array.from({ length: 64 }, (_, i) => String(64 - i));
  await site.callApi("POST", "/wards", { id: "big", name: "Big", beds });
  await site.addUser("bo", "clinician", ["big"]);
  const page = await openPage("bo", "/wards/big", { viewport: VIEWPORTS.wall });
  await getBedTile(page, 1).waitFor();
  assert.deepEqual(await page.locator(".tile-bed").allInnerTexts(), beds);
  const lastTileBox = await getBedTile(page, 1).boundingBox();
  assert.ok(
    lastTileBox.y + lastTileBox.height <= VIEWPORTS.wall.height && lastTileBox.height > 100,
    JSON.stringify(lastTileBox),
  );
});
