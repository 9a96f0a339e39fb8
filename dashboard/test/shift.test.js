import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { auditAndScreenshot, getButton, getLink, getRow, startFixture, waitUntil } from "./harness/index.js";

const MINUTE = 60_000;
const HOUR = 3_600_000;
const DAY = 86_400_000;

const { site, openPage } = await startFixture();
await site.callApi("POST", "/wards", { id: "acute", name: "Acute", beds: ["1", "2", "3", "4", "5", "6"] });
await site.addUser("nurse", "clinician", ["acute"], "Nurse Adams");
await site.addUser("colleague", "clinician", ["acute"], "Nurse Baker");

/** Moves focus to control using only Tab and Shift+Tab, and then presses key. */
async function focusAndPress(control, key = "Enter") {
  const { keyboard } = control.page();
  await control.waitFor();
  // Role queries are slow, so the element handle is reused until the page replaces the element.
  let element = await control.elementHandle();
  const getFocusPosition = (target) =>
    target === document.activeElement ? 0 : target.compareDocumentPosition(document.activeElement);
  const POSITION_DISCONNECTED = 1;
  const POSITION_FOLLOWING = 4;
  for (let tabCount = 0; ; tabCount++) {
    const position = await element.evaluate(getFocusPosition);
    if (position === 0) break;
    assert.ok(tabCount < 80, `the keyboard cannot reach ${control}`);
    if (position & POSITION_DISCONNECTED) element = await control.elementHandle();
    else await keyboard.press(position & POSITION_FOLLOWING ? "Shift+Tab" : "Tab");
  }
  if (key) await keyboard.press(key);
}

async function typeIntoField(scope, label, text) {
  const field = scope.getByLabel(label, { exact: true });
  await focusAndPress(field, "Control+A");
  await field.page().keyboard.type(text);
}

/** Submits the open dialog, and waits for it to close. */
async function submitDialog(page, name) {
  await focusAndPress(getButton(page.getByRole("dialog"), name));
  await page.getByRole("dialog").waitFor({ state: "detached" });
}

async function confirmIdentity(page, mrn) {
  await typeIntoField(page, "Record number on the wristband", mrn);
  await focusAndPress(page.getByLabel("The name and date of birth match too"), "Space");
}

test("a nurse works a shift from the keyboard", async () => {
  const device = await site.addDevice("monitor-1");
  const correctPatient = await site.admit("acute", "2", { mrn: "B200", family_name: "Brennan", given_name: "Joan" });
  const page = await openPage("nurse", "/admit?ward=acute&bed=1");
  const values = page.getByLabel("Newest values");

  await typeIntoField(page, "Record number", "A100");
  await typeIntoField(page, "Family name", "Almeida");
  await typeIntoField(page, "Given name", "Rosa");
  await typeIntoField(page, "Date of birth", "03031954");
  await auditAndScreenshot(page, "admit");
  await focusAndPress(getButton(page, "Admit"));
  await getLink(page, "Acute, bed 1").waitFor();
  const patientPath = new URL(page.url()).hash.slice(1);

  await focusAndPress(getButton(page, "Link a device"));
  await typeIntoField(page, "Device id", "monitor-1");
  await confirmIdentity(page, "B200");
  await focusAndPress(getButton(page, "Link"));
  await page.getByText("That wristband is not this patient's").waitFor();
  await auditAndScreenshot(page, "link");
  await typeIntoField(page, "Record number on the wristband", "a100");
  await submitDialog(page, "Link");

  await device.publish({ heart_rate: 72 });
  await values.getByText("72", { exact: true }).waitFor();
  const board = await openPage("colleague", "/wards/acute");
  await device.publish({ heart_rate: 171 });
  await board.getByText("Heart rate high").first().waitFor();
  await page.getByRole("figure", { name: "Heart rate" }).getByText("72–171").waitFor();
  await focusAndPress(getButton(page, "Acknowledge"));
  await board.getByText("Nurse Adams").first().waitFor();
  await board.close();

  await focusAndPress(getButton(page, "Enter observations"));
  await focusAndPress(page.getByLabel("Alert", { exact: true }), "Space");
  await focusAndPress(page.getByLabel("On air"), "ArrowRight");
  for (const [label, value] of Object.entries({
    "Respiration (/min)": "18",
    "SpO₂ (%)": "97",
    "Systolic (mmHg)": "120",
    "Temperature (°C)": "39.4",
  })) {
    await typeIntoField(page, label, value);
  }
  await auditAndScreenshot(page, "observe");
  await submitDialog(page, "Record");
  await page.getByText("raised on 39.4").waitFor();
  await page.getByText("7, high risk", { exact: true }).waitFor();
  await values.getByText("by hand").first().waitFor();

  await focusAndPress(getLink(page.getByRole("main"), "Devices"));
  await focusAndPress(getButton(page, "Correct monitor-1"));
  await typeIntoField(page, "The right patient", "brenn");
  await focusAndPress(page.getByRole("button", { name: "BRENNAN, Joan" }));
  await confirmIdentity(page, "B200");
  await typeIntoField(page, "Reason", "It was on bed 2");
  await auditAndScreenshot(page, "correct");
  await submitDialog(page, "Move the readings");
  await values.getByText("171").waitFor({ state: "detached" });
  await focusAndPress(getLink(page, "Alerts"));
  await getRow(page, "Heart rate high").getByText("Not this patient's").waitFor();
  await auditAndScreenshot(page, "alert-history");
  const colleaguePage = await openPage("colleague", `/patients/${correctPatient.id}`);
  await colleaguePage.getByText("raised on 171").waitFor();
  await colleaguePage.getByRole("figure", { name: "Heart rate" }).getByText("72–171").waitFor();

  await focusAndPress(getButton(page, "Transfer"));
  await focusAndPress(page.getByLabel("Bed", { exact: true }), "3");
  await submitDialog(page, "Transfer");
  await getLink(page, "Acute, bed 3").waitFor();

  await colleaguePage.goto(`/#${patientPath}`);
  await getLink(colleaguePage, "Acute, bed 3").waitFor();
  await colleaguePage.getByLabel("Newest values").waitFor();
  await focusAndPress(getButton(page, "Discharge"));
  await submitDialog(page, "Discharge");
  await getButton(colleaguePage, "Readmit").waitFor();
  await values.waitFor({ state: "detached" });

  await page.goto("/#/admit?ward=acute&bed=1");
  await typeIntoField(page, "Record number", "A100");
  await page.getByText("That number is on record").waitFor();
  await focusAndPress(getButton(page, "Readmit"));
  await page.getByText("No score").waitFor();
  assert.equal(await values.count(), 0);
});

test("a month's charts keep a one-second spike and a gap, and zoom together", async () => {
  const now = Date.now();
  const patient = await site.admit("acute", "4", {
    mrn: "C300",
    family_name: "Castillo",
    at: new Date(now - 29 * DAY),
  });
  const device = await site.addDevice("monitor-4");
  await site.callApi("POST", `/patients/${patient.id}/links`, { device: device.id, from: new Date(now - 28 * DAY) });
  const readings = [];
  for (let ago = 27 * DAY; ago > 0; ago -= 20 * MINUTE) {
    if (ago > 12 * DAY || ago < 10 * DAY)
      readings.push({ time: now - ago, heart_rate: Math.round(76 + 9 * Math.sin(ago / (4 * HOUR))) });
  }
  readings.push(
    { time: now - 20 * DAY + 1000, heart_rate: 187 },
    { time: now - 20 * DAY + 2000, heart_rate: 75 },
    { time: now, temperature: 37 },
  );
  await device.publish(readings);
  await waitUntil(
    "the readings",
    async () => (await site.callApi("GET", `/patients/${patient.id}/readings`)).items.length === readings.length,
  );

  const page = await openPage("nurse", `/patients/${patient.id}`);
  const [heartRateChart, temperatureChart] = ["Heart rate", "Temperature"].map((name) =>
    page.getByRole("figure", { name }),
  );
  await focusAndPress(getButton(page, "30 d"));
  await heartRateChart.getByText("67–187").waitFor();
  // The breach was weeks ago, so its notice gives the day.
  await page.getByText(/\d{4}.* to .*\d{4}.*raised on 187/).waitFor();
  await heartRateChart.getByText("Gaps: 1.").waitFor();
  const hasGreenInTopFifth = (canvas) => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height / 5);
    return data.some(
      (red, i) => i % 4 === 0 && data[i + 3] > 60 && data[i + 1] > red + 50 && data[i + 1] > data[i + 2] + 20,
    );
  };
  assert.ok(await heartRateChart.locator("canvas").evaluate(hasGreenInTopFifth), "the spike is not drawn");
  await auditAndScreenshot(page, "month");

  const { x, y, width } = await heartRateChart.locator(".u-over").boundingBox();
  await page.mouse.move(x + width * 0.8, y + 20);
  await temperatureChart.getByText("no reading").waitFor();
  await page.mouse.down();
  await page.mouse.move(x + width * 0.9, y + 20, { steps: 3 });
  await page.mouse.up();
  await page.mouse.move(0, 0);
  await heartRateChart.getByText("67–85").waitFor();
  await temperatureChart.waitFor({ state: "detached" });

  await focusAndPress(getButton(page, "Now"));
  await focusAndPress(getButton(page, "°F"));
  await temperatureChart.getByText("98.6").waitFor();
  await focusAndPress(getLink(page, "Table"));
  await getRow(page, "98.6").waitFor();
  await focusAndPress(getButton(page, "Export"));
  const downloading = page.waitForEvent("download");
  await submitDialog(page, "Download CSV");
  assert.match(readFileSync(await (await downloading).path(), "utf8"), /degF.*C300,.*,98\.6,/s);

  await focusAndPress(getLink(page, "Limits"));
  await typeIntoField(page, "Temperature, medium alert at or above", "98.5");
  await page.keyboard.press("Enter");
  await page.getByText("raised on 98.6").waitFor();
  await auditAndScreenshot(page, "limits");
  await focusAndPress(getLink(page, "Handover"));
  await page.getByText("Temp medium ≥ 98.5").waitFor();
  await auditAndScreenshot(page, "handover");
  await page.mouse.wheel(0, 2000);
  await page.waitForFunction(() => scrollY > 100);
  assert.ok((await page.getByRole("heading", { name: "CASTILLO" }).boundingBox()).y >= 0, "the name has scrolled away");
  await page.emulateMedia({ media: "print" });
  assert.equal(await page.locator(":is(button, nav):visible").count(), 0);
  await page.emulateMedia({ media: "screen" });

  await focusAndPress(getLink(page, "Questions"));
  await typeIntoField(page, "Threshold (/min)", "80");
  await focusAndPress(getButton(page, "Find patients"));
  await getRow(page, "CASTILLO").waitFor();
  await auditAndScreenshot(page, "questions");
});

test("a list is imported, and its patient is found, observed and given unclaimed readings", async () => {
  const device = await site.addDevice("monitor-5");
  await site.callApi("PATCH", "/devices/monitor-5", { ward: "acute" });
  await device.publish({ time: Date.now() - HOUR, spo2: 78 });
  await waitUntil("the reading", async () =>
    (await site.callApi("GET", "/unclaimed")).items.some((d) => d.device === device.id && d.latest),
  );

  const page = await openPage("nurse", "/patients/import");
  const list = "MRN,Name,DOB,Ward,Bed\nD400,<b>Demir</b>,1961-02-03,Acute,5\nE500,Eriksen,03/04/1960,Acute,6\n";
  await page
    .getByLabel("A list of patients")
    .setInputFiles({ name: "list.csv", mimeType: "text/csv", buffer: Buffer.from(list) });
  await getRow(page, "ERIKSEN").getByText("can be read in two ways").waitFor();
  await auditAndScreenshot(page, "import");
  await focusAndPress(getButton(page, "Import 1 patient"));
  await page.getByText("1 patient added").waitFor();

  await focusAndPress(getLink(page, "Search"));
  await typeIntoField(page, "Search", "d400");
  await page.getByText("1 patient shown").waitFor();
  await getLink(page, "<B>DEMIR</B>").waitFor();
  await auditAndScreenshot(page, "search");

  await focusAndPress(getLink(page, "Observations due"));
  await getRow(page, "DEMIR").getByText("Due now").waitFor();
  await focusAndPress(getButton(page, "Observe <B>DEMIR</B>"));
  await focusAndPress(page.getByLabel("Alert", { exact: true }), "Space");
  await focusAndPress(page.getByLabel("On air"), "Space");
  const normalValues = { respiratory_rate: 16, spo2: 98, pulse: 70, systolic: 120, temperature: 37 };
  for (const [name, value] of Object.entries(normalValues)) await page.locator(`[name=${name}]`).fill(String(value));
  await submitDialog(page, "Record");
  await getRow(page, "DEMIR").getByText("in 11 h").waitFor();
  await auditAndScreenshot(page, "due");

  await focusAndPress(getLink(page, "Unclaimed readings"));
  await getRow(page, "SpO₂ 78").waitFor();
  await auditAndScreenshot(page, "unclaimed");
  await focusAndPress(getButton(page, "Claim monitor-5"));
  await typeIntoField(page, "Patient", "D400");
  await focusAndPress(page.getByRole("button", { name: "DEMIR" }));
  await confirmIdentity(page, "D400");
  await submitDialog(page, "Claim");
  await page.getByText("Earlier: SpO2 low").waitFor();
});
