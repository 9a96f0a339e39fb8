import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { connect } from "node:net";
import { test } from "node:test";
import { auditAndScreenshot, findFreeAddress, getButton, getLink, getRow, startFixture } from "./harness/index.js";

const mllpAddress = await findFreeAddress();
const { site, openPage } = await startFixture(["--mllp", mllpAddress]);
await site.callApi("POST", "/wards", { id: "icu", name: "Intensive care" });
await site.addUser("nurse", "clinician", ["icu"]);
await site.callApi("POST", "/devices", { id: "central" });
await site.callApi("POST", "/devices", { id: "monitor-1", gateway: "central" });
const linkedPatient = await site.admit("icu", "1", { mrn: "A100" });
const namedPatient = await site.admit("icu", "2", { mrn: "B200", family_name: "Brennan", given_name: "Joan" });
const linkStartTime = Date.now() - 10 * 60_000;
await site.callApi("POST", `/patients/${linkedPatient.id}/links`, {
  device: "monitor-1",
  from: new Date(linkStartTime).toISOString(),
});

const formatTime = (time) => new Date(time).toISOString().replace(/[-:T]/g, "").replace("Z", "+0000");

async function sendTemperature({ mrn, minute, value, status = "F" }) {
  const socket = connect(Number(mllpAddress.split(":")[1]), "127.0.0.1");
  socket.write(
    `\vMSH|^~\\&|central||||${formatTime(Date.now())}||ORU^R01|${randomUUID()}|P|2.6\rPID|1||${mrn}\rOBR|1\r` +
      `OBX||NM|8310-5^^LN||${value}|Cel|||||${status}|||${formatTime(linkStartTime + minute * 60_000)}||||monitor-1\r\x1c\r`,
  );
  await once(socket, "data");
  socket.destroy();
}

async function submitResolution(page, mrn, submitLabel) {
  await page.getByLabel("Record number on the wristband").fill(mrn);
  await page.getByLabel("The name and date of birth match too").check();
  await page.getByLabel("Reason").fill("Checked at the bedside");
  await getButton(page, submitLabel).click();
}

test("held and corrected readings are marked, and a nurse confirms or moves the held ones", async () => {
  await sendTemperature({ mrn: "A100", minute: 1, value: 38.4 });
  await sendTemperature({ mrn: "A100", minute: 1, value: 36.4, status: "C" });
  await sendTemperature({ mrn: "B200", minute: 3, value: 37.1 });

  const page = await openPage("nurse", `/patients/${namedPatient.id}`);
  await page.getByText("These readings may be this patient's").waitFor();
  await getLink(page, "Review them").click();
  const notice = page.getByText("These readings may be another patient's");
  await getLink(page, "BRENNAN, Joan (B200)").waitFor();
  await page.getByText("Patient mismatch").waitFor();
  await getRow(page, "37.1").getByText("Held").waitFor();
  await getRow(page, "36.4").getByText("Corrected from 38.4").waitFor();
  await auditAndScreenshot(page, "holds");

  await getButton(page, "They are this patient's").click();
  await submitResolution(page, "B200", "Release the readings");
  await page.getByText("That wristband is not this patient's").waitFor();
  await auditAndScreenshot(page, "holds-confirm");
  await submitResolution(page, "A100", "Release the readings");
  await notice.waitFor({ state: "detached" });
  await page.getByText("Patient mismatch").waitFor({ state: "detached" });
  await getRow(page, "37.1").getByText("Held").waitFor({ state: "detached" });

  await sendTemperature({ mrn: "B200", minute: 6, value: 37.3 });
  await getButton(page, "Correct the link").click();
  await page.getByLabel("The right patient").fill("brenn");
  await page.getByRole("dialog").getByRole("button", { name: "BRENNAN, Joan" }).click();
  await submitResolution(page, "B200", "Move the readings");
  await notice.waitFor({ state: "detached" });
  const { items } = await site.callApi("GET", `/patients/${namedPatient.id}/readings`);
  assert.deepEqual(
    items.map(({ values, held }) => [values.temperature, held]),
    [[37.3, undefined]],
  );
});
