import assert from "node:assert/strict";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { test } from "node:test";
import { auditAndScreenshot, findFreeAddress, startFixture, waitUntil } from "./harness/index.js";

const mllpAddress = await findFreeAddress();
const receiverAddress = await findFreeAddress();
const { site, openPage } = await startFixture([
  "--mllp",
  mllpAddress,
  "--results",
  receiverAddress,
  "--results-every",
  "1s",
]);
await site.callApi("POST", "/wards", { id: "icu", name: "Intensive care", beds: ["1"] });
await site.addUser("analyst", "admin");

async function sendAdmission(controlId, pid, bed) {
  const timestamp = new Date().toISOString().replace(/[-:T]/g, "").replace("Z", "+0000");
  const socket = connect(Number(mllpAddress.split(":")[1]), "127.0.0.1");
  socket.write(
    `\vMSH|^~\\&|PAS|General|||${timestamp}||ADT^A01|${controlId}|P|2.5\rPID|1||${pid}\rPV1|1|I|icu^^${bed}\r\x1c\r`,
  );
  await once(socket, "data");
  socket.destroy();
}

test("an analyst sees the feeds, and retries and dismisses parked messages", async () => {
  await sendAdmission("M1", "100||Okafor^Ada", "1");
  await sendAdmission("M2", "200||<b>Núñez</b>^Zoë", "2");
  await sendAdmission("M3", "", "1");
  const findPatientByMrn = async (mrn) => (await site.callApi("GET", `/patients?q=${mrn}`)).items[0];
  await (await site.addDevice("m1", await waitUntil("the patient", () => findPatientByMrn("100")))).publish({
    heart_rate: 72,
  });

  const page = await openPage("analyst", "/interfaces");
  await page.getByRole("row", { name: /PAS@General.*Receiving/ }).waitFor();
  await page.getByRole("row", { name: /Results.*Held up.*1 message waiting/ }).waitFor();
  await page.getByRole("row", { name: /has no bed "2"/ }).waitFor();
  await auditAndScreenshot(page, "interfaces");

  await page.getByRole("button", { name: "Retry these 2" }).press("Enter");
  await page.getByText("0 of 2 messages went through.").waitFor();
  await page.getByRole("button", { name: "Open ADT^A01 M2" }).press("Enter");
  const dialog = page.getByRole("dialog", { name: "ADT^A01" });
  await dialog.getByText("<b>Núñez</b>^Zoë").waitFor();
  await auditAndScreenshot(page, "interfaces-message");

  await site.callApi("PUT", "/wards/icu", { name: "Intensive care", beds: ["1", "2"] });
  await dialog.getByRole("button", { name: "Retry" }).press("Enter");
  await dialog.getByText("Done", { exact: true }).waitFor();
  assert.equal((await findPatientByMrn("200")).bed, "2");
  await page.keyboard.press("Escape");

  await page.getByRole("button", { name: "Open ADT^A01 M3" }).press("Enter");
  await dialog.getByRole("button", { name: "Dismiss" }).press("Enter");
  await page.getByRole("button", { name: "Dismiss it" }).press("Enter");
  await dialog.getByText("Dismissed", { exact: true }).waitFor();
  await dialog.getByRole("button", { name: "Close" }).press("Enter");
  await page.getByText("No messages are parked").waitFor();

  await page.getByRole("button", { name: "Recent" }).press("Enter");
  await page.getByRole("row", { name: /ORU\^R01.*Waiting/ }).waitFor();
});

test("a retry that only queues results does not report success, and refused results show on the feed", async (t) => {
  let answerCode = "AE";
  const server = createServer((socket) => {
    t.after(() => socket.destroy());
    socket.on("error", () => {});
    socket.on("data", (message) => {
      const controlId = message.toString().split("|")[9];
      socket.write(`\vMSH|^~\\&|||||||ACK|1|P|2.6\rMSA|${answerCode}|${controlId}|Unknown patient\r\x1c\r`);
    });
  });
  server.listen(Number(receiverAddress.split(":")[1]), "127.0.0.1");
  t.after(() => server.close());
  const patient = (await site.callApi("GET", "/patients?q=200")).items[0];
  await (await site.addDevice("m2", patient)).publish({ heart_rate: 80 });

  const page = await openPage("analyst", "/interfaces");
  await page.getByRole("row", { name: /Results refused.*2 messages refused by the receiver/ }).waitFor();
  await page.getByRole("button", { name: "Refresh" }).press("Enter");
  assert.equal(await page.getByText("Up to date").count(), 0);
  await auditAndScreenshot(page, "interfaces-refused");

  answerCode = "AA";
  await page.getByRole("button", { name: "Retry these 2" }).press("Enter");
  await page.getByText("2 of 2 messages queued to be sent again. The receiver has yet to answer.").waitFor();
  assert.equal(await page.getByText("went through").count(), 0);
  await page.getByRole("row", { name: /Results.*Up to date/ }).waitFor();
});

test("a bound that breaches a limit alerts, and is not shown as an exact value", async () => {
  const timestamp = new Date().toISOString().replace(/[-:T]/g, "");
  const socket = connect(Number(mllpAddress.split(":")[1]), "127.0.0.1");
  socket.write(`\vMSH|^~\\&|m1||||${timestamp}||ORU^R01|B1|P|2.6\rOBX||SN|147842^^MDC||<^30|/min\r\x1c\r`);
  await once(socket, "data");
  socket.destroy();
  const page = await openPage("analyst", "/wards/icu");
  await page.getByText("Heart rate low, was <30").first().waitFor();
  await auditAndScreenshot(page, "board-bound");
});
