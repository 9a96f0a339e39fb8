import assert from "node:assert/strict";
import { test } from "node:test";
import { auditAndScreenshot, getButton, startFixture, waitUntil } from "./harness/index.js";

const { site, openPage } = await startFixture();
await site.addUser("engineer", "engineer");
await site.addUser("chief", "admin");

/** A certificate signing request for a P-256 key that was discarded. */
const CERTIFICATE_REQUEST = `-----BEGIN CERTIFICATE REQUEST-----
MIHKMHECAQAwDzENMAsGA1UEAwwEcHVtcDBZMBMGByqGSM49AgEGCCqGSM49AwEH
A0IABNy1Fb3Luvb4dvDj5dFxYNquhOTk59whPMvajQfaLC43E94vFEAukbIUaPl9
ufiDmtXjMIr8l9lESEFh2zRlTz6gADAKBggqhkjOPQQDAgNJADBGAiEA54i5SyEs
LoJapTbKgy+vEcyhSL/wkcDzkj0dUAaj/OQCIQCGrAYK4MZoe5HV2hmOq5P1aqsW
aD4G+WCst221OSHtsg==
-----END CERTIFICATE REQUEST-----`;

test("a device that sends only doubtful values is not shown as sending", async () => {
  const device = await site.addDevice("fahrenheit");
  await device.publish({ temp: 98.6 });
  const page = await openPage("engineer", "/devices/fahrenheit");
  await page.getByText("Only doubtful values").waitFor();
  await page.getByText("Not fresh").waitFor();
  await page.getByText(/not shown or scored: Temp/).waitFor();
  await auditAndScreenshot(page, "device-doubtful");

  await device.publish({ temp: 37 });
  await page.getByText("Sending", { exact: true }).waitFor();
  assert.equal(await page.getByText(/not shown or scored/).count(), 0);
});

test("a revoked device behind a gateway is explained, and a certificate lifts that only once confirmed", async () => {
  const gateway = await site.addDevice("rack");
  await site.callApi("POST", "/devices", { id: "pump", gateway: "rack" });
  await site.callApi("POST", "/devices/pump/revoke");
  assert.equal((await gateway.post({ pulse: 60 }, "pump")).status, 403);
  const page = await openPage("engineer", "/devices/rack");
  await page.getByText(/Published for a revoked device/).waitFor();
  await page.goto("/#/devices/pump");
  await page.getByText(/Revoked: its gateway still publishes for it/).waitFor();

  const dialog = page.getByRole("dialog");
  await getButton(page, "Add a certificate").click();
  await dialog.getByText(/A new certificate lifts the revocation/).waitFor();
  await dialog.getByLabel("Certificate request").fill(CERTIFICATE_REQUEST);
  await auditAndScreenshot(page, "device-revoked");
  await getButton(dialog, "Add").click();
  await dialog.locator("input[name=reinstate]:invalid:focus").waitFor();
  assert.equal((await site.callApi("GET", "/devices/pump")).state, "revoked");
  await dialog.getByLabel("Lift the revocation").check();
  await getButton(dialog, "Add").click();
  await getButton(page, "Revoke device").waitFor();
});

test("an invalid field in a closed section is shown when the form is submitted", async () => {
  const page = await openPage("engineer", "/devices/all/models");
  const dialog = page.getByRole("dialog");
  await getButton(page, "Add a model").click();
  await dialog.getByLabel("Id", { exact: true }).fill("cuff");
  await dialog.getByText("Reporting intervals").click();
  await dialog.getByLabel("Blood pressure, seconds").fill("0");
  await dialog.getByText("Reporting intervals").click();
  await getButton(dialog, "Save").click();
  await dialog.locator("details[open] input:invalid:focus").fill("300");
  await getButton(dialog, "Save").click();
  await page.getByRole("cell", { name: "Blood pressure 5 min" }).waitFor();
});

test("the replay check shows doubts and times, and a doubtful message is kept", async () => {
  const device = await site.addDevice("thermometer");
  await device.post({ time: "2024-06-15T12:00:00", temp: 98.6 });
  await waitUntil("the refusal", async () => (await site.callApi("GET", "/devices/thermometer")).refusals.count);
  await site.runCommand("model", "set", "imperial", "--zone", "UTC");
  await site.runCommand("device", "set", "thermometer", "--model", "imperial");

  const page = await openPage("engineer", "/devices/thermometer");
  const dialog = page.getByRole("dialog");
  await getButton(page, "Replay").click();
  await getButton(dialog, "Check").click();
  await dialog.getByText(/Doubtful values: Temp.*Kept for another replay: 1 message/).waitFor();
  await dialog.getByText(/would be dated 1[56] Jun 2024/).waitFor();
  assert.equal(await getButton(dialog, "Store the readings").count(), 0);
  await auditAndScreenshot(page, "device-replay");

  await dialog.getByLabel("Also store messages with doubtful values").check();
  await getButton(dialog, "Check").click();
  await getButton(dialog, "Store the readings").click();
  await page.getByText("No refused messages").waitFor();
});

test("a list that is not UTF-8 is refused until its encoding is chosen", async () => {
  const page = await openPage("chief", "/patients/import");
  const buffer = Buffer.from("mrn,name\r\nA1,\xcd\xf5\xce\xb0\r\n", "latin1");
  await page.getByLabel("A list of patients").setInputFiles({ name: "list.csv", mimeType: "text/csv", buffer });
  await page.getByText(/Line 2 has a character that is not valid utf-8/).waitFor();
  await page.getByLabel("Encoding").selectOption("gb18030");
  await page.getByRole("cell", { name: "王伟" }).waitFor();
  await auditAndScreenshot(page, "import-encoding");
  await getButton(page, "Import 1 patient").click();
  await page.getByText("1 patient added").waitFor();
  await page.getByRole("cell", { name: "王伟" }).waitFor();

  await page.goto("/#/devices/all/import");
  const devices = {
    name: "list.csv",
    mimeType: "text/csv",
    buffer: Buffer.from("id,label\nd1,\xa3\xf3d\x9f\n", "latin1"),
  };
  await page.getByLabel("Spreadsheet", { exact: true }).setInputFiles(devices);
  await page.getByText(/not valid utf-8/).waitFor();
  await page.getByLabel("Encoding").selectOption("windows-1250");
  await page.getByText("Check the spelling of labels: Łódź.").waitFor();
});
