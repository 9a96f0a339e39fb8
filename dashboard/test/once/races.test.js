// Tests races between user input, slow responses and changes on the server, and recovery from page failures.
import assert from "node:assert/strict";
import { test } from "node:test";
import { getBedTile, getVitalValue, installToneRecorder, waitForTone } from "../harness/board.js";
import { getButton, startFixture, waitUntil } from "../harness/index.js";

const { site, openPage } = await startFixture();
await site.callApi("POST", "/wards", { id: "acute", name: "Acute" });
await site.callApi("POST", "/wards", { id: "surgery", name: "Surgery" });
await site.addUser("ines", "clinician", ["acute"]);
await site.addUser("maya", "admin");

const recordValues = (patient, values) => site.callApi("POST", `/patients/${patient.id}/observations`, { values });

/**
 * Calls trigger, and returns the paused route of the first request that matches url. The caller continues or fulfils
 * it.
 */
async function interceptRequest(page, url, trigger) {
  let interceptedRoute;
  await page.route(url, (route) => {
    if (interceptedRoute) return route.fallback();
    interceptedRoute = route;
  });
  await trigger();
  return waitUntil(`a request for ${url}`, () => interceptedRoute);
}

test("a double click acknowledges one alert, and not the one that takes its place", async () => {
  const patient = await site.admit("acute", "1");
  await recordValues(patient, { pulse: 171, spo2: 90 });
  const page = await openPage("ines", "/wards/acute");
  await getButton(getBedTile(page, 1), "Acknowledge Pulse high").waitFor();
  const alertRequests = [];
  page.on(
    "request",
    (request) => request.method() === "POST" && request.url().includes("/alerts/") && alertRequests.push(request),
  );

  await getButton(page, "Acknowledge Pulse high").click();
  await getButton(page, "Acknowledge SpO2 low").hover();
  await page.mouse.down({ clickCount: 2 });
  await page.mouse.up({ clickCount: 2 });
  await recordValues(patient, { temperature: 37 });
  await getVitalValue(getBedTile(page, 1), "temperature", "37.0").waitFor();
  assert.equal(alertRequests.length, 1);
  await site.callApi("POST", `/patients/${patient.id}/discharge`, {});
});

test("an alert that has worsened is not silenced from a page that shows it as it was", async () => {
  const patient = await site.admit("acute", "8");
  const waitForAlert = (priority) =>
    waitUntil("the alert", async () =>
      (await site.callApi("GET", "/alerts")).items.find((a) => a.patient === patient.id && a.priority === priority),
    );
  await recordValues(patient, { pulse: 140 });
  await waitForAlert("medium");
  const page = await openPage("ines", "/wards");
  const interceptedRoute = [
    await interceptRequest(page, "**/pause?*", () => getButton(page, "Pause 2 min").click()),
    await interceptRequest(page, "**/acknowledge?*", () => getButton(page, "Acknowledge").click()),
  ];
  await recordValues(patient, { pulse: 171 });
  await waitForAlert("high");
  for (const route of interceptedRoute) {
    await route.continue();
    assert.equal((await route.request().response()).status(), 409);
  }
  await page.getByRole("alert").getByText("has worsened").waitFor();
  await site.callApi("POST", `/patients/${patient.id}/discharge`, {});
});

test("observations are entered over a board that goes on sounding, and a slow answer spoils no later form", async () => {
  const [first] = [await site.admit("acute", "2"), await site.admit("acute", "3", { family_name: "Brennan" })];
  await recordValues(first, { pulse: 171 });
  const page = await openPage("ines", "/wards/acute", { prepare: installToneRecorder });
  const form = page.getByRole("dialog", { name: "Enter observations" });
  async function fillObservationForm(label, respiration) {
    await getButton(page, `Bed ${label}: details`).click();
    await getButton(page, "Enter observations").click();
    await form.getByLabel("Respiration").fill(respiration);
  }
  async function submitAndCloseForm() {
    const request = await interceptRequest(page, "**/observations", () => getButton(form, "Record").click());
    await getButton(form, "Cancel").click();
    await getButton(page, "Close").click();
    return request;
  }

  await fillObservationForm(2, "17");
  await waitForTone(page, "high");
  const delayedRoute = await submitAndCloseForm();
  await fillObservationForm(3, "19");
  await delayedRoute.continue();
  await page.getByText("Observations recorded for OKAFOR, Ada").waitFor();
  await getVitalValue(getBedTile(page, 2), "respiration", "17").waitFor();
  await form.getByText("BRENNAN, Ada").waitFor();

  await form.getByLabel("Respiration").hover();
  await page.mouse.wheel(0, 120);
  await page.evaluate(() => new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve))));
  assert.equal(await form.getByLabel("Respiration").inputValue(), "19", "scrolling changed a number");

  await (await submitAndCloseForm()).fulfill({ status: 503 });
  await page.getByRole("alert").getByText("“Record” failed after its form was closed").waitFor();
  await site.callApi("POST", `/patients/${first.id}/discharge`, {});
});

test("a slow admission does not take away a board that was opened meanwhile", async () => {
  const page = await openPage("ines", "/admit?ward=acute&bed=4");
  await page.getByLabel("Record number").fill("S400");
  await page.getByLabel("Family name").fill("Sato");
  const delayedRoute = await interceptRequest(page, "**/api/v1/patients", () => getButton(page, "Admit").click());
  await page.goto("/#/wards/acute");
  await page.getByText("Live", { exact: true }).waitFor();
  await Promise.all([
    page.waitForEvent("requestfinished", (r) => r === delayedRoute.request()),
    delayedRoute.continue(),
  ]);
  await recordValues(await (await delayedRoute.request().response()).json(), { pulse: 64 });
  await getVitalValue(getBedTile(page, 4), "rate", "64").waitFor();
});

test("a patient's page keeps what was typed, never turns a transfer into an admission, and clears when refused", async () => {
  const patient = await site.admit("acute", "5", { family_name: "Demir" });
  const page = await openPage("ines", `/patients/${patient.id}?tab=limits`);
  const [pulse, temperature] = ["Pulse", "Temperature"].map((name) =>
    page.getByLabel(`${name}, medium alert at or above`),
  );
  await pulse.fill("110");
  await temperature.fill("38");
  await getButton(page, "°F").first().click();
  await temperature.and(page.getByPlaceholder("102.4")).waitFor();
  assert.deepEqual([await pulse.inputValue(), await temperature.inputValue()], ["110", ""]);

  await getButton(page, "Transfer").click();
  await page.getByLabel("Bed", { exact: true }).fill("6");
  await site.callApi("POST", `/patients/${patient.id}/discharge`, {});
  await page.getByText("Discharged", { exact: true }).waitFor();
  await page.keyboard.press("Enter");
  await page.getByRole("dialog", { name: "Transfer the patient" }).getByRole("alert").waitFor();
  assert.equal((await site.callApi("GET", `/patients/${patient.id}`)).ward, undefined);

  await site.callApi("POST", `/patients/${patient.id}/admit`, { ward: "acute", bed: "5" });
  await page.reload();
  await page.getByRole("region", { name: "NEWS2" }).waitFor();
  await site.callApi("POST", `/patients/${patient.id}/transfer`, { ward: "surgery", bed: "1" });
  await page.getByText("DEMIR").waitFor({ state: "detached" });

  await site.addUser("rui", "clinician", ["surgery"]);
  const otherPage = await openPage("rui", `/patients/${patient.id}`);
  await otherPage.getByRole("region", { name: "NEWS2" }).waitFor();
  await site.callApi("PUT", "/users/rui", { role: "clinician", wards: ["acute"] });
  await otherPage.getByText("DEMIR").waitFor({ state: "detached" });
});

test("the page of a discharged patient follows their readmission, or clears if that is to another ward", async () => {
  const patient = await site.admit("acute", "9", { family_name: "Varga" });
  const patientUrl = `/patients/${patient.id}`;
  await site.callApi("POST", `${patientUrl}/discharge`, {});
  const page = await openPage("ines", `${patientUrl}?end=${Date.now() - 3_600_000}`, {
    prepare: (p) => p.clock.install(),
  });
  const discharged = page.getByText("Discharged", { exact: true });
  async function readmit(ward) {
    await discharged.waitFor();
    await site.callApi("POST", `${patientUrl}/admit`, { ward, bed: "9" });
    let wasRequested = false;
    page.on("request", (request) => (wasRequested ||= request.url().endsWith(patientUrl)));
    await waitUntil(
      "the page to ask",
      async () => wasRequested || (await discharged.isHidden()) || page.clock.fastForward(15_000),
    );
    await discharged.waitFor({ state: "detached" });
  }

  await readmit("acute");
  await page.getByText("Acute, bed 9").waitFor();
  await page.getByText(/ to now$/).waitFor();
  await recordValues(patient, { pulse: 171 });
  await page.getByText("Pulse high").waitFor();

  await site.callApi("POST", `${patientUrl}/discharge`, {});
  await readmit("surgery");
  assert.equal(await page.getByText("VARGA").count(), 0);
  await site.callApi("POST", `${patientUrl}/discharge`, {});
});

test("no one is left without a bed unless that is chosen", async () => {
  await site.callApi("POST", "/wards", { id: "day", name: "Day", beds: ["1", "2"] });
  const patient = await site.admit("day", "1");
  const page = await openPage("maya", "/admit?ward=day&bed=1");
  const emptyBedSelect = page.locator("select[name=bed]:invalid");
  await emptyBedSelect.waitFor();

  await page.goto(`/#/patients/${patient.id}`);
  await getButton(page, "Transfer").click();
  await emptyBedSelect.selectOption("No bed yet");
  await getButton(page.getByRole("dialog"), "Transfer").click();
  await page.getByText("Day, no bed").waitFor();
});

test("the list of wards stops saying that there are no alerts when the server stops answering", async () => {
  const page = await openPage("maya", "/wards", { prepare: (p) => p.clock.install() });
  const noAlertsLabel = page.getByRole("link", { name: "Surgery" }).getByText("No alerts");
  await noAlertsLabel.waitFor();
  await interceptRequest(page, "**/api/v1/alerts", () =>
    page.clock.fastForward(15_000).then(() => page.clock.runFor(100)),
  );
  await page.clock.fastForward(10_000);
  await page.getByText("The server is not answering").waitFor();
  assert.equal(await noAlertsLabel.count(), 0);
  await page.clock.fastForward(5000);
  await noAlertsLabel.waitFor();
});

test("the list of a region's wards loads only the boards that it shows", async () => {
  const items = Array.from({ length: 3000 }, (_, i) => ({ id: `w${i}`, name: `Ward ${i}` }));
  const requestedBoardUrls = new Set();
  const page = await openPage("maya", "/wards", {
    async prepare(page) {
      await page.route("**/api/v1/wards", (route) => route.fulfill({ json: { items } }));
      await page.route(
        "**/board",
        (route) => requestedBoardUrls.add(route.request().url()) && route.fulfill({ json: { beds: [] } }),
      );
    },
  });
  await page.getByText("0 patients").nth(23).waitFor();
  await page.getByLabel("Find a ward").fill("ward 2999");
  await page.getByRole("link", { name: "Ward 2999" }).getByText("0 patients").waitFor();
  assert.equal(requestedBoardUrls.size, 25);
});

test("a board that fails to draw is taken down, sounds, and comes back", async () => {
  const patient = await site.admit("surgery", "7");
  await recordValues(patient, { pulse: 66 });
  const page = await openPage("maya", "/wards/surgery", {
    prepare: (p) => installToneRecorder(p).then(() => p.clock.install()),
  });
  await getVitalValue(getBedTile(page, 7), "rate", "66").waitFor();
  await page.evaluate(() => {
    window.toFixed = Number.prototype.toFixed;
    Number.prototype.toFixed = undefined;
  });
  await page.getByRole("alert").getByText("This page has failed").waitFor();
  await waitForTone(page, "lost");
  assert.equal(await page.locator(".vital").count(), 0);
  await page.evaluate("Number.prototype.toFixed = window.toFixed; 0");
  await page.clock.fastForward(5000);
  await getVitalValue(getBedTile(page, 7), "rate", "66").waitFor();
  await waitForTone(page, "nothing");
  assert.match(page.violations.splice(0).join(), /toFixed/);
});
